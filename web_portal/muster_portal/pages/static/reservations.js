// The calendar of reservations: a week of days, the list behind it, and making and cancelling one.

import { attempt, get, poll, post, remove, repeatable } from "./api.js";
import { $, aside, confirmed, empty, html, note, onClick, show, table } from "./dom.js";
import { date, DAY, duration, moment } from "./format.js";

const QUARTERS = 96;
/** The first day shown, counted from today. */
let first = 0;
let listed = [];
const { identified, forget } = repeatable();

function midnight(daysAhead) {
  const today = new Date();
  return new Date(today.getFullYear(), today.getMonth(), today.getDate() + daysAhead);
}

const amounts = ({ resources }) =>
  Object.entries(resources)
    .map(([name, count]) => `${name} × ${count}`)
    .join(", ");
const isCurrent = ({ state }) => state === "pending" || state === "active";

function day(ahead) {
  const [from, to] = [midnight(ahead), midnight(ahead + 1)];
  // By the clock, so that a day on which the clocks change still agrees with the scale.
  const quarter = (time) => (time <= from ? 0 : time >= to ? QUARTERS : time.getHours() * 4 + time.getMinutes() / 15);
  const bar = (reservation) => {
    const start = Math.floor(quarter(date(reservation.start)));
    const end = Math.max(start + 1, Math.ceil(quarter(date(reservation.end))));
    const words = [reservation.name, amounts(reservation)].filter(Boolean).join(": ");
    const style = { "--from": start + 1, "--to": end + 1 };
    return html("div", { class: `reservation ${reservation.state}`, title: words, style }, words);
  };
  const within = listed.filter(
    ({ start, end, state }) => state !== "cancelled" && date(start) < to && date(end) > from,
  );
  return html(
    "div",
    { class: "day", "aria-current": ahead === 0 && "date" },
    from.toLocaleDateString(undefined, { weekday: "short", ...DAY }),
    html("div", { class: "track" }, within.map(bar)),
  );
}

const cancelButton = ({ id }) => html("button", { class: "danger", value: id, "aria-label": `Cancel ${id}` }, "Cancel");

const title = (reservation) => [
  html("code", {}, reservation.id),
  ` ${reservation.name}`,
  aside([amounts(reservation), reservation.member].filter(Boolean).join(", for ")),
];

const COLUMNS = [
  { title: "Reservation", class: "name", cell: title },
  {
    title: "From",
    cell: ({ start, end }) => [moment(start), aside(`for ${duration((date(end) - date(start)) / 1000)}`)],
  },
  { title: "State", class: "extra", cell: ({ state }) => state },
  { title: "Action", class: "figure", cell: cancelButton },
];

function showWeek() {
  const hours = ["00:00", "06:00", "12:00", "18:00"].map((hour) => html("span", {}, hour));
  const scale = html(
    "div",
    { class: "day", "aria-hidden": "true" },
    html("span"),
    html("div", { class: "hours" }, hours),
  );
  const dates = new Intl.DateTimeFormat(undefined, { ...DAY, year: "numeric" });
  show($("week"), dates.formatRange(midnight(first), midnight(first + 6)));
  show(
    $("calendar"),
    scale,
    Array.from({ length: 7 }, (_, index) => day(first + index)),
  );
}

const refresh = poll(async () => {
  const { reservations, unanswered = [] } = await get("/reservations");
  listed = reservations;
  const coming = listed.filter(isCurrent);
  showWeek();
  show(
    $("reservations"),
    coming.length
      ? table(COLUMNS, coming)
      : empty("Nothing is reserved.", "Reserve CPUs to be sure of them at a set time."),
    unanswered.length > 0 && note("warning", `There may be more: no answer from ${unanswered.join(", ")}.`),
  );
}, 15000);

for (const [id, move] of Object.entries({ earlier: () => first - 7, today: () => 0, later: () => first + 7 })) {
  $(id).addEventListener("click", () => {
    first = move();
    showWeek();
  });
}

$("reserve").addEventListener("submit", (event) => {
  event.preventDefault();
  const { site, cpus, start, hours, purpose } = Object.fromEntries(new FormData(event.target));
  attempt(async () => {
    const asked = {
      resources: { [site]: Number(cpus) },
      start: start ? new Date(start).toISOString() : null,
      duration: hours * 3600,
      name: purpose,
    };
    let made = await post("/reservations", identified(asked));
    if (!isCurrent(made)) {
      // What these values made before is over, so they ask for another.
      forget();
      made = await post("/reservations", identified(asked));
    }
    const { id, warning } = made;
    refresh();
    const use = html("code", {}, `Reservation = "${id}";`);
    return [
      note("good", "✓ Reserved. To run a job in it, add ", use),
      warning && note("warning", "Warning: ", warning),
    ];
  });
});

onClick($("reservations"), async ({ value: id }) => {
  if (!(await confirmed(`Cancel reservation ${id}?`, "Jobs that run in it will be ended.", "Cancel reservation")))
    return;
  attempt(async () => {
    await remove(`/reservations/${encodeURIComponent(id)}`);
    refresh();
    return note("good", `✓ Reservation ${id} is cancelled.`);
  });
});
