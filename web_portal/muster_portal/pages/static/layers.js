// Laying a DAG out in layers, after Sugiyama: no drawing here, only places.

const SWEEPS = 4;

/**
 * The graph's vertices, each with its `parents` and `children`. An edge joins every one of its parents to every one
 * of its children; where both are many they meet in a junction (a vertex with no `node`), which keeps the lines few.
 */
function vertices({ nodes, edges }) {
  const vertex = (node) => ({ node, parents: [], children: [], layer: 0 });
  const all = nodes.map(vertex);
  const join = (parents, children) => {
    for (const parent of parents) parent.children.push(...children);
    for (const child of children) child.parents.push(...parents);
  };
  for (const edge of edges) {
    const [parents, children] = [edge.parents, edge.children].map((places) => places.map((place) => all[place]));
    if (parents.length > 1 && children.length > 1) {
      const junction = vertex(null);
      all.push(junction);
      join(parents, [junction]);
      join([junction], children);
    } else join(parents, children);
  }
  return all;
}

/** Each vertex goes one layer after its last parent. */
function layered(all) {
  const waiting = new Map(all.map((vertex) => [vertex, vertex.parents.length]));
  const ready = all.filter((vertex) => !vertex.parents.length);
  const layers = [];
  for (const vertex of ready) {
    (layers[vertex.layer] ??= []).push(vertex);
    for (const child of vertex.children) {
      child.layer = Math.max(child.layer, vertex.layer + 1);
      waiting.set(child, waiting.get(child) - 1);
      if (!waiting.get(child)) ready.push(child);
    }
  }
  return layers;
}

const place = (layer) => layer.forEach((vertex, index) => (vertex.row = index - (layer.length - 1) / 2));

/** Fewer lines cross if each vertex lies near the middle of its neighbours. */
function untangle(layers, side) {
  for (const layer of layers) {
    for (const vertex of layer) {
      const near = vertex[side];
      vertex.pull = near.length ? near.reduce((sum, { row }) => sum + row, 0) / near.length : vertex.row;
    }
    place(layer.sort((a, b) => a.pull - b.pull));
  }
}

/** The layers of `{node, parents, children, layer, row}`, with rows counted from the middle. */
export function layOut(graph) {
  const layers = layered(vertices(graph));
  layers.forEach(place);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    untangle([...layers].reverse(), "children");
    untangle(layers, "parents");
  }
  return layers;
}
