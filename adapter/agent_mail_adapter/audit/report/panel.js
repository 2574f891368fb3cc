// Lines that stand for items, and the panel that lies over the list and shows their receipts.

const PAGE = 100;
const ENDINGS = {
  released: (at) => `Released at ${at}.`,
  force_released: (at) => `Taken from its holder by force-release at ${at}.`,
  evicted: (at) => `Taken from its holder by an operator at ${at}.`,
  released_by: (at) => `Released by its holder, no later than ${at}.`,
  lost: (at) => `Lost by ${at}, before its expiry: swept, or released from elsewhere.`,
  gone: (at) => `Gone by ${at}, before its expiry; no receipt says why.`,
  expired: (at) => `No release on record; expired at ${at}.`,
  open: (at) => `No release on record; due to expire at ${at}.`,
};

// A line may be cut short, so what its heading does not already say comes first.
const storyOf = ({ note, reason, end, ended }) => `${note ? `Note: “${note}” · ` : ""}${reason} · ${ENDINGS[end](when(ended))}`;
const clashesOf = (call) => call.receipt.conflicts ?? [];
const wantedIn = (clashes) => some(distinct(clashes.map((clash) => clash.path)));
const holdersIn = (clashes) => some(distinct(clashes.map((clash) => clash.reservation.agent)));
/** Each wanted path beside its own holder. */
const whoHolds = (call) =>
  [...groupBy(clashesOf(call), (clash) => clash.reservation.agent)]
    .map(([agent, clashes]) => `${wantedIn(clashes)}, held by ${agent}`).join("; ");
const holding = ({ path, reservation }) =>
  `${path}: ${reservation.agent} holds ${reservation.path}, for “${reservation.reason}”.`;
const waitersOf = (call) => call.receipt.waiting ?? [];
const waiting = ({ agent, paths, reason }) => `${agent} waits for ${paths.join(", ")}${reason ? `, for “${reason}”` : ""}.`;
const WAITS = { deadlock: "deadlock", queued_behind: "queued behind another" };

/** What is known of a finding besides its agent and file. */
function aftermath({ operation, recovered, receipt: { detail: { other, copy } } }) {
  if (operation !== "overwritten") return `Conflicts with ${other ?? "another branch"}`;
  const remedy = copy ? `saved copy ${copy} has it` : "no copy was saved";
  return `Overwritten${other ? ` by ${other}` : ""}; ${recovered ? `back at ${when(recovered)}` : remedy}`;
}

/** A title and a sentence. */
function describe(item) {
  if (item.kind === "reservation") return [`${item.agent} · ${item.path}`, storyOf(item)];
  if (item.kind === "message") {
    const awaited = item.awaited.length ? `No acknowledgement on record from ${item.awaited.join(", ")}: ` : "";
    return [`${item.sender} → ${item.to.join(", ") || "recipients not seen"}`, awaited + item.subject];
  }
  const who = item.agent ? `${laneNames.get(item.lane)} · ` : "";
  if (item.kind === "finding") return [who + item.paths[0], aftermath(item)];
  return [`${who}${item.operation}: ${WAITS[item.receipt.code] ?? item.outcome}`,
    item.kind === "conflict" && clashesOf(item).length ? `Wanted ${whoHolds(item)}.` : inZone(item.summary)];
}

function button(attributes, action, ...children) {
  const node = html("button", attributes, ...children);
  node.addEventListener("click", action);
  return node;
}

const itemOfRow = new WeakMap();
const isToday = (at) => new Date(at * 1000).toDateString() === new Date(data.now * 1000).toDateString();
const lineOf = (item) => ({ items: [item] });
const iconOf = (item) =>
  (ODD_ENDS.includes(item.end) ? endIcon(item.end) : icon(item.awaited?.length ? "awaited" : item.kind));

/** Lets a narrow screen break a path after a slash, and not in mid-word. */
const breakable = (text) => text.split(/(?<=\/)/).flatMap((part, index) => [index && html("wbr", {}), part]);

function rowOf({ items, words }) {
  const last = items.at(-1), [title, text] = words ?? describe(last);
  const row = button({ class: "row", title: plain(`${title}\n${text}`) }, () => reveal(items, row, title), iconOf(last),
    html("span", {}, html("b", {}, breakable(title)), html("span", { class: "muted" }, breakable(text))),
    html("time", {}, (isToday(momentOf(last)) ? clock : when)(momentOf(last))));
  itemOfRow.set(row, last);
  return row;
}

function rowsOf(lines, count = PAGE) {
  const rows = lines.slice(0, count).map(rowOf), rest = lines.slice(count);
  const more = button({ class: "more" }, () => {
    const next = rowsOf(rest);
    more.replaceWith(...next);
    next[0].focus({ preventScroll: true });
  }, `Show more (${rest.length.toLocaleString()} left)`);
  return rest.length ? [...rows, more] : rows;
}

const facts = (pairs) =>
  html("dl", {}, pairs.filter(([, value]) => value)
    .flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
const section = (title, items) => (items.length ? [html("h3", {}, title), ...rowsOf(items.map(lineOf))] : []);

function inPageZone(name, value) {
  if (ZONE === "UTC") return value;
  if (["observed", "not_observed"].includes(name)) return value.map(inZone);
  if (typeof value !== "string") return value;
  if (name === "summary") return inZone(value);
  return /(^|_)at$|^(since|until)$/.test(name) ? withOffset(value) : value;
}

function receiptOf(seq) {
  const call = calls.get(seq);
  if (!call) return seq ? [html("h3", {}, `Journal entry ${seq} is outside this report's filters.`)] : [];
  return [
    html("h3", {}, `${call.receipt.outcome ? "Receipt" : call.kind === "finding" ? "Finding" : "Intent"} · journal entry ${seq}`),
    html("pre", {}, JSON.stringify(call.receipt, inPageZone, 2)),
  ];
}

function callsOf(entries) {
  const known = [...new Set(entries)].map((seq) => calls.get(seq)).filter(Boolean);
  return [...section("Calls", known), ...receiptOf(known[0]?.seq ?? entries[0])];
}

function reservationDetails(reservation) {
  return [
    facts([
      ["Reservation", `${reservation.id}, ${reservation.exclusive ? "exclusive" : "shared"}`],
      ["Project", !data.about.project && reservation.project],
      ["Reason", reservation.reason],
      ["Note", reservation.note],
      [reservation.made_here ? "Reserved" : "First seen", when(reservation.start)],
      ["Last seen", reservation.seen < reservation.ended && when(reservation.seen)],
      ["Race", reservation.beaten && "Beaten by an earlier reservation, and of no effect while that one lived."],
    ]),
    ...callsOf([...reservation.entries, reservation.ended_in].filter(Boolean)),
  ];
}

function messageDetails(message) {
  return [
    facts([
      ["Message", `${message.id}, ${message.importance}`],
      ["Project", !data.about.project && message.project],
      ["Thread", message.thread],
      ["Sent", when(message.at) + (message.sent_here ? "" : ", by the server's clock")],
      ...message.acks.map((ack) => [ack.recipient, `Acknowledged ${ack.exact ? "at" : "by"} ${when(ack.at)}`]),
      ...message.awaited.map((name) => [name, "No acknowledgement on record"]),
    ]),
    ...callsOf(message.entries),
  ];
}

function callDetails(call) {
  const clashes = clashesOf(call), rest = clashes.length - PAGE;
  return [
    facts([
      ["At", when(call.at)],
      ["Note", call.note],
      ["Came back", call.recovered && when(call.recovered)],
      ...clashes.slice(0, PAGE).map((clash) => ["Wanted", holding(clash)]),
      ["Wanted", rest > 0 && `${rest.toLocaleString()} more`],
      ...waitersOf(call).slice(0, PAGE).map((waiter) => ["Waiting", waiting(waiter)]),
    ]),
    ...section(call.kind === "conflict" ? "Reservations involved" : "About", call.subjects),
    ...receiptOf(call.seq),
  ];
}

function details(item) {
  const [title, text] = describe(item), head = html("h2", {}, icon(item.kind), title);
  if (item.kind === "message") return [head, html("p", {}, text), ...messageDetails(item)];
  if (item.kind === "reservation") {
    return [head, html("p", {}, ENDINGS[item.end](when(item.ended))), ...reservationDetails(item)];
  }
  return [head, html("p", {}, inZone(item.summary)), ...callDetails(item)];
}

// What is open, the topmost last. Those below keep their elements, so going back finds them as they were.
const sheets = [];
// Each has an entry in the browser's history, so that Back closes it. Closing it otherwise leaves a spare entry.
let depth = history.state?.depth ?? 0;

function sheetOf(items, title) {
  const leave = button({ class: "close" }, back, sheets.length ? "Back" : "Close");
  if (items.length === 1) return html("div", { class: "sheet" }, leave, details(items[0]));
  return html("div", { class: "sheet" }, leave,
    button({ class: "close" }, () => show(...extent(items)), "Zoom to these"),
    html("h2", {}, title ?? counted(items.length, "item")), rowsOf(items.map(lineOf)));
}

function showTopSheet() {
  const top = sheets.at(-1);
  for (const sheet of sheets) sheet.node.inert = sheet !== top;
  byId("panel").hidden = !top;
  state.selected = top ? new Set(top.items) : null;
  redraw();
}

/** `opener` is the line that was chosen, which gets the focus back. */
function openSheet(items, opener, title) {
  if (!byId("panel").contains(opener)) closeSheets();
  const node = sheetOf(items, title);
  sheets.push({ items, opener, node });
  if (depth < sheets.length) history.pushState({ depth: ++depth }, "");
  byId("panel").append(node);
  showTopSheet();
  node.firstChild.focus({ preventScroll: true });
}

function closeSheets() {
  for (const { node } of sheets.splice(0)) node.remove();
  showTopSheet();
}

function back() {
  const top = sheets.pop();
  top?.node.remove();
  showTopSheet();
  top?.opener.focus({ preventScroll: true });
  if (!sheets.length) drawInView();
}

function followHistory({ state: entry }) {
  const before = depth;
  depth = entry?.depth ?? 0;
  if (!entry || depth === before) return;
  keepFilters();
  if (depth < before && depth >= sheets.length) history.go(sheets.length - depth - 1);
  while (sheets.length > depth) back();
}
