// What can be done with one study's answer: put it into a file, size a fleet, retune it.

import { byId, call, element, errorLine, fileRoute, get, kept, save, sendFile, tag } from "./common.js";

const SHOWN_OPTIONS = 8;
// The job's id, the study's place in it, and its folder. Each opening has an object of its own.
let subject;

export function openDialog(name, place) {
  subject = { ...place };
  const deployment = kept(`deployment of ${place.job}`), form = byId(name).querySelector("form");
  for (const each of form.querySelectorAll("[type=file]")) each.value = "";
  if (name === "deploying") {
    byId("kept-file").textContent = deployment ? `With none chosen, it is ${deployment.name}, which the job was made from.` : "";
    form.elements.container.value = deployment?.container ?? "";
    form.elements.file.required = !deployment;
  }
  form.querySelector(".primary").disabled = false;
  byId(`${name}-outcome`).replaceChildren();
  byId(name).showModal();
}

function optionRow(option) {
  const cost = (amount) => (amount === null ? "-" : amount.toLocaleString("en", { maximumSignificantDigits: 4 }));
  const marks = [
    option.is_best ? tag("improved", "this entry's config") : null,
    option.confirmed ? tag("complete", "confirmed") : tag("unconfirmed", "measured once"),
    option.estimated ? tag("estimated", "capacity estimated") : null,
  ];
  return {
    Replicas: [option.replicas],
    Devices: [option.devices],
    Headroom: [`${Math.round(100 * option.headroom)}%`],
    "Per hour": [cost(option.cost_per_hour)],
    "Per 1M tokens": [cost(option.cost_per_million_tokens)],
    Config: [element("code", {}, option.changes), element("div", {}, ...marks)],
  };
}

function sizingTable({ options, notes }) {
  const standing = options.filter((option) => !option.is_rejected), rejected = options.length - standing.length;
  const rows = standing.filter((option, place) => place < SHOWN_OPTIONS || option.is_best).map(optionRow);
  const headings = Object.keys(rows[0] ?? {}).map((text) => element("th", {}, text));
  const cells = (row) => Object.entries(row).map(([label, content]) => element("td", { "data-label": label }, ...content));
  const body = element("tbody", {}, ...rows.map((row) => element("tr", {}, ...cells(row))));
  const leftOut = rejected ? [`Configs that lost their confirmation are left out: ${rejected}.`] : [];
  return [
    element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body),
    ...[...leftOut, ...notes].map((note) => element("p", { class: "quiet" }, note)),
  ];
}

async function changedFile({ job, study }, query, { file }) {
  const own = kept(`deployment of ${job}`), name = file?.name ?? own.name;
  query.set("name", name);
  const changed = await (await call(`jobs/${job}/studies/${study}/into?${query}`, { method: "POST", body: file ?? own.text })).json();
  if (changed.is_changed) save(name, changed.text);
  const said = changed.is_changed ? `The changed ${name} is among your downloads.` : `${name} already has this config.`;
  return [element("p", {}, said), ...changed.notes.map((note) => element("p", { class: "warning" }, note))];
}

async function retune({ job, folder }, query, files) {
  for (const [role, file] of Object.entries(files)) query.set(role, await sendFile(file));
  const body = await (await call(fileRoute(job, `${folder}/result.json`))).blob();
  return (await call(`retunes?${query}`, { method: "POST", body })).json();
}

function onSubmit(name, act) {
  const form = byId(name).querySelector("form"), submit = form.querySelector(".primary");
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const fields = [...new FormData(form)], asked = subject;
    const query = new URLSearchParams(fields.filter(([, value]) => value && typeof value === "string"));
    const files = Object.fromEntries(fields.filter(([, value]) => value.name));
    submit.disabled = true;
    const parts = await act(asked, query, files).catch((error) => [errorLine(error)]);
    if (asked !== subject) return; // the dialog has since been opened for another
    submit.disabled = false;
    byId(`${name}-outcome`).replaceChildren(...parts);
  });
}

export function startDialogs(onSubmitted) {
  onSubmit("deploying", changedFile);
  onSubmit("sizing", async ({ job, study }, query) => sizingTable(await get(`jobs/${job}/studies/${study}/size?${query}`)));
  onSubmit("retuning", async (...asked) => {
    const job = await retune(...asked);
    byId("retuning").close();
    onSubmitted(job);
    return [];
  });
}
