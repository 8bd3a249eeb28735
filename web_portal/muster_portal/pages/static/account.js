// The user's API tokens.

import { attempt, get, poll, post, remove, repeatable } from "./api.js";
import { $, confirmed, empty, html, note, onClick, show, table } from "./dom.js";
import { moment } from "./format.js";

const { identified, forget } = repeatable();

const revokeButton = ({ id, name }) =>
  html("button", { class: "danger", value: id, "aria-label": `Revoke ${name}` }, "Revoke");

const COLUMNS = [
  { title: "For", class: "name", cell: ({ name }) => name },
  { title: "Made", cell: ({ created_at }) => moment(created_at) },
  { title: "Action", class: "figure", cell: revokeButton },
];

const refresh = poll(async () => {
  const tokens = await get("/tokens");
  show($("tokens"), tokens.length ? table(COLUMNS, tokens) : empty("You have no tokens.", "These pages need none."));
}, Infinity);

$("create").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(async () => {
    const { token } = await post("/tokens", identified({ name: event.target.elements.purpose.value }));
    forget();
    event.target.reset();
    refresh();
    return note("good", "Copy it now: it will not be shown again.", html("code", { class: "secret" }, token));
  });
});

onClick($("tokens"), async ({ value: id }) => {
  if (!(await confirmed("Revoke this token?", "Scripts that use it will be refused.", "Revoke token"))) return;
  attempt(async () => {
    await remove(`/tokens/${encodeURIComponent(id)}`);
    refresh();
    return note("good", "✓ The token is revoked.");
  });
});
