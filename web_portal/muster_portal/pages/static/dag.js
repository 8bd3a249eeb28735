// A DAG drawn from left to right, with the state of each node.

import { svg } from "./dom.js";
import { layOut } from "./layers.js";
import { jobAddress, SIGNS } from "./states.js";

const GAP = 56;
const MARGIN = 12;
const LETTER = 7.3;
const LONGEST_NAME = 24;

const shortened = (name) =>
  name.length > LONGEST_NAME ? `${name.slice(0, 10)}…${name.slice(11 - LONGEST_NAME)}` : name;

/** Give each vertex its box, and return the size of the whole. A junction is a point. */
function measure(layers, height) {
  const pitch = height * 1.3;
  const rows = Math.max(...layers.map((layer) => layer.length));
  // A tall drawing is read from its top, so the short layers must not sink out of sight.
  const middle = (layer) => Math.max(layer.length, Math.min(rows, 12)) / 2;
  // A line that skips layers runs between two rows, so then the rows of all layers must be level.
  const skips = layers.flat().some((from) => from.children.some((to) => to.layer > from.layer + 1));
  const level = (row) => (skips ? Math.floor(row) + 0.5 : row);
  let x = MARGIN;
  for (const layer of layers) {
    const letters = Math.max(...layer.map(({ node }) => (node ? Math.max(10, shortened(node.key).length) + 6 : 0)));
    for (const vertex of layer) {
      Object.assign(vertex, { x, y: MARGIN + level(vertex.row + middle(layer)) * pitch, width: letters * LETTER });
    }
    x += letters * LETTER + GAP;
  }
  return { width: x - GAP + MARGIN, height: rows * pitch + 2 * MARGIN };
}

/** The line from a parent to a child. One that skips layers passes under the nodes between. */
function line(from, to, height) {
  const [start, bend] = [from.x + from.width, GAP / 2];
  if (to.layer === from.layer + 1)
    return `M${start} ${from.y}C${start + bend} ${from.y} ${to.x - bend} ${to.y} ${to.x} ${to.y}`;
  const lane = from.y + height * 0.65;
  const out = `C${start + bend} ${from.y} ${start + bend} ${lane} ${start + GAP} ${lane}`;
  return `M${start} ${from.y}${out}H${to.x - GAP}C${to.x - bend} ${lane} ${to.x - bend} ${to.y} ${to.x} ${to.y}`;
}

function box({ node, x, y, width, parents }, height, roomy) {
  if (!node) return svg("path", { class: "edges", d: `M${x} ${y}h${width}m-3 0a3 3 0 1 0 0-.1` });
  const before = parents.flatMap((parent) => (parent.node ? parent : parent.parents)).map((parent) => parent.node.key);
  const after = before.length > 5 ? `${before.length} nodes` : before.join(", ");
  return svg(
    "a",
    { href: node.id && jobAddress(node.id), class: `node ${node.state}`, "data-key": node.key },
    svg("title", {}, `${node.key}: ${node.state}${after && `, after ${after}`}`),
    svg("rect", { x, y: y - height / 2, width, height, rx: 4 }),
    svg("text", { x: x + 10, y: y + 4, class: "sign" }, SIGNS[node.state]),
    svg("text", { x: x + 28, y: roomy ? y - 3 : y + 4 }, shortened(node.key)),
    roomy && svg("text", { x: x + 28, y: y + 12, class: "sign" }, node.state),
  );
}

export function drawDag(graph) {
  const layers = layOut(graph);
  const roomy = layers.every((layer) => layer.length <= 8);
  const height = roomy ? 42 : 22;
  const size = measure(layers, height);
  const all = layers.flat();
  const lines = all.flatMap((from) => from.children.map((to) => line(from, to, height)));
  return svg(
    "svg",
    size,
    svg("path", { class: "edges", d: lines.join("") }),
    all.map((each) => box(each, height, roomy)),
  );
}
