// The parts of a job's page, each made from one answer of the API.

import { API } from "./api.js";
import { aside, empty, html, muted, note, table } from "./dom.js";
import { capital, CLOCK, counted, DAY, duration, moment, number, size } from "./format.js";
import { badge, ended, isAction, isGroup, JOB_COLUMNS, KINDS, runTime } from "./states.js";

const MOST_RANKS = 64;

export function facts(job) {
  const last = job.usage?.at(-1);
  const known = {
    Kind: job.places?.some(({ ranks }) => ranks) ? "MPI job" : KINDS[job.type ?? "job"],
    Submitted: moment(job.submitted_at),
    Started: job.started_at && moment(job.started_at),
    "Ran for": runTime(job),
    "CPU time": last?.cpu_time != null && duration(last.cpu_time),
    "Peak memory": last?.peak_memory && `${number(last.peak_memory)} MB`,
    Attempts: job.attempts > 1 && job.attempts,
    "Exit code": job.exit_code?.toString(),
    "Next try": job.retry_at && moment(job.retry_at),
  };
  return Object.entries(known)
    .filter(([, value]) => value)
    .map(([name, value]) => html("div", { "data-key": name }, html("dt", {}, name), html("dd", {}, value)));
}

const PARAMETERS = [
  { title: "Name", class: "name", cell: ([name]) => name },
  { title: "Value", class: "name", cell: ([, value]) => html("code", {}, value) },
];

export function parameters(job) {
  const pairs = Object.entries(job.parameters ?? {});
  return pairs.length ? [table(PARAMETERS, pairs, ([name]) => name)] : [];
}

/** A group's members, with their parameters if they have any. */
export function members(jobs) {
  const pair = ([name, value]) => html("div", { class: "small" }, muted(`${name} = `), value);
  const column = { title: "Parameters", class: "name", cell: (job) => Object.entries(job.parameters ?? {}).map(pair) };
  const [first, ...others] = JOB_COLUMNS;
  return table(jobs.some((job) => job.parameters) ? [first, column, ...others] : JOB_COLUMNS, jobs);
}

const CLAUSES = [
  { title: "It asks for", cell: ({ text, suggestion }) => [html("code", {}, text), aside(suggestion)], class: "name" },
  { title: "Sites", class: "figure", cell: ({ admits, at_least }) => `${admits}${at_least ? " or more" : ""}` },
];

/** What stands here for the commands that only show something. */
const VIEWS = {
  logs: ["#stdout-title", "Its output"],
  output: ["#outputs", "Results"],
  events: ["#events", "The timeline"],
  pilots: ["/grid", "The grid's page"],
  reserve: ["/grid", "The grid's page"],
};

/** The agent's advice names commands, between backticks. Those that the pages can do become buttons and links. */
function withControls(advice, id) {
  return advice.split("`").map((part, index) => {
    if (index % 2 === 0) return part;
    const [, verb, target] = part.split(" ");
    if (Object.hasOwn(VIEWS, verb)) return html("a", { href: VIEWS[verb][0] }, VIEWS[verb][1]);
    if (target !== id || !(isAction(verb) || verb === "modify")) return html("code", {}, part);
    return html("button", { type: "button", value: verb, title: part }, capital(verb));
  });
}

export function explanation({ id, state, reason, advice, clauses, sites }) {
  const site = ({ site, matches, note }) => html("li", {}, `${matches ? "✓" : "✕"} ${site}: `, muted(note || "fits"));
  return (
    (reason || advice) &&
    note(
      state,
      html("h2", {}, state === "failed" ? "Why it failed" : `Why it is ${state}`),
      reason && html("p", {}, capital(reason)),
      advice && html("p", {}, html("strong", {}, "What to do: "), withControls(advice, id)),
      clauses.length > 0 && table(CLAUSES, clauses, ({ text }) => text),
      sites.length > 0 && html("ul", { class: "outcomes" }, sites.map(site)),
    )
  );
}

/** A box for each site, and in it the ranks of each host. */
export function places(parts) {
  const sites = new Map();
  let first = 0;
  for (const { site, host, cpus, ranks = 0 } of parts) {
    if (!sites.has(site)) sites.set(site, { cpus: 0, hosts: new Map() });
    const entry = sites.get(site);
    const own = Array.from({ length: ranks }, (_, index) => first + index);
    entry.cpus += cpus;
    entry.hosts.set(host, [
      ...(entry.hosts.get(host) ?? []),
      ...(ranks > MOST_RANKS ? [`${first}–${own.at(-1)}`] : own),
    ]);
    first += ranks;
  }
  const host = ([name, ranks]) => [
    aside(ranks.length ? `Ranks on ${name}` : name),
    ranks.length > 0 &&
      html(
        "ol",
        { class: "ranks" },
        ranks.map((rank) => html("li", {}, rank)),
      ),
  ];
  return [...sites].map(([name, { cpus, hosts }], index) =>
    html(
      "div",
      { class: `site series-${index % 4}` },
      html("h3", {}, name, " ", muted(counted(cpus, "CPU"))),
      [...hosts].map(host),
    ),
  );
}

export function progress(counts) {
  const all = Object.entries(counts).filter(([, count]) => count);
  const total = all.reduce((sum, [, count]) => sum + count, 0);
  const parts = all.map(([state, count]) => html("span", { class: state, style: { "--share": count / total } }));
  const labels = all.map(([state, count]) => html("span", {}, badge(state), ` ${number(count)}`));
  return [html("div", { class: "bar" }, parts), html("div", { class: "row" }, labels)];
}

/** A name with its bytes that are not UTF-8 spelt out. */
function readable(name) {
  return name.replace(/[\u{10ff80}-\u{10ffff}]/gu, (byte) => `\\x${(byte.codePointAt(0) % 256).toString(16)}`);
}

export function downloads(path, job, files) {
  const item = ({ name, kind, link, size: bytes }) => {
    if (kind !== "file") {
      const what = link ? `a link to ${readable(link)}` : "an empty folder";
      return html("li", { "data-key": name }, html("span", {}, readable(name)), muted(what));
    }
    const href = `${API}${path}/outputs/${name.split("/").map(encodeURIComponent).join("/")}`;
    return html("li", { "data-key": name }, html("a", { href, download: true }, readable(name)), muted(size(bytes)));
  };
  if (files.length) return html("ul", { class: "list" }, files.map(item));
  if (isGroup(job)) return empty("Each member has its own.", "Open a member to download its files.");
  if (!ended(job)) return empty("None yet.", "The files that it returns can be downloaded here once it ends.");
  return empty(
    "No files came back.",
    "A job file names them in its OutputSandbox. A command that ran in your own folder left them there, " +
      "and a call's value goes to its executor.",
  );
}

const EVENT_TITLES = {
  RegJob: "Submitted",
  Match: "Matched",
  HelperCall: "Script started",
  HelperReturn: "Script ended",
};

export function timeline(events) {
  return events.map(({ time, source, event, details }, index) => {
    const sameDay = index > 0 && new Date(time).toDateString() === new Date(events[index - 1].time).toDateString();
    const words = Object.entries(details).filter(([, value]) => value !== null && value !== "");
    return html(
      "li",
      {},
      moment(time, { ...(sameDay ? {} : DAY), ...CLOCK, second: "2-digit" }),
      html("strong", { title: `${event}, logged by the ${source}` }, EVENT_TITLES[event] ?? event),
      aside(words.map(([name, value]) => `${name.replaceAll("_", " ")}: ${value}`).join(" · ")),
    );
  });
}
