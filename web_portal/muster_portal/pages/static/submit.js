// Writing a description, checking it as it is typed, and submitting it with its files.

import { attempt, poll, post } from "./api.js";
import { $, aside, confirmed, debounced, html, muted, note, onClick, show } from "./dom.js";
import { goTo, markLines, numberLines } from "./editor.js";
import { counted, size } from "./format.js";
import { jobAddress, KINDS } from "./states.js";

const MOST_SETS = 5;
const MOST_PREVIEWED = 500_000;
const DRAFT = `draft of ${$("user").textContent}`;
const area = $("description");
const examples = [...$("examples").querySelectorAll("button")].map(({ value }) => value);
const files = new Map();
/** The draft that was last found valid. */
let valid = null;
/** It lasts until the form changes, so that trying again after a lost answer makes no second job. */
let requestId = null;

function remark(tone, sign, { line, column, message }) {
  const place = line > 0 && html("button", { type: "button", value: `${line} ${column || 1}` }, `Line ${line}`);
  return note(tone, sign, place, message);
}

function verdict({ valid, type, jobs, errors, warnings }) {
  const what = type === "job" ? "one job" : `${KINDS[type] ?? type} of ${counted(jobs ?? 0, "job")}`;
  return [
    valid && note("good", `✓ Valid: ${what}.`),
    errors.map((error) => remark("bad", "✕ ", error)),
    warnings.map((warning) => remark("warning", "Warning: ", warning)),
  ];
}

function preview({ sets, obstacle, verdicts }) {
  const set = ({ members }) =>
    html(
      "li",
      {},
      html("strong", {}, members.map(({ resource }) => resource).join(" + ")),
      muted(`${members.map(({ cpus }) => cpus).join(" + ")} CPU`),
    );
  if (sets.length) {
    const more = sets.length > MOST_SETS && aside(`and ${sets.length - MOST_SETS} more`);
    return [html("ol", { class: "list" }, sets.slice(0, MOST_SETS).map(set)), more];
  }
  const objection = ({ resource, objection }) => html("li", {}, html("div", {}, resource, aside(objection)));
  const objections = verdicts.filter(({ objection }) => objection).slice(0, 20);
  return [
    note("warning", html("strong", {}, "No site fits now."), html("p", {}, obstacle)),
    html("ul", { class: "list" }, objections.map(objection)),
  ];
}

/** The files go by name alone, but for the smallest: those may be descriptions that this one refers to. */
async function draft() {
  const description = area.value;
  const texts = [];
  let room = MOST_PREVIEWED;
  for (const file of [...files.values()].sort((a, b) => a.size - b.size)) {
    room -= file.size;
    texts.push([file.name, room < 0 ? "" : await file.text().catch(() => "")]);
  }
  return { description, files: Object.fromEntries(texts) };
}

const check = poll(async () => {
  const asked = await draft();
  const result = asked.description.trim() ? await post("/check", asked).catch(unchecked) : null;
  if (asked.description !== area.value) return 0;
  valid = result?.valid ? asked : null;
  show($("verdict"), result ? verdict(result) : note("plain", "Write a description, or start from an example."));
  markLines(result ?? { errors: [], warnings: [] });
  area.setAttribute("aria-invalid", result?.valid === false);
  match();
}, Infinity);

function unchecked(failure) {
  if (!failure.refused) throw failure;
  return { valid: false, errors: [failure], warnings: [] };
}

const match = poll(async () => {
  if (!valid) return show($("matches"), muted("Sites are shown once the description is valid."));
  try {
    show($("matches"), preview(await post("/match", valid)));
  } catch (failure) {
    show($("matches"), muted(failure.refused ? failure.message : "Not known at the moment."));
    if (!failure.refused) throw failure;
  }
}, 10000);

function filesChanged() {
  requestId = null;
  check();
  const item = ({ name, size: bytes }) =>
    html(
      "li",
      { "data-key": name },
      html("code", {}, name),
      muted(size(bytes)),
      html("button", { type: "button", class: "quiet", value: name, "aria-label": `Remove ${name}` }, "✕"),
    );
  show($("files"), [...files.values()].map(item));
}

function load(text) {
  area.value = text;
  requestId = null;
  numberLines();
  check();
}

area.addEventListener("input", debounced(check));
area.addEventListener("input", () => (requestId = null));
// The id outlasts its submission, as the button can be pressed again while the job's page loads.
addEventListener("pageshow", () => (requestId = null));
addEventListener("pagehide", () => sessionStorage.setItem(DRAFT, area.value));
onClick($("verdict"), ({ value }) => goTo(...value.split(" ").map(Number)));

onClick($("examples"), async ({ value }) => {
  const untouched = !area.value.trim() || examples.includes(area.value);
  if (untouched || (await confirmed("Replace your description?", "The example takes its place.", "Replace")))
    load(value);
});

$("picker").addEventListener("change", ({ target }) => {
  for (const file of target.files) files.set(file.name, file);
  target.value = "";
  filesChanged();
});

onClick($("files"), ({ value }) => {
  files.delete(value);
  filesChanged();
  $("picker").focus();
});

$("submission").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(async () => {
    const form = new FormData();
    form.append("description", area.value);
    form.append("request_id", (requestId ??= crypto.randomUUID()));
    for (const file of files.values()) form.append("files", file);
    const { id, warnings } = await post("/jobs", form);
    sessionStorage.setItem("submitted", JSON.stringify({ id, warnings }));
    location.assign(jobAddress(id));
  });
});

load(area.value || sessionStorage.getItem(DRAFT) || examples[0]);
