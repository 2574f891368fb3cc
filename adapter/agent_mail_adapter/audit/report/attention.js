// The list that the page opens on: what needs a person, over the whole period, then all in view.

const FIRST = 3;
const FAILED = ["degraded", "unavailable", "no receipt"];
const REFUSED = ["refused", "invalid", "not_held", "ownership_conflict"];
const opened = new Map();

const largestFirst = (groups) => [...groups].sort(([, a], [, b]) => b.length - a.length);
const distinct = (texts) => [...new Set(texts)];
const some = (texts) =>
  texts.slice(0, 3).join(", ") + (texts.length > 3 ? ` and ${(texts.length - 3).toLocaleString()} more` : "");

/** One line for each group of like items, so that hundreds of them do not bury the rest. */
function linesBy(items, keyOf, describeMany) {
  return [...groupBy(items, (item) => JSON.stringify(keyOf(item))).values()].map((group) =>
    (group.length > 1 ? { items: group, words: describeMany(group, group.at(-1)) } : lineOf(group[0])));
}

const reservationLines = (reservations) =>
  linesBy(reservations, (each) => [each.lane, each.reason, each.end, each.note], (group, last) => [
    `${last.agent} · ${counted(group.length, "reservation")}`,
    `${last.reason}: ${some(distinct(group.map((each) => each.path)))}${last.note ? `. Note: “${last.note}”` : ""}`,
  ]);

const callLines = (calls) =>
  linesBy(calls, (call) => [call.lane, call.operation, call.outcome, call.receipt.code], (group, last) =>
    [`${describe(last)[0]}, ${counted(group.length, "time")}`, describe(last)[1]]);

/** Each item under each of its keys. */
function groupByEach(items, keysOf) {
  const pairs = items.flatMap((item) => distinct(keysOf(item)).map((key) => [key, item]));
  return [...groupBy(pairs, ([key]) => key)].map(([key, group]) => [key, group.map(([, item]) => item)]);
}

const debtorLines = (messages) =>
  largestFirst(groupByEach(messages, (message) => message.awaited.map(laneOf))).map(([lane, items]) => ({
    items,
    words: [
      `${laneNames.get(lane)} · ${counted(items.length, "message")}`,
      some(items.map((message) => `“${message.subject}” from ${message.sender}`)),
    ],
  }));

/** A conflict counts for the holder's pattern; in a queue there may be no holder. */
const contested = (call) => (rivalsOf(call).length ? rivalsOf(call).map((rival) => rival.path) : call.paths);

const contentionLines = (conflicts) =>
  largestFirst(groupByEach(conflicts, contested)).map(([path, items]) => {
    const holders = distinct(items.flatMap(rivalsOf).filter((rival) => rival.path === path).map((rival) => rival.agent));
    const callers = distinct(items.map((call) => laneNames.get(call.lane)));
    return {
      items,
      words: [`${path} · ${counted(items.length, "conflict")}`,
        `Wanted by ${some(callers)}${holders.length ? `; held by ${some(holders)}` : ""}.`],
    };
  });

const endsIn = (...ends) => (item) => ends.includes(item.end);
// A call of several steps is of the kind `call` when a step's own entry stands for it.
const hasOutcome = (...outcomes) => (item) => item.kind !== "call" && outcomes.includes(item.outcome);
const TOPICS = [
  ["held", "Reservations still held", endsIn("open"), reservationLines],
  ["lost", "Reservations lost or taken", endsIn("lost", "gone", "evicted", "force_released"), reservationLines],
  ["expired", "Reservations left to expire", endsIn("expired"), reservationLines],
  ["unacknowledged", "Acknowledgements missing", (item) => item.awaited?.length, debtorLines],
  ["deadlocked", "Deadlocks", (item) => item.kind === "conflict" && item.receipt.code === "deadlock", callLines],
  ["failed", "Failed calls", hasOutcome(...FAILED), callLines],
  ["refused", "Refused calls", hasOutcome(...REFUSED), callLines],
  ["contended", "Most contended paths", hasOutcome("conflict"), contentionLines],
];

function topic(id, title, count, rows, isOpen = true) {
  const node = html("details", { id }, html("summary", {}, title, html("b", {}, count.toLocaleString())), rows);
  node.open = opened.get(id) ?? isOpen;
  node.addEventListener("toggle", () => opened.set(id, node.open));
  return node;
}

function drawAttention() {
  const all = TOPICS.map(([id, title, belongs, linesOf]) => {
    const items = state.matching.filter(belongs), lines = linesOf(items);
    return { id, title, lines, count: id === "contended" ? lines.length : items.length };
  });
  const found = all.filter(({ count }) => count), isFiltered = state.matching.length < everything.length;
  const tally = all.map(({ id, count }) => button(count ? {} : { disabled: "" }, () => {
    byId(id).open = true;
    byId(id).scrollIntoView();
    byId(id).firstChild.focus();
  }, html("b", {}, count.toLocaleString()), ` ${id}`));
  byId("attention").replaceChildren(
    html("h2", {}, found.length ? "Needs a person" : "Nothing on record needs a person",
      isFiltered && html("span", { class: "muted" }, " under these filters")),
    html("nav", {}, tally),
    ...found.map(({ id, title, lines, count }) => topic(id, title, count, rowsOf(lines, FIRST))),
  );
}

let listed = null;

/** It is left alone while it has the same items, and otherwise keeps its length and the focus. */
function drawInView() {
  const items = state.items.filter(inView), old = byId("in-view");
  if (listed?.length === items.length && items.every((item, index) => item === listed[index])) return;
  const focused = old.contains(document.activeElement) && document.activeElement;
  const index = focused ? items.indexOf(itemOfRow.get(focused)) : -1;
  const count = Math.max(PAGE, old.querySelectorAll(".row").length, index + 1);
  const node = topic("in-view", "Everything in view", items.length, rowsOf(items.map(lineOf), count), old.open);
  const { scrollTop } = byId("list");
  old.replaceWith(node);
  byId("list").scrollTop = scrollTop;
  if (focused) (node.querySelectorAll(".row")[index] ?? node.firstChild).focus({ preventScroll: true });
  listed = items;
}
