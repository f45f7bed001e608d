// The form: it checks as one types, turns a deployment into a spec when asked, and submits.

import { attachedIds, hasAttachments, markAsTaken, renewTaken, startAttachments } from "./attachments.js";
import { button, byId, call, element, keep, kept } from "./common.js";

const spec = byId("spec"), LARGEST_TEXT = 1e6;
let pending, checks = 0, lastCheck = Promise.resolve();
// The file that was last loaded, as it was saved: the text area has only one kind of line end.
let loaded = null;

function showProblems(problems) {
  const faulty = new Set(problems.map((problem) => problem.line));
  const lines = spec.value.split("\n").slice(0, 2000);
  byId("gutter").replaceChildren(
    ...lines.map((_, index) => element("span", { class: faulty.has(index + 1) ? "faulty" : null }, index + 1)),
  );
  byId("gutter").scrollTop = spec.scrollTop;
  byId("problems").replaceChildren(
    ...problems.map(({ line, message }) =>
      element("li", {}, line ? button(`Line ${line}`, () => selectLine(line), "link") : null, message),
    ),
  );
  spec.setAttribute("aria-invalid", problems.length > 0);
}

function selectLine(number) {
  const lines = spec.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((sum, line) => sum + line.length + 1, 0);
  spec.focus();
  spec.setSelectionRange(start, start + (lines[number - 1]?.length ?? 0));
}

async function post(route, more, headers) {
  const body = spec.value, given = { engine: byId("engine").value, ...(await attachedIds()), ...more };
  const query = new URLSearchParams(Object.entries(given).filter(([, value]) => value));
  return (await call(`${route}?${query}`, { method: "POST", body, headers })).json();
}

// `launches` are those of the text in the editor. Of several, the user must choose.
function showConversion(launches) {
  const pick = byId("pick"), chosen = pick.value;
  const options = launches.map((text, index) => element("option", { value: index + 1 }, text));
  pick.replaceChildren(element("option", { value: "" }, "Choose the server to tune…"), ...options);
  pick.value = chosen <= launches.length ? chosen : "";
  pick.hidden = launches.length < 2;
  byId("convert").disabled = !launches.length || (launches.length > 1 && !pick.value);
  byId("restore").hidden = !kept("deployment") || launches.length > 0;
  byId("conversion").hidden = !launches.length && !kept("deployment");
  byId("submit").disabled = launches.length > 0;
}

// Null if the form has changed meanwhile.
async function check() {
  clearTimeout(pending);
  const own = ++checks;
  if (hasAttachments()) byId("hint").textContent = "Sending and reading the files…";
  // One at a time, since each may read a large log.
  const ask = () => own === checks && post("check", { pick: byId("pick").value }).catch((error) => ({ problems: error.problems }));
  const found = await (lastCheck = lastCheck.then(ask));
  if (own !== checks) return null;
  const launches = found.launches ?? [];
  showConversion(launches);
  showProblems(launches.length ? [] : found.problems);
  const ofLaunches = launches.length > 1 ? `This starts ${launches.length} servers.` : "This is a launch command.";
  byId("hint").textContent = launches.length ? ofLaunches : found.problems.length ? "" : "It is ready.";
  return found;
}

function edited() {
  clearTimeout(pending);
  checks++;
  keep("key", null);
  renewTaken();
  sessionStorage.setItem("draft", spec.value);
  sessionStorage.setItem("engine", byId("engine").value);
  showProblems([]);
  byId("hint").textContent = "";
  byId("submit").disabled = false;
  if (spec.value.trim()) pending = setTimeout(check, 500);
}

function setText(text) {
  spec.value = text;
  byId("pick").value = "";
  edited();
}

async function convert() {
  byId("convert").disabled = true;
  const text = spec.value, found = await check();
  if (!found?.spec) return;
  const isLoaded = loaded?.text.replace(/\r\n?/g, "\n") === text;
  keep("deployment", { ...(isLoaded ? loaded : { name: "deployment.yaml", text }), container: found.container });
  byId("convert").disabled = true;
  setText(found.spec);
  if (await check()) byId("hint").textContent = "Made from your text. Look it over, then submit.";
}

function restore() {
  const { name, text } = kept("deployment");
  loaded = { name, text };
  keep("deployment", null);
  setText(text);
  check();
}

async function load(file) {
  byId("deployment").value = "";
  if (file.size > LARGEST_TEXT) return showProblems([{ message: `${file.name} is over 1 MB, too large for a deployment file. Is it a log?` }]);
  const bytes = new Uint8Array(await file.arrayBuffer());
  loaded = { name: file.name, text: new TextDecoder({ 255: "utf-16le", 254: "utf-16be" }[bytes[0]] ?? "utf-8").decode(bytes) };
  keep("deployment", null);
  setText(loaded.text);
}

// Until the form changes or its job ends, a second click gives the same job, even after a reload.
async function submitted() {
  const isRepeat = Boolean(kept("key"));
  if (!isRepeat) keep("key", crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const job = await post("jobs", {}, { "Idempotency-Key": kept("key") });
  markAsTaken();
  if (!isRepeat || !(job.ended_at || job.cancelling)) return job;
  keep("key", null);
  renewTaken();
  return submitted();
}

export function showEngines(engines) {
  const options = () => engines.map(({ name }) => element("option", { value: name }, name));
  const fitting = engines.length > 1 ? [element("option", { value: "" }, "the first that fits")] : [];
  const retuned = byId("retune-engine").value;
  byId("engine").replaceChildren(...fitting, ...options());
  byId("retune-engine").replaceChildren(...options());
  for (const [id, chosen] of [["engine", sessionStorage.getItem("engine")], ["retune-engine", retuned]]) {
    if (engines.some(({ name }) => name === chosen)) byId(id).value = chosen;
  }
}

export function startEditor(onSubmitted) {
  spec.value = sessionStorage.getItem("draft") ?? "";
  spec.addEventListener("input", edited);
  byId("engine").addEventListener("change", edited);
  spec.addEventListener("scroll", () => (byId("gutter").scrollTop = spec.scrollTop));
  byId("deployment").addEventListener("change", (event) => event.target.files[0] && load(event.target.files[0]));
  spec.addEventListener("dragover", (event) => event.preventDefault());
  spec.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    load(event.dataTransfer.files[0]);
  });
  byId("pick").addEventListener("change", () => (byId("convert").disabled = !byId("pick").value));
  byId("convert").addEventListener("click", convert);
  byId("restore").addEventListener("click", (event) => event.detail < 2 && restore());
  addEventListener("recovered", () => byId("problems").textContent && check());
  byId("submission").addEventListener("submit", async (event) => {
    event.preventDefault();
    byId("submit").disabled = true;
    const found = await check();
    if (found?.launches?.length) return;
    try {
      if (found && !found.problems.length) {
        byId("submit").disabled = true;
        const job = await submitted();
        keep(`deployment of ${job.id}`, kept("deployment"));
        byId("hint").textContent = `Submitted as ${job.id}.`;
        onSubmitted(job);
      }
    } catch (error) {
      byId("hint").textContent = "";
      showProblems(error.problems);
    } finally {
      byId("submit").disabled = false;
    }
  });
  startAttachments(edited);
  showConversion([]);
  showProblems([]);
}
