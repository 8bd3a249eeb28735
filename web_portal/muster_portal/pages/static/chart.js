// CPUs in use over time, stacked by site.

import { html, svg } from "./dom.js";
import { CLOCK, date, DAY } from "./format.js";

const HEIGHT = 200;
const [LEFT, TOP, BOTTOM] = [40, 20, 24];
const MOST_SERIES = 6;
/** Each series has a hatching besides its colour. */
const HATCHINGS = ["", "M0 6L6 0", "M0 3H6", "M0 0L6 6", "M3 0V6", "M0 6L6 0M0 0L6 6"];

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The busiest sites, and the rest as one: each as its name, its means and its CPU hours. */
function busiest({ times, series, cpu_hours }) {
  const all = Object.entries(series).map(([name, values]) => [name, values, cpu_hours[name]]);
  all.sort(([, , a], [, , b]) => b - a);
  if (all.length <= MOST_SERIES) return all;
  const rest = all.splice(MOST_SERIES - 1);
  const means = times.map((_, at) => sum(rest.map(([, values]) => values[at])));
  return [...all, ["other sites", means, sum(rest.map(([, , hours]) => hours))]];
}

/** A step of 1, 2 or 5 times a power of ten, of which at most four reach `peak`. */
function step(peak) {
  const power = 10 ** Math.floor(Math.log10(peak / 4));
  return [1, 2, 5, 10].map((factor) => factor * power).find((each) => each * 4 >= peak);
}

const pattern = (d, index) =>
  svg(
    "pattern",
    { id: `hatching-${index}`, class: `series-${index}`, width: 6, height: 6, patternUnits: "userSpaceOnUse" },
    svg("rect", { width: 6, height: 6 }),
    svg("path", { class: "hatch", d }),
  );

const block = (index, x, y, width, height, ...children) =>
  svg("path", { d: `M${x} ${y}h${width}v${height}h${-width}z`, fill: `url(#hatching-${index})` }, children);

export function legend(usage) {
  return busiest(usage).map(([name, , hours], index) =>
    html(
      "span",
      {},
      svg("svg", { class: "swatch", width: 12, height: 12, "aria-hidden": "true" }, block(index, 0, 0, 12, 12)),
      html("strong", {}, name),
      ` ${hours.toLocaleString("en", { maximumSignificantDigits: 3 })} CPU hours`,
    ),
  );
}

export function chart(usage, width) {
  const { times } = usage;
  const sites = busiest(usage);
  const below = (index, at) => sum(sites.slice(0, index).map(([, values]) => values[at]));
  const peak = Math.max(...times.map((_, at) => below(sites.length, at)));
  const unit = step(peak);
  const steps = Math.ceil(peak / unit);
  const y = (cpus) => HEIGHT - BOTTOM - (cpus / (unit * steps)) * (HEIGHT - BOTTOM - TOP);
  const pitch = (width - LEFT) / times.length;
  const parts = date(times.at(-1)) - date(times[0]) > 864e5 ? DAY : CLOCK;
  const when = (at, form) => date(times[at]).toLocaleString(undefined, form);

  const levels = Array.from({ length: steps + 1 }, (_, index) => index * unit).map((cpus) => [
    svg("line", { x1: LEFT, x2: width, y1: y(cpus), y2: y(cpus) }),
    svg("text", { x: LEFT - 6, y: y(cpus) + 4, "text-anchor": "end" }, +cpus.toPrecision(3)),
  ]);
  const labelled = (at) =>
    at % Math.ceil(Math.max(110 / pitch, times.length / 7)) === 0 && (times.length - at) * pitch > 45;
  const labels = times.map(
    (_, at) => labelled(at) && svg("text", { x: LEFT + at * pitch, y: HEIGHT - 6 }, when(at, parts)),
  );
  const bars = sites.map(([name, values], index) =>
    values.map((cpus, at) => {
      const title = svg("title", {}, `${name}, ${when(at, { ...DAY, ...CLOCK })}: ${+cpus.toPrecision(3)} CPUs`);
      return cpus > 0 && block(index, LEFT + at * pitch, y(below(index + 1, at)), pitch * 0.85, y(0) - y(cpus), title);
    }),
  );
  const label = `The mean number of CPUs that your jobs had, by site. The peak is ${+peak.toPrecision(3)}.`;
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label },
    svg("defs", {}, HATCHINGS.map(pattern)),
    svg("text", { x: 0, y: 9 }, "CPUs"),
    levels,
    labels,
    bars,
  );
}
