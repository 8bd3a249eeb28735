// A job's states as they are shown, and the actions that fit each.

import { attempt, post, repeatable } from "./api.js";
import { $, aside, confirmed, html, muted, note } from "./dom.js";
import { capital, counted, date, duration, number } from "./format.js";

/** Each state has a sign of its own, so that colour is never all that tells two apart. */
export const SIGNS = {
  waiting: "○",
  allocating: "◔",
  scheduled: "◕",
  running: "●",
  suspended: "‖",
  held: "◆",
  done: "✓",
  failed: "✕",
  aborted: "⊘",
  cancelled: "–",
};

const QUEUED = ["waiting", "allocating", "scheduled"];
const UNSUCCESSFUL = ["failed", "aborted", "cancelled"];
const ENDED = ["done", ...UNSUCCESSFUL];

export const ended = (job) => ENDED.includes(job.state);
export const isGroup = (job) => (job.type ?? "job") !== "job";
export const KINDS = { job: "Job", parametric: "Sweep", collection: "Collection", dag: "DAG" };

/** The agent has the last word: `fits` only spares the user buttons that can do nothing. */
const ACTIONS = {
  hold: { fits: (job) => QUEUED.includes(job.state) || QUEUED.some((state) => job.counts?.[state]) },
  release: { fits: (job) => job.state === "held" || job.counts?.held },
  suspend: { fits: (job) => job.state === "running" },
  resume: { fits: (job) => job.state === "suspended" || job.counts?.suspended },
  resubmit: { fits: (job) => UNSUCCESSFUL.some((state) => job.state === state || job.counts?.[state]) },
  cancel: { fits: (job) => !ended(job), warning: "Whatever is running will be stopped." },
  purge: { fits: ended, warning: "Output, results and history will be removed for good." },
};

export const isAction = (name) => Object.hasOwn(ACTIONS, name);

export const actionButtons = (jobs) =>
  Object.entries(ACTIONS)
    .filter(([, { fits }]) => jobs.some(fits))
    .map(([name, { warning }]) =>
      html("button", { type: "button", value: name, "data-key": name, class: warning && "danger" }, capital(name)),
    );

const DOUBLE_CLICK = 700;
const { identified, forget } = repeatable();
let forgetting;

/** Act on jobs and show the result for each, which `then` is also given. */
export async function act(action, ids, then) {
  const { warning } = ACTIONS[action];
  const words = `${capital(action)} ${ids.length === 1 ? `job ${ids[0]}` : counted(ids.length, "job")}`;
  if (warning && !(await confirmed(`${words}?`, warning, words))) return;
  // The button that was pressed may be about to go, and the focus would go with it.
  $("results").focus();
  await attempt(async () => {
    clearTimeout(forgetting);
    const results = await post("/jobs/actions", identified({ action, ids }));
    // A double click, or another try after no answer, is one action. A later click is another.
    forgetting = setTimeout(forget, DOUBLE_CLICK);
    then(results);
    const lines = results.map(({ id, ok, state, message }) =>
      html("li", {}, `${ok ? "✓" : "✕"} Job ${id}: ${message || state || "done"}`),
    );
    return note(results.every(({ ok }) => ok) ? "good" : "bad", html("ul", { class: "outcomes" }, lines));
  });
}

export const badge = (state) =>
  html("span", { class: `state ${state}` }, html("span", { "aria-hidden": "true" }, SIGNS[state] ?? "○"), state);

export const jobAddress = (id) => `/jobs/${encodeURIComponent(id)}`;

export const tally = (counts) =>
  Object.entries(counts)
    .map(([state, count]) => `${number(count)} ${state}`)
    .join(", ");

export const runTime = (job) =>
  job.started_at && duration(((job.ended_at ? date(job.ended_at) : Date.now()) - date(job.started_at)) / 1000);

/** The members of a sweep share one name, so theirs come with the id. */
function title({ id, name }) {
  if (!name) return `Job ${id}`;
  return id.includes(".") && !id.endsWith(`.${name}`) ? `${name} (${id})` : name;
}

export const JOB_COLUMNS = [
  {
    title: "Name",
    class: "name",
    cell: (job) => [
      html("a", { href: jobAddress(job.id) }, title(job)),
      isGroup(job) && [" ", html("span", { class: "tag" }, KINDS[job.type])],
      aside(job.counts ? tally(job.counts) : job.reason),
    ],
  },
  { title: "State", cell: (job) => badge(job.state) },
  { title: "Sites", class: "extra", cell: (job) => job.sites.join(", ") || muted("–") },
  { title: "Ran for", class: "extra figure", cell: (job) => runTime(job) || muted("–") },
];
