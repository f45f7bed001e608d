// The files that go with a new job. Each is sent as soon as it is chosen, and one job takes it.

import { button, byId, element, keep, kept, sendFile } from "./common.js";

// By input: its name, and the service's id for it. After a reload, the browser's `file` is gone.
const attached = kept("attached") ?? {}, files = {}, sending = {};
let onChanged;

function changed() {
  keep("attached", hasAttachments() ? attached : null);
  const line = ([input, { name }]) =>
    element("li", {}, `${name} goes with the job. `, button("Take it off", () => attach(input, null), "link"));
  byId("attached").replaceChildren(...Object.entries(attached).map(line));
}

function attach(input, file) {
  delete sending[input];
  delete attached[input];
  if (file) attached[input] = { name: file.name };
  files[input] = file;
  byId(input).value = "";
  changed();
  onChanged();
}

async function idOf(input) {
  const entry = attached[input];
  if (!entry.id && !files[input]) throw { problems: [{ message: `Choose ${entry.name} again, since it went to the last job or was not sent whole.` }] };
  if (!entry.id) {
    const own = (sending[input] ??= sendFile(files[input]));
    try {
      entry.id = await own;
    } finally {
      if (sending[input] === own) delete sending[input];
    }
    changed();
  }
  return entry.id;
}

// The parameters that give them to a job.
export async function attachedIds() {
  const roles = { requests: byId("requests-kind").value, questions: "questions" };
  return Object.fromEntries(await Promise.all(Object.keys(attached).map(async (input) => [roles[input], await idOf(input)])));
}

export const hasAttachments = () => Object.keys(attached).length > 0;

export function markAsTaken() {
  for (const entry of Object.values(attached)) entry.isTaken = true;
  changed();
}

// The next job needs copies of its own.
export function renewTaken() {
  for (const [input, { name, isTaken }] of Object.entries(attached)) if (isTaken) attached[input] = { name };
  changed();
}

export function startAttachments(listener) {
  onChanged = listener;
  byId("requests-kind").value = kept("requests-kind") ?? "prompts";
  byId("requests-kind").addEventListener("change", (event) => {
    keep("requests-kind", event.target.value);
    onChanged();
  });
  for (const input of ["requests", "questions"]) {
    byId(input).addEventListener("change", (event) => event.target.files[0] && attach(input, event.target.files[0]));
  }
  changed();
}
