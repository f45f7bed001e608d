// The chosen job: its studies, its files and its logs.

import { answerParts, gainText, verdictTag } from "./answer.js";
import { chart } from "./chart.js";
import { button, byId, call, element, fileRoute, get, save, showRefusal, showTrouble, tag } from "./common.js";

const DOWNLOADS = ["best.yaml", "serve.sh", "report.html", "result.json", "trials.csv"];
const LOG_BYTES = 200000;
let shown = {}, openLog = null;

const download = async (id, path) => save(path.split("/").at(-1), await (await call(fileRoute(id, path))).blob());

const downloadButton = (id, path, name = path.split("/").at(-1)) =>
  button(name, () => download(id, path).catch(showTrouble), name === "best.yaml" ? "primary" : null);

function showLog(title, route) {
  byId("log-title").textContent = title;
  byId("log").textContent = "";
  byId("log-view").showModal();
  openLog = route;
  refreshLog().catch(showTrouble);
}

async function refreshLog() {
  const view = byId("log"), route = openLog;
  if (!byId("log-view").open) return;
  const bytes = await (await call(`${route}?offset=-${LOG_BYTES}`)).arrayBuffer();
  const text = (bytes.byteLength < LOG_BYTES ? "" : "[Only its end is shown.]\n") + new TextDecoder().decode(bytes);
  if (route !== openLog || text === view.textContent) return;
  const isAtTheEnd = view.scrollTop + view.clientHeight >= view.scrollHeight - 20;
  view.textContent = text;
  if (isAtTheEnd) view.scrollTop = view.scrollHeight;
}

function launchRow(job, launch) {
  const cell = (style, ...content) => element("td", { class: style }, ...content);
  const name = launch.log ? button(launch.name, () => showLog(launch.name, fileRoute(job.id, launch.log)), "link") : launch.name;
  const isCut = launch.is_cut_short || (launch.state === "running" && job.state !== "running");
  const states = { fail: "not counted" }, cut = job.state === "cancelled" || job.cancelling ? "cancelled" : "cut short";
  return element(
    "tr",
    {},
    cell("whole", name),
    cell(null, isCut ? tag("cancelled", cut) : tag(launch.state, states[launch.state])),
    cell("roomy", element("code", {}, launch.changes), element("small", {}, launch.reason)),
    cell("roomy", isCut ? "not counted: it was cut short" : launch.outcome),
  );
}

const line = (label, text) => (text ? [element("dt", {}, label), element("dd", {}, text)] : []);

function studyCard(job, study, place, files, answer) {
  const paths = DOWNLOADS.map((name) => `${study.folder}/${name}`).filter((path) => files.includes(path));
  const isUnfinished = study.verdict === "unfinished", isCut = isUnfinished || job.state === "cancelled";
  const hasFailedItsCheck = job.kind === "retune" && job.state === "failed" && !isUnfinished;
  const hasVerdict = !study.running && !hasFailedItsCheck && (isUnfinished || (study.best && !isCut));
  const headings = ["Log", "State", "Config", "Outcome"].map((text) => element("th", {}, text));
  const rows = study.launches.map((launch) => launchRow(job, launch)).reverse();
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows));
  return element(
    "div",
    { class: "card study" },
    element("h3", {}, [study.model, study.device.name].filter(Boolean).join(" on "), hasVerdict ? verdictTag(study.verdict) : null),
    element("p", { class: "quiet" }, job.state === "cancelled" ? "" : study.standing),
    element("dl", {}, ...line(job.ended_at && !isCut ? "Best" : "Best so far", study.best), ...line("Config", study.changes), ...line("Gain", gainText(study))),
    ...(answer ? answerParts(answer, { job: job.id, study: place, folder: study.folder }, answer.ticket) : []),
    element("div", { class: "controls" }, ...paths.map((path) => downloadButton(job.id, path))),
    study.points.length ? chart(study, byId("studies").clientWidth - 32) : null,
    rows.length ? element("div", { class: "scroll long" }, table) : null,
  );
}

// Only of a job that is at rest: reading a result takes the cores that a trial is measured on.
const answersOf = (job, studies) =>
  Promise.all(studies.map((study, place) => (job.state !== "running" && study.trials ? get(`jobs/${job.id}/studies/${place}`).catch(() => null) : null)));

function drawStudies(job, progress, files, answers) {
  const places = [...document.querySelectorAll(".study .scroll")].map((each) => [each.scrollLeft, each.scrollTop]);
  byId("studies").replaceChildren(...progress.studies.map((study, place) => studyCard(job, study, place, files, answers[place])));
  document.querySelectorAll(".study .scroll").forEach((each, index) => each.scrollTo(...(places[index] ?? [0, 0])));
  const summaries = files.filter((path) => /\/retune\.\w+$/.test(path));
  byId("job-files").replaceChildren(...summaries.map((path) => downloadButton(job.id, path)));
}

export async function showJob(job) {
  byId("job").hidden = !job;
  if (!job) return;
  const view = `${job.id} ${job.state} ${innerWidth} ${Math.floor(Date.now() / 1.8e6)}`;
  if (shown.id !== job.id) {
    byId("studies").replaceChildren();
    showRefusal(null);
    const asked = await get(`jobs/${job.id}/spec`);
    byId("job-asked").replaceChildren(...line("Workload", asked.workload || "the default"), ...line("SLO", asked.slo || "none"));
    byId("job-spec").textContent = asked.spec;
  }
  byId("job-title").replaceChildren(job.name, tag(job.state), element("small", {}, `${job.kind} ${job.id} on ${job.engine}`));
  byId("job-message").textContent = job.message;
  byId("job-log").hidden = !job.started_at;
  byId("cancel").hidden = !["queued", "running"].includes(job.state);
  byId("cancel").disabled = job.cancelling;
  byId("remove").hidden = !job.ended_at;
  const known = shown.view === view && shown.tag ? { "If-None-Match": shown.tag } : {};
  shown = { ...shown, id: job.id, name: job.name };
  const answer = await call(`jobs/${job.id}/progress`, { headers: known });
  if (answer.status !== 304) {
    const progress = await answer.json();
    drawStudies(job, progress, await get(`jobs/${job.id}/files/`), await answersOf(job, progress.studies));
    shown = { ...shown, view, tag: answer.headers.get("ETag") };
  }
  await refreshLog();
}

export function startJobView(onChanged, onRemoved) {
  byId("job-log").addEventListener("click", () => showLog("Job log", fileRoute(shown.id, "job.log")));
  byId("cancel").addEventListener("click", () => {
    if (confirm(`Cancel ${shown.name}? Its finished trials are kept.`)) {
      call(`jobs/${shown.id}`, { method: "DELETE" }).then(onChanged, showRefusal);
    }
  });
  byId("remove").addEventListener("click", () => {
    if (confirm(`Remove ${shown.name}, with its logs and results? This can't be undone.`)) {
      call(`jobs/${shown.id}?remove=true`, { method: "DELETE" }).then(onRemoved, showRefusal);
    }
  });
  byId("force").addEventListener("click", () => {
    call(`jobs/${shown.id}?remove=true&force=true`, { method: "DELETE" }).then(onRemoved, showRefusal);
  });
  addEventListener("recovered", () => (shown.tag = null));
}
