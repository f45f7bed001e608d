// Calls to the API, and elements that only ever take text.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const isDrawn = ["svg", "line", "text", "circle", "polyline", "title"].includes(tag);
  const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value !== null) made.setAttribute(name, value);
  }
  made.append(...children.filter((child) => child !== null && child !== ""));
  return made;
}

export const button = (text, click, style = null) => element("button", { type: "button", class: style, click }, text);
export const tag = (state, text = state) => element("span", { class: `tag ${state}` }, text);

let hadOutage = false;

export class Refusal extends Error {
  constructor(status, answer) {
    // Its `problems` leave out what only a command line could do about them.
    const said = answer.problems?.map((problem) => problem.message).join(" ") ?? answer.detail;
    super(said ?? `The service answered with status ${status}.`);
    this.status = status;
    this.kind = answer.kind;
    this.problems = answer.problems ?? [{ line: null, message: this.message }];
    this.isOutage = [0, 502, 503, 504].includes(status);
    hadOutage ||= this.isOutage;
  }
}

export async function call(route, { headers, ...options } = {}) {
  const token = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const answer = await fetch(`api/${route}`, { ...options, headers: { ...headers, ...token } }).catch(() => {
    throw new Refusal(0, { detail: "The service does not answer. Its jobs resume when it is back." });
  });
  if (answer.status >= 400) throw new Refusal(answer.status, await answer.json().catch(() => ({})));
  return answer;
}

export const get = async (route) => (await call(route)).json();

export const fileRoute = (id, path) => `jobs/${id}/files/${path.split("/").map(encodeURIComponent).join("/")}`;
export const dateOf = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export async function sendFile(file) {
  const { file_limit_mb: limit } = await get("service");
  if (file.size > limit * 1e6) throw new Refusal(413, { detail: `${file.name} is over this service's limit of ${limit} MB.` });
  return (await (await call(`files?${new URLSearchParams({ name: file.name })}`, { method: "POST", body: file })).json()).id;
}

export function save(name, content) {
  const link = element("a", { download: name });
  // Untyped, or the browser would add .txt to its name.
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

// What this tab keeps over a reload.
export const kept = (name) => JSON.parse(sessionStorage.getItem(name));
export const keep = (name, value) => (value ? sessionStorage.setItem(name, JSON.stringify(value)) : sessionStorage.removeItem(name));

export const errorLine = (error) => element("p", { class: error.isOutage ? "bad outage" : "bad" }, error.message);

// Called once the service has answered all that the page asks. No notice of an outage outlasts it.
export function endOutage() {
  if (!hadOutage) return;
  hadOutage = false;
  for (const each of document.querySelectorAll(".outage")) each.remove();
  dispatchEvent(new Event("recovered"));
}

// A refusal of something that was clicked stays until the next click. The poll would wipe `trouble` at once.
export function showRefusal(error) {
  if (error?.isOutage) return showTrouble(error);
  byId("refusal").hidden = !error;
  byId("refusal").textContent = error?.message ?? "";
  byId("force").hidden = error?.kind !== "is_needed";
}

export function showTrouble(error) {
  byId("trouble").hidden = !error;
  byId("trouble").textContent = error?.message ?? "";
}
