// Signs in, and keeps the queue and the chosen job up to date.

import { byId, element, get, showTrouble, tag } from "./common.js";
import { startEditor } from "./editor.js";
import { showJob, startJobView } from "./job.js";

const POLL_MS = 2000;
const inAddress = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
let timer, shownQueue, service, turn = Promise.resolve();

function showService() {
  const hours = service.window ? `works ${service.window} ${service.time_zone}` : null;
  byId("about").textContent = [service.version, hours].filter(Boolean).join(" · ");
  const names = service.engines.map(({ name }) => element("option", { value: name }, name));
  const fitting = names.length > 1 ? [element("option", { value: "" }, "the first that fits")] : [];
  byId("engine").replaceChildren(...fitting, ...names);
}

function showQueue(jobs, chosen) {
  const rows = jobs.map((job) => {
    const trials = job.studies.reduce((sum, study) => sum + study.trials, 0);
    const when = new Date(job.submitted_at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const link = element(
      "a",
      { href: `#job=${job.id}`, "aria-current": job.id === chosen?.id ? "true" : null },
      element("strong", {}, job.name),
      tag(job.state),
      element("span", { class: "quiet" }, trials ? `${trials} trial${trials > 1 ? "s" : ""}` : ""),
      element("small", {}, `${when} · ${job.message}`),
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
  byId("signed-in").hidden = !isSignedIn;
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
  const jobs = await get("jobs"), id = inAddress("job");
  const usual = jobs.find((job) => job.state === "running") ?? jobs[0];
  const chosen = id ? (jobs.find((job) => job.id === id) ?? (await get(`jobs/${encodeURIComponent(id)}`))) : usual;
  showSignedIn(true);
  showQueue(jobs, chosen);
  await showJob(chosen);
  showTrouble(null);
}

function recover(error) {
  showTrouble(error);
  service = null;
  if (error.status === 404) history.replaceState(null, "", location.pathname);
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
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
startEditor((job) => (location.hash = `job=${job.id}`));
startJobView(refresh);
refresh();
