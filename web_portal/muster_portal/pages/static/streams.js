// A job's standard output and error, shown as they grow.

import { get, poll } from "./api.js";
import { $ } from "./dom.js";

/** In characters. A browser slows down with much more. */
const MOST_KEPT = 100_000;
const TAIL = { offset: -MOST_KEPT, run: null };

function append(pane, text) {
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8;
  pane.append(text);
  while (pane.textContent.length > MOST_KEPT && pane.childNodes.length > 1) {
    pane.firstChild.remove();
    pane.toggleAttribute("data-cut", true);
  }
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}

/** Follow one stream, from as near its top as is kept. Returns the function that makes it look again. */
export function follow(path, stream) {
  const pane = $(stream);
  let place = TAIL;
  return poll(async () => {
    const { text, offset, run, state, complete } = await get(`${path}/logs`, { stream, ...place });
    if (text.length > MOST_KEPT && place !== TAIL) {
      // Far behind: what lies between would only be drawn to be dropped.
      place = TAIL;
      return 0;
    }
    if (run !== place.run) {
      pane.replaceChildren();
      pane.toggleAttribute("data-cut", place === TAIL && offset > MOST_KEPT);
    }
    place = { offset, run };
    pane.closest("section").hidden = !text && !pane.hasChildNodes() && stream === "stderr";
    if (text) append(pane, text);
    if (complete) return Infinity;
    return text ? 250 : state === "running" ? 1000 : 5000;
  });
}
