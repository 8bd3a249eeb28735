// The list of jobs. Its filters and page are in the address, so they survive a reload and can be bookmarked.

import { get, poll, query } from "./api.js";
import { $, debounced, empty, html, onClick, show, table } from "./dom.js";
import { moment, number } from "./format.js";
import { act, actionButtons, badge, JOB_COLUMNS, SIGNS } from "./states.js";

const PAGE = 50;
const address = new URLSearchParams(location.search);
const view = Object.fromEntries(["state", "name", "site", "before"].map((name) => [name, address.get(name) ?? ""]));
const newerPages = [];
const chosen = new Set();
let page = { jobs: [], next: null };

const box = (value, label) => html("input", { type: "checkbox", value, "aria-label": label });

const COLUMNS = [
  { title: box("all", "Select all"), class: "choice", cell: ({ id }) => box(id, `Select job ${id}`) },
  { title: "Id", class: "id", cell: ({ id }) => id },
  ...JOB_COLUMNS,
  { title: "Submitted", class: "extra figure", cell: (job) => moment(job.submitted_at) },
];

function showCounts(counts) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const filter = (state, count, label) =>
    html(
      "button",
      { type: "button", value: state, "data-key": state, "aria-pressed": String(view.state === state) },
      html("strong", {}, number(count)),
      label,
    );
  const states = Object.keys(SIGNS).filter((state) => counts[state] || state === view.state);
  show(
    $("counts"),
    filter("", total, html("span", { class: "state" }, "all")),
    states.map((state) => filter(state, counts[state] ?? 0, badge(state))),
  );
}

function showChoice() {
  const jobs = page.jobs.filter(({ id }) => chosen.has(id));
  for (const input of $("jobs").querySelectorAll("input")) {
    input.checked = input.value === "all" ? jobs.length === page.jobs.length : chosen.has(input.value);
    input.indeterminate = input.value === "all" && !input.checked && jobs.length > 0;
  }
  show($("chosen"), jobs.length ? `${jobs.length} selected` : page.jobs.length > 0 && "Select jobs to act on them");
  show($("actions"), actionButtons(jobs));
}

function nothing() {
  if (Object.values(view).some(Boolean))
    return empty("No job fits these filters.", html("a", { href: "/" }, "Show all"));
  return empty(
    "No jobs yet.",
    html("a", { href: "/submit" }, "Submit one"),
    ": there are examples that run as they are.",
  );
}

const refresh = poll(async () => {
  page = await get("/jobs", { ...view, limit: PAGE });
  // A job that has left the page is never acted on unseen.
  for (const id of chosen) if (!page.jobs.some((job) => job.id === id)) chosen.delete(id);
  showCounts(page.counts);
  show($("jobs"), page.jobs.length ? table(COLUMNS, page.jobs) : nothing());
  showChoice();
  $("newer").disabled = !view.before;
  $("older").disabled = !page.next;
  $("pager").hidden = !view.before && !page.next;
}, 2000);

poll(
  async () =>
    show(
      $("sites"),
      (await get("/sites")).map(({ name }) => html("option", {}, name)),
    ),
  Infinity,
);

function go(change) {
  if (!("before" in change)) newerPages.length = 0;
  Object.assign(view, { before: "" }, change);
  history.replaceState(null, "", `?${query(view)}`);
  refresh();
}

const filters = $("filters");
for (const input of filters.elements) input.value = view[input.name];
filters.addEventListener(
  "input",
  debounced(() => go(Object.fromEntries(new FormData(filters)))),
);
onClick($("counts"), ({ value }) => go({ state: value }));
$("newer").addEventListener("click", () => go({ before: newerPages.pop() ?? "" }));
$("older").addEventListener("click", () => {
  if (view.before !== page.next) newerPages.push(view.before);
  go({ before: page.next });
});

$("jobs").addEventListener("change", ({ target }) => {
  for (const id of target.value === "all" ? page.jobs.map((job) => job.id) : [target.value]) {
    if (target.checked) chosen.add(id);
    else chosen.delete(id);
  }
  showChoice();
});

onClick($("actions"), ({ value }) =>
  act(value, [...chosen], (results) => {
    for (const { id, ok } of results) if (ok) chosen.delete(id);
    refresh();
  }),
);
