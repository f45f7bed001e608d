// The current best config of each model, device and workload, with the history behind it.

import { answerParts, gainText, verdictTag, viewLink } from "./answer.js";
import { byId, dateOf, element, errorLine, get, showTrouble, tag } from "./common.js";

// By job and study, so that a redraw keeps them.
const opened = new Set(), compared = new Set();
let bests = [], shown;

const keyOf = (entry) => `${entry.job}/${entry.study}`;
const entries = () => bests.flatMap((best) => [best.current, ...best.history]);

function chooser(entry) {
  const box = element("input", { type: "checkbox", "aria-label": `Compare ${entry.name} of ${dateOf(entry.ended_at)}, job ${entry.job}` });
  box.checked = compared.has(keyOf(entry));
  box.addEventListener("change", () => {
    compared[box.checked ? "add" : "delete"](keyOf(entry));
    showComparison();
  });
  return box;
}

function showComparison() {
  const tickets = entries().filter((entry) => compared.has(keyOf(entry))).map((entry) => entry.ticket);
  const hint = entries().length > 1 ? "Tick two or more to compare them." : "";
  byId("comparison").replaceChildren(tickets.length > 1 ? viewLink(`Compare ${tickets.length}`, "comparison", tickets) : hint);
}

const figures = ({ summary }) => [summary.best, gainText(summary)].filter(Boolean).join(" · ");
const origin = (entry) => [dateOf(entry.ended_at), entry.summary.engine_version, `engine ${entry.engine}`].filter(Boolean).join(" · ");
const jobLink = (entry) => element("a", { href: `#job=${entry.job}` }, `job ${entry.name}`);

// A config that a retune found worse no longer shows the verdict that it once had.
function tags({ summary, retunes }) {
  const isWorse = retunes.some(({ verdict }) => ["regressed", "broken"].includes(verdict));
  const checks = retunes.map(({ verdict, engine }) => tag(verdict, `${verdict} on ${engine}`));
  return isWorse ? checks : [verdictTag(summary.verdict), ...checks];
}

function retuneLine({ job, engine, ended_at, message }) {
  return element("p", {}, element("a", { href: `#job=${job}` }, `Retuned on ${engine}`), `, ${dateOf(ended_at)}: ${message}`);
}

function pastRow(entry) {
  const about = element("small", {}, `${origin(entry)} · `, jobLink(entry), ` · ${entry.summary.changes ?? ""}`);
  return element("li", {}, chooser(entry), element("div", {}, figures(entry), ...tags(entry), about));
}

async function fill(body, { current, history }) {
  const place = { job: current.job, study: current.study, folder: current.summary.folder };
  const parts = await get(`jobs/${current.job}/studies/${current.study}`).then(
    (answer) => answerParts(answer, place, current.ticket),
    (error) => [errorLine(error)],
  );
  const past = history.length ? [element("h4", {}, "Other results"), element("ol", { class: "entries" }, ...history.map(pastRow))] : [];
  body.replaceChildren(element("div", {}, ...current.retunes.map(retuneLine), ...parts, element("p", {}, "From ", jobLink(current), "."), ...past));
}

function others({ current, history }) {
  const later = history.filter((entry) => entry.ended_at > current.ended_at).length, earlier = history.length - later;
  return [later && `${later} later but slower`, earlier && `${earlier} earlier`].filter(Boolean).join(", ");
}

function row(best) {
  const { current } = best, { summary } = current, body = element("div");
  const heading = element(
    "summary",
    {},
    element("strong", {}, `${summary.model} on ${summary.device.name}`),
    ...tags(current),
    element("div", {}, figures(current)),
    element("small", {}, [summary.workload, summary.goal].filter(Boolean).join(" · ")),
    element("small", {}, `${current.name} · ${origin(current)}` + (best.history.length ? ` · ${others(best)}` : "")),
  );
  const details = element("details", { open: opened.has(keyOf(current)) ? "" : null }, heading, body);
  details.addEventListener("toggle", () => {
    opened[details.open ? "add" : "delete"](keyOf(current));
    if (details.open) fill(body, best).catch(showTrouble);
  });
  const made = element("li", {}, chooser(current), details);
  made.dataset.words = `${heading.textContent} ${[current, ...best.history].map((each) => `${each.name} ${each.job}`)} ${summary.changes}`.toLowerCase();
  return made;
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/), rows = [...byId("bests").children];
  for (const each of rows) each.hidden = !words.every((word) => each.dataset.words.includes(word));
  byId("no-bests").hidden = rows.some((each) => !each.hidden);
  byId("no-bests").textContent = rows.length ? "None fits that search." : "No job has ended with a config yet.";
}

// They change only when a job ends or goes, or their tickets grow old.
export async function showBests(jobs) {
  const state = `${Math.floor(Date.now() / 1.8e6)} ${jobs.filter((job) => job.ended_at).map((job) => job.id)}`;
  if (state === shown) return;
  bests = await get("bests");
  shown = state;
  byId("bests").replaceChildren(...bests.map(row));
  showComparison();
  filter();
}

export const forgetBests = () => (shown = null);

export function startBests() {
  byId("search").addEventListener("input", filter);
  addEventListener("recovered", forgetBests);
}
