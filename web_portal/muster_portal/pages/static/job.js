// One job, or one group of jobs.

import { attempt, get, patch, poll } from "./api.js";
import { drawDag } from "./dag.js";
import { $, aside, empty, html, note, onClick, show, showSection } from "./dom.js";
import * as parts from "./job-parts.js";
import { act, actionButtons, badge, ended, isGroup, jobAddress } from "./states.js";
import { follow } from "./streams.js";

const PAGE = 25;
const { id } = $("job").dataset;
const path = jobAddress(id);
let job;
let streams;
const members = { start: 0, next: null, earlier: [] };

function showStatus() {
  const name = job.name || `Job ${id}`;
  document.title = `${name} (${job.state}) · Muster`;
  show($("name"), name);
  show($("state"), badge(job.state));
  show($("actions"), actionButtons([job]));
  show($("facts"), parts.facts(job));
  showSection($("parameters"), parts.parameters(job));
  showSection($("places"), parts.places(job.places ?? []));
  $("changing").hidden = ended(job);
  $("details").hidden = false;
}

async function showWhy() {
  const needed = job.state !== "done" && (job.state !== "running" || job.reason);
  show($("why"), needed && parts.explanation(await get(`${path}/why`)));
  $("why").hidden = !$("why").hasChildNodes();
}

async function showMembers() {
  const which = $("notable").checked ? "notable" : "all";
  const page = await get(`${path}/members`, { which, start: members.start, limit: PAGE });
  members.next = page.next;
  show($("progress"), parts.progress(job.counts ?? {}));
  showSection($("members"), page.jobs.length ? parts.members(page.jobs) : empty("There are none."));
  $("earlier").disabled = !members.earlier.length;
  $("later").disabled = page.next == null;
  $("pager").hidden = $("earlier").disabled && $("later").disabled;
}

async function showGraph() {
  const graph = await get(`${path}/graph`);
  const { length } = graph.nodes;
  showSection($("graph"), length < graph.size && aside(`The first ${length} nodes of ${graph.size}.`), drawDag(graph));
}

async function showOutputs() {
  show($("outputs"), parts.downloads(path, job, ended(job) && !isGroup(job) ? await get(`${path}/outputs`) : []));
}

async function showEvents() {
  show($("events"), parts.timeline(await get(`${path}/events`)));
}

function showMissing({ status, message }) {
  const title = status === 404 ? "You have no such job." : message;
  $("details").hidden = true;
  show($("state"));
  show($("actions"));
  show($("results"), empty(title, html("a", { href: "/" }, "See your jobs")));
}

const refresh = poll(async () => {
  const before = job?.state;
  try {
    job = await get(path);
  } catch (failure) {
    if (!failure.refused) throw failure;
    showMissing(failure);
    return Infinity;
  }
  showStatus();
  if (!isGroup(job)) streams ??= ["stdout", "stderr"].map((name) => follow(path, name));
  if (job.state !== before) streams?.forEach((look) => look());
  await Promise.all([showWhy(), showEvents(), showOutputs(), isGroup(job) && showMembers()]);
  if (job.type === "dag") await showGraph();
  return ended(job) ? 15000 : 1500;
});

const describe = poll(async () => {
  if ($("source").open) show($("description"), (await get(`${path}/description`)).description);
}, Infinity);

$("source").addEventListener("toggle", describe);

function press({ value: action }) {
  if (action === "modify") {
    $("changing").open = true;
    $("modify").elements.attribute.focus();
  } else act(action, [id], ([{ ok }]) => (ok && action === "purge" ? location.assign("/") : refresh()));
}

onClick($("actions"), press);
onClick($("why"), press);

$("modify").addEventListener("submit", (event) => {
  event.preventDefault();
  const { attribute, setting } = Object.fromEntries(new FormData(event.target));
  $("results").focus();
  attempt(async () => {
    await patch(path, { [attribute.trim()]: setting.trim() || null });
    refresh();
    describe();
    return note("good", `✓ ${attribute} is changed.`);
  });
});

$("notable").addEventListener("change", () => {
  Object.assign(members, { start: 0, earlier: [] });
  refresh();
});

$("earlier").addEventListener("click", () => {
  members.start = members.earlier.pop() ?? 0;
  refresh();
});

$("later").addEventListener("click", () => {
  if (members.start !== members.next) members.earlier.push(members.start);
  members.start = members.next;
  refresh();
});

const submitted = JSON.parse(sessionStorage.getItem("submitted"));
sessionStorage.removeItem("submitted");
if (submitted?.id === id)
  show(
    $("results"),
    submitted.warnings.map((warning) => note("warning", "Warning: ", warning)),
  );
