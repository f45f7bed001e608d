// One study's answer, and what can be done with it: serve it, read its report, size a fleet, retune it.

import { button, element, tag } from "./common.js";
import { openDialog } from "./dialogs.js";

const VERDICTS = {
  improved: "confirmed gain",
  unconfirmed: "unconfirmed",
  keep_baseline: "baseline is best",
  unfinished: "unfinished",
  rescued: "rescued",
  nothing_works: "no config",
};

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
  const dialogs = { deploying: "Put it into your file", sizing: "Size a fleet", retuning: "Retune" };
  const actions = answer.command ? Object.entries(dialogs).map(([name, text]) => button(text, () => openDialog(name, place))) : [];
  return [
    element("p", { class: "meaning" }, element("strong", {}, `${answer.headline}. `), answer.meaning),
    answer.why.length ? element("ul", { class: "why" }, ...answer.why.map((line) => element("li", {}, line))) : null,
    answer.limit ? element("p", { class: "quiet" }, answer.limit) : null,
    ...answer.warnings.map((warning) => element("p", { class: "warning" }, warning)),
    answer.command ? copyable(answer.command) : null,
    element("div", { class: "controls" }, viewLink("Open the report", "report", [ticket]), ...actions),
  ];
}
