// A textarea with line numbers, and with problems marked at their lines.

import { $, html, show } from "./dom.js";

const area = $("description");
const lines = () => area.value.split("\n");

export function numberLines() {
  show(
    $("numbers"),
    lines()
      .map((_, index) => index + 1)
      .join("\n"),
  );
}

/** A line shows one remark, and an error goes before a warning. */
export function markLines({ errors, warnings }) {
  const text = lines();
  const mark =
    (tone, sign) =>
    ({ line, message }) => {
      const style = { "--at": line, "--length": text[line - 1]?.length ?? 0 };
      return [line, line > 0 && html("div", { class: `mark ${tone}`, style }, sign, html("span", {}, message))];
    };
  show($("marks"), [...new Map([...warnings.map(mark("warning", "!")), ...errors.map(mark("bad", "✕"))]).values()]);
}

export function goTo(line, column) {
  const offset = lines()
    .slice(0, line - 1)
    .reduce((sum, text) => sum + text.length + 1, column - 1);
  area.setSelectionRange(offset, offset);
  area.focus();
  area.scrollTop = (line - 3) * parseFloat(getComputedStyle(area).lineHeight);
}

area.addEventListener("input", numberLines);
area.addEventListener("scroll", () => {
  $("margin").style.setProperty("--top", area.scrollTop);
  $("margin").style.setProperty("--left", area.scrollLeft);
});
