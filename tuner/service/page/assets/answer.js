// One study's answer, and what can be done with it: serve it, read its report, size a fleet, retune it.

import { button, byId, call, element, fileRoute, get, tag } from "./common.js";

const VERDICTS = {
  improved: "confirmed gain",
  unconfirmed: "unconfirmed",
  keep_baseline: "baseline is best",
  unfinished: "unfinished",
  rescued: "rescued",
  nothing_works: "no config",
};
let subject;

export const verdictTag = (verdict) => tag(verdict, VERDICTS[verdict] ?? verdict);
export const gainText = ({ gain, verdict }) => gain && gain + (verdict === "unconfirmed" ? ", not confirmed" : "");
export const viewLink = (text, view, tickets) =>
  element("a", { class: "button", href: `view/${view}?of=${tickets.join("&of=")}`, target: "_blank", rel: "noopener" }, text);

function copyable(text) {
  const source = element("pre", {}, text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(source);
    // Served over plain HTTP, a page has no clipboard object.
    const copied = await (navigator.clipboard?.writeText(text) ?? Promise.reject()).then(() => true, () => document.execCommand("copy"));
    copy.textContent = copied ? "Copied" : "Selected";
  });
  return element("div", { class: "copyable" }, source, copy);
}

// `place` is the job's id, the study's place in it, and its folder.
export function answerParts(answer, place, ticket) {
  const opens = (name) => () => {
    subject = place;
    byId(`${name}-outcome`).replaceChildren();
    byId(name).showModal();
  };
  const actions = answer.command ? [button("Size a fleet", opens("sizing")), button("Retune", opens("retuning"))] : [];
  return [
    element("p", { class: "meaning" }, element("strong", {}, `${answer.headline}. `), answer.meaning),
    answer.why.length ? element("ul", { class: "why" }, ...answer.why.map((line) => element("li", {}, line))) : null,
    answer.limit ? element("p", { class: "quiet" }, answer.limit) : null,
    ...answer.warnings.map((warning) => element("p", { class: "warning" }, warning)),
    answer.command ? copyable(answer.command) : null,
    element("div", { class: "controls" }, viewLink("Open the report", "report", [ticket]), ...actions),
  ];
}

function sizingTable({ options, notes }) {
  const cost = (amount) => (amount === null ? "-" : amount.toLocaleString("en", { maximumSignificantDigits: 4 }));
  const row = (kind, cells) => element("tr", {}, ...cells.map((cell) => element(kind, {}, cell)));
  const rows = options.slice(0, 8).map((option) =>
    row("td", [
      option.replicas,
      option.devices,
      `${Math.round(100 * option.headroom)}%`,
      cost(option.cost_per_hour),
      cost(option.cost_per_million_tokens),
      element("code", {}, option.changes + (option.estimated ? " (capacity estimated)" : "")),
    ]),
  );
  const headings = row("th", ["Replicas", "Devices", "Headroom", "Per hour", "Per 1M tokens", "Config"]);
  const table = element("table", {}, element("thead", {}, headings), element("tbody", {}, ...rows));
  return [element("div", { class: "scroll" }, table), ...notes.map((note) => element("p", { class: "quiet" }, note))];
}

function onSubmit(name, act) {
  const form = byId(name).querySelector("form"), submit = form.querySelector(".primary");
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    submit.disabled = true;
    const parts = await act(query).catch((error) => [element("p", { class: "bad" }, error.message)]);
    submit.disabled = false;
    byId(`${name}-outcome`).replaceChildren(...parts);
  });
}

export function startAnswers(onSubmitted) {
  onSubmit("sizing", async (query) => sizingTable(await get(`jobs/${subject.job}/studies/${subject.study}/size?${query}`)));
  onSubmit("retuning", async (query) => {
    const body = await (await call(fileRoute(subject.job, `${subject.folder}/result.json`))).blob();
    const job = await (await call(`retunes?${query}`, { method: "POST", body })).json();
    byId("retuning").close();
    onSubmitted(job);
    return [];
  });
}
