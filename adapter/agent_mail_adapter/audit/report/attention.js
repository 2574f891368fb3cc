// The list that the page opens on: what needs a person, over the whole period, then all in view.

const SCREENFUL = 29, FEWEST = 2;
const FAILED = ["degraded", "unavailable", "no receipt"];
const REFUSED = ["refused", "invalid", "not_held", "ownership_conflict"];
const opened = new Map();

const largestFirst = (groups) => [...groups].sort(([, a], [, b]) => b.length - a.length);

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

const findingLines = (findings) =>
  linesBy(findings, ({ lane, receipt: { detail } }) => [lane, detail.other], (group, last) => {
    const paths = distinct(group.flatMap((each) => each.paths)), { other } = last.receipt.detail;
    const how = last.operation === "overwritten" ? `Overwritten${other ? ` by ${other}` : ""}` : aftermath(last);
    return [`${laneNames.get(last.lane)} · ${counted(paths.length, "file")}`, `${how}: ${some(paths)}`];
  });

/** Each item under each of its keys. */
function groupByEach(items, keysOf) {
  const pairs = items.flatMap((item) => distinct(keysOf(item)).map((key) => [key, item]));
  return [...groupBy(pairs, ([key]) => key)].map(([key, group]) => [key, group.map(([, item]) => item)]);
}

const debtorsOf = (item) => (item.awaited ?? []).filter(isChosen).map(laneOf);
const debtorLines = (messages) =>
  largestFirst(groupByEach(messages, debtorsOf)).map(([lane, items]) => ({
    items,
    words: [
      `${laneNames.get(lane)} · ${counted(items.length, "message")}`,
      some(items.map((message) => `“${message.subject}” from ${message.sender}`)),
    ],
  }));

const ownClashes = (call) => clashesOf(call).filter((clash) => isChosen(call.lane) || isChosen(clash.reservation.agent));
/** A conflict counts for the holder's pattern; in a queue there may be no holder. */
const contested = (call) => (clashesOf(call).length ? ownClashes(call).map((clash) => clash.reservation.path) : call.paths);

const contentionLines = (conflicts) =>
  largestFirst(groupByEach(conflicts, contested)).map(([path, items]) => {
    const clashes = items.flatMap(ownClashes).filter((clash) => clash.reservation.path === path);
    const callers = some(distinct(items.map((call) => laneNames.get(call.lane))));
    return {
      items,
      words: [`${path} · ${counted(items.length, "conflict")}`,
        clashes.length ? `${callers} wanted ${wantedIn(clashes)}; held by ${holdersIn(clashes)}.` : `Wanted by ${callers}.`],
    };
  });

const endsIn = (...ends) => (item) => ends.includes(item.end);
// A call of several steps is of the kind `call` when a step's own entry stands for it.
const hasOutcome = (...outcomes) => (item) => item.kind !== "call" && outcomes.includes(item.outcome);
const isFinding = (what) => (item) => item.kind === "finding" && item.operation === what && !item.recovered;
const itemCount = (lines) => lines.reduce((sum, line) => sum + line.items.length, 0);
// The gravest comes first.
const TOPICS = [
  ["overwritten", "Overwritten work", isFinding("overwritten"), findingLines],
  ["deadlocked", "Deadlocks", (item) => item.kind === "conflict" && item.receipt.code === "deadlock", callLines],
  ["failed", "Failed calls", hasOutcome(...FAILED), callLines],
  ["merge-conflicts", "Merge conflicts found", isFinding("merge-conflict"), findingLines],
  ["lost", "Reservations lost or taken", endsIn("lost", "gone", "evicted", "force_released"), reservationLines],
  ["unacknowledged", "Acknowledgements missing", (item) => debtorsOf(item).length, debtorLines],
  ["expired", "Reservations left to expire", endsIn("expired"), reservationLines],
  ["held", "Reservations still held", endsIn("open"), reservationLines],
  ["refused", "Refused calls", hasOutcome(...REFUSED), callLines],
  ["contended", "Most contended paths", hasOutcome("conflict"), contentionLines, (lines) => lines.length],
];

function topic(id, title, count, rows, isOpen = true) {
  const node = html("details", { id }, html("summary", {}, title, html("b", {}, count.toLocaleString())), rows);
  node.open = opened.get(id) ?? isOpen;
  node.addEventListener("toggle", () => opened.set(id, node.open));
  return node;
}

/** How many lines each topic may have, so that all topics fit one screen. */
function linesEach(topics) {
  const needed = (most) => topics.reduce((sum, { lines }) => sum + 1 + Math.min(lines.length, most), 0);
  let most = SCREENFUL;
  while (most > FEWEST && needed(most) > SCREENFUL) most--;
  return most;
}

function drawAttention() {
  if (state.unanswered) {
    return byId("attention").replaceChildren(html("h2", {}, "Unknown for this path"), html("p", {}, whyEmpty()));
  }
  const own = state.matching.filter(isOwn).sort(byMoment);
  const found = TOPICS.map(([id, title, belongs, linesOf, countOf = itemCount]) =>
    ({ id, title, countOf, lines: linesOf(own.filter(belongs)) })).filter(({ lines }) => lines.length);
  const { filters, older, unreadable } = data.about, most = linesEach(found);
  const isFiltered = FILTERS.some((id) => byId(id).value.trim()) || Object.keys(filters).length;
  const scope = isFiltered ? " under these filters" : (older || unreadable) && " among the calls shown";
  byId("attention").replaceChildren(
    html("h2", {}, found.length ? "Needs a person" : "Nothing on record needs a person",
      scope && html("span", { class: "muted" }, scope)),
    ...found.map(({ id, title, lines, countOf }) =>
      topic(id, title, countOf(lines), rowsOf(lines, lines.length > most ? most - 1 : most))),
  );
}

let listed = null;

/** It is left alone while it has the same items, and otherwise keeps its length and the focus. */
function drawInView() {
  const items = state.items.filter(inView).sort(byMoment), old = byId("in-view");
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
