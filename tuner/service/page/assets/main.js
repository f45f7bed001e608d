// Signs in, and keeps the best configs, the queue and the chosen job up to date.

import { forgetBests, showBests, startBests } from "./bests.js";
import { byId, call, dateOf, element, endOutage, get, showTrouble, tag } from "./common.js";
import { startDialogs } from "./dialogs.js";
import { showEngines, startEditor } from "./editor.js";
import { showJob, startJobView } from "./job.js";

const POLL_MS = 2000;
const inAddress = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
let timer, shownQueue, service, usual, turn = Promise.resolve();

function showService() {
  const hours = service.window ? `works ${service.window} ${service.time_zone}` : null;
  byId("about").textContent = [service.version, hours].filter(Boolean).join(" · ");
  showEngines(service.engines);
}

function showQueue(jobs, chosen) {
  const rows = jobs.map((job) => {
    const trials = job.studies.reduce((sum, study) => sum + study.trials, 0);
    const link = element(
      "a",
      { href: `#job=${job.id}`, "aria-current": job.id === chosen?.id ? "true" : null },
      element("strong", {}, job.name),
      tag(job.state),
      job.kind === "retune" ? tag("retune") : null,
      job.ended_at && job.verdict === "unfinished" ? tag("unfinished") : null,
      element("span", { class: "quiet" }, trials ? `${trials} trial${trials > 1 ? "s" : ""}` : ""),
      element("small", {}, `${dateOf(job.submitted_at)} · ${job.message}`),
    );
    return element("li", {}, link);
  });
  const text = rows.map((row) => row.outerHTML).join("");
  if (text !== shownQueue) byId("jobs").replaceChildren(...rows);
  shownQueue = text;
  byId("no-jobs").hidden = jobs.length > 0;
}

function showSignedIn(isSignedIn) {
  byId("sign-in").hidden = isSignedIn;
  byId("signed-in").hidden = byId("sign-out").hidden = !isSignedIn;
}

async function update() {
  if (inAddress("token")) {
    sessionStorage.setItem("token", inAddress("token"));
    history.replaceState(null, "", location.pathname);
  }
  if (!sessionStorage.getItem("token")) return showSignedIn(false);
  if (!service) {
    service = await get("service");
    showService();
  }
  const jobs = await get("jobs");
  // Once a job is shown it stays, or Cancel would come to stand for the next one.
  usual ??= jobs.find((job) => job.state === "running")?.id;
  const id = inAddress("job") ?? usual;
  const chosen = id && (jobs.find((job) => job.id === id) ?? (await get(`jobs/${encodeURIComponent(id)}`)));
  showSignedIn(true);
  await showBests(jobs);
  showQueue(jobs, chosen);
  await showJob(chosen);
  showTrouble(null);
  endOutage();
}

function forgetJob() {
  usual = null;
  history.replaceState(null, "", location.pathname);
}

function choose(job) {
  location.hash = `job=${job.id}`;
}

async function removeOldJobs(event) {
  event.preventDefault();
  const days = byId("age").value;
  if (!confirm(`Remove every job that ended over ${days} days ago? Each current best config stays.`)) return;
  const { removed, kept } = await (await call(`jobs?older_than=${days}d`, { method: "DELETE" })).json();
  byId("removed").textContent = `Removed ${removed.length}.` + (kept.length ? ` Kept ${kept.length} with a current best.` : "");
  if (removed.includes(inAddress("job") ?? usual)) forgetJob();
  forgetBests();
  refresh();
}

function recover(error) {
  showTrouble(error);
  service = null;
  if (error.status === 404) forgetJob();
  if (error.status === 401) {
    sessionStorage.removeItem("token");
    showSignedIn(false);
  }
}

// One update at a time, and none while nobody looks.
function refresh() {
  turn = turn.then(update).catch(recover).then(() => {
    clearTimeout(timer);
    if (!document.hidden) timer = setTimeout(refresh, POLL_MS);
  });
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim().replace(/[^ -~]/g, "?"));
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  sessionStorage.clear();
  forgetJob();
  location.reload();
});
byId("removal").addEventListener("submit", (event) => removeOldJobs(event).catch(showTrouble));
for (const each of document.querySelectorAll("[data-close]")) each.addEventListener("click", () => each.closest("dialog").close());
addEventListener("hashchange", () => {
  refresh();
  turn.then(() => byId("job").scrollIntoView({ block: "nearest" }));
});
document.addEventListener("visibilitychange", refresh);
startEditor(choose);
startDialogs(choose);
startBests();
startJobView(refresh, () => {
  forgetJob();
  refresh();
});
refresh();
