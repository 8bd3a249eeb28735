// Calling the REST API, once or again and again, and saying so when that fails.

import { $, html, note, show } from "./dom.js";

export const API = "/api/v1";
const RETRY = 3000;
const csrf = document.querySelector("meta[name=csrf]").content;

class Failure extends Error {
  /** `status` is 0 if the portal gave no answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** The request itself was at fault, so repeating it is of no use. */
  get refused() {
    return this.status >= 400 && this.status < 500 && this.status !== 429;
  }
}

async function request(method, path, body, extraHeaders) {
  const headers = { "X-CSRF-Token": csrf, ...extraHeaders };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(API + path, { method, headers, body }).catch(() => {
    throw new Failure(0, "The portal cannot be reached. Check your connection.");
  });
  if (response.status === 401) location.assign("/login");
  if (response.status === 204) return null;
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Failure(response.status, answer?.error ?? `The portal answered with status ${response.status}.`);
}

export const query = (fields) =>
  new URLSearchParams(Object.entries(fields).filter(([, value]) => value || value === 0));
export const get = (path, fields = {}) => request("GET", `${path}?${query(fields)}`);
export const post = (path, body, headers) => request("POST", path, body, headers);
export const patch = (path, body) => request("PATCH", path, body);
export const remove = (path) => request("DELETE", path);

/** Gives a request's body an id, which stays the same for as long as the body does, or until `forget`. */
export function repeatable() {
  let last;
  return {
    identified(body) {
      const text = JSON.stringify(body);
      if (last?.text !== text) last = { text, id: crypto.randomUUID() };
      return { ...body, request_id: last.id };
    },
    forget: () => (last = undefined),
  };
}

let busy = false;

/** Do what the user asked for, unless the last thing is still under way, and show what it returns or why it failed. */
export async function attempt(action) {
  if (busy) return;
  busy = true;
  show($("results"), note("plain", "Working…"));
  try {
    show($("results"), await action());
  } catch (error) {
    show($("results"), note("bad", error.message));
    if (!(error instanceof Failure)) throw error;
  } finally {
    busy = false;
  }
}

const troubles = new Map();

function showBanner() {
  const [failure] = troubles.values();
  const title = failure?.status === 503 ? "Your agent is not answering." : "This page is not up to date.";
  show($("banner"), failure && [html("strong", {}, title), ` It is tried every few seconds. (${failure.message})`]);
}

/**
 * Run `refresh` every `interval` milliseconds while the tab is visible, one run at a time. It may return
 * another delay, or Infinity to rest. The function that is returned makes it run at once.
 */
export function poll(refresh, interval) {
  let wake;
  let wanted = false;
  const now = () => {
    wanted = true;
    wake?.();
  };

  async function once() {
    try {
      const delay = await refresh();
      troubles.delete(refresh);
      return delay ?? interval;
    } catch (error) {
      troubles.set(refresh, error);
      if (!(error instanceof Failure)) reportError(error);
      return RETRY;
    } finally {
      showBanner();
    }
  }

  async function loop() {
    for (;;) {
      wanted = false;
      const delay = document.hidden ? Infinity : await once();
      if (wanted) continue;
      let timer;
      await new Promise((resolve) => {
        wake = resolve;
        if (delay < Infinity) timer = setTimeout(resolve, delay);
      });
      clearTimeout(timer);
    }
  }

  document.addEventListener("visibilitychange", now);
  queueMicrotask(loop);
  return now;
}
