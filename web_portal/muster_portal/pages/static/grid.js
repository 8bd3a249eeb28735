// The sites, the pilots on them, and how much the user has used them.

import { get, poll } from "./api.js";
import { chart, legend } from "./chart.js";
import { $, aside, debounced, empty, html, show, table } from "./dom.js";
import { number } from "./format.js";
import "./reservations.js";

const MOST_PILOTS = 100;

const gauge = (part, whole) => [
  `${number(part)} of ${number(whole)}`,
  html("div", { class: "bar series-0" }, html("span", { style: { "--share": part / (whole || 1) } })),
];

const caveats = ({ stale, usable, barred }) =>
  [stale && "its figures are stale", !usable && "you have no site for it", barred].filter(Boolean).join("; ");

const SITES = [
  { title: "Site", class: "name", cell: (site) => [html("strong", {}, site.name), aside(caveats(site))] },
  { title: "Kind", cell: ({ kind }) => kind },
  { title: "CPUs free", cell: (site) => (site.total_cpus ? gauge(site.free_cpus ?? 0, site.total_cpus) : "–") },
  { title: "Jobs waiting", class: "extra figure", cell: (site) => site.waiting_jobs },
  { title: "Memory", class: "extra figure", cell: ({ memory }) => memory != null && `${number(memory / 1024)} GB` },
  { title: "MPI", class: "extra figure", cell: ({ mpi }) => mpi.join(", ") },
];

const PILOTS = [
  { title: "Site", class: "name", cell: ({ site, note }) => [html("strong", {}, site), aside(note)] },
  { title: "Pilot", class: "extra", cell: ({ id }) => html("code", {}, id) },
  { title: "Host", class: "extra", cell: ({ host }) => host },
  { title: "State", cell: ({ state }) => state },
  { title: "CPUs in use", cell: ({ claimed, cpus }) => gauge(claimed, cpus) },
];

poll(async () => {
  const [sites, pilots] = await Promise.all([get("/sites"), get("/pilots")]);
  const noSites = empty("No sites are known.", "Sites are listed in your agent's settings.");
  const noPilots = empty(
    "No pilots are out.",
    "A pilot holds CPUs at a site for your jobs. They are sent when jobs wait.",
  );
  show($("sites"), sites.length ? table(SITES, sites, ({ name }) => name) : noSites);
  show(
    $("site"),
    sites.map(({ name }) => html("option", { "data-key": name }, name)),
  );
  show(
    $("pilots"),
    pilots.length ? table(PILOTS, pilots.slice(0, MOST_PILOTS)) : noPilots,
    pilots.length > MOST_PILOTS && aside(`and ${number(pilots.length - MOST_PILOTS)} more`),
  );
}, 5000);

const refreshUsage = poll(async () => {
  const usage = await get("/usage", { hours: $("hours").value });
  const used = Object.values(usage.series).flat().some(Boolean);
  show($("usage"), used ? chart(usage, $("usage").clientWidth) : empty("None of your jobs ran in this period."));
  show($("legend"), used && legend(usage));
}, 30000);

$("hours").addEventListener("change", refreshUsage);
addEventListener("resize", debounced(refreshUsage));
