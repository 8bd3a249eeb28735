// Numbers and times as people say them. Times are shown in the reader's zone.

import { html } from "./dom.js";

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const date = (time) => new Date(time);

export const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
export const DAY = { day: "numeric", month: "short" };

export function moment(time, parts = { ...DAY, ...CLOCK }) {
  const when = date(time);
  const attributes = { datetime: when.toISOString(), title: when.toLocaleString() };
  return html("time", attributes, when.toLocaleString(undefined, parts));
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const amounts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  const words = amounts.map((amount, index) => amount && `${amount} ${["d", "h", "min", "s"][index]}`);
  const first = words.findIndex(Boolean);
  return first < 0
    ? "0 s"
    : words
        .slice(first, first + 2)
        .filter(Boolean)
        .join(" ");
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return power ? `${number(bytes / 1000 ** power)} ${"kMGT"[power - 1]}B` : counted(bytes, "byte");
}
