// The side panel: what needs attention, or the selection with its receipt.

const PAGE = 100;
const ODD_ENDS = ["lost", "gone", "expired", "force_released"];
const ENDINGS = {
  released: (at) => `Released at ${at}.`,
  force_released: (at) => `Force-released at ${at}.`,
  released_by: (at) => `Released by its holder, no later than ${at}.`,
  lost: (at) => `Lost by ${at}, before its expiry: swept, or released from elsewhere.`,
  gone: (at) => `Gone by ${at}, before its expiry; no receipt says why.`,
  expired: (at) => `Ran to its expiry at ${at}, as far as known: no release is on record.`,
  open: (at) => `No end is on record; it was due to expire at ${at}.`,
};

function describe(item) {
  if (item.kind === "reservation") return [`${item.agent} · ${item.path}`, ENDINGS[item.end](when(item.ended))];
  if (item.kind !== "message") {
    return [`${laneNames.get(item.lane)} · ${item.operation}: ${item.outcome}`, item.summary];
  }
  const awaited = item.awaited.length ? ` (no acknowledgement on record from ${item.awaited.join(", ")})` : "";
  return [`${item.sender} → ${item.to.join(", ") || "recipients not seen"}`, item.subject + awaited];
}

function button(attributes, action, ...children) {
  const node = html("button", attributes, ...children);
  node.addEventListener("click", action);
  return node;
}

function listOf(items, start = 0) {
  const rows = items.slice(start, start + PAGE).map((item) => {
    const [title, text] = describe(item);
    return button({ class: "row" }, () => reveal(item),
      ODD_ENDS.includes(item.end) ? endIcon(item.end) : icon(item.awaited?.length ? "awaited" : item.kind),
      html("span", {}, `${clock(item.at)} `, html("b", {}, title), html("span", { class: "muted" }, text)));
  });
  const rest = items.length - start - PAGE;
  const more = button({ class: "row" }, () => more.replaceWith(...listOf(items, start + PAGE)),
    `Show more (${rest.toLocaleString()} left)`);
  return rest > 0 ? [...rows, more] : rows;
}

const facts = (pairs) =>
  html("dl", {}, pairs.filter(([, value]) => value)
    .flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
const section = (title, items) => (items.length ? [html("h3", {}, title), ...listOf(items)] : []);

function receiptOf(seq) {
  const call = calls.get(seq);
  if (!call) return seq ? [html("h3", {}, `Journal entry ${seq} is outside this report's filters.`)] : [];
  return [
    html("h3", {}, `${call.receipt.outcome ? "Receipt" : "Intent"} · journal entry ${seq}`),
    html("pre", {}, JSON.stringify(call.receipt, null, 2)),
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

function details(item) {
  const [title, text] = describe(item);
  const head = [html("h2", {}, icon(item.kind), title), html("p", {}, text)];
  if (item.kind === "reservation") return [...head, ...reservationDetails(item)];
  if (item.kind === "message") return [...head, ...messageDetails(item)];
  const about = section(item.kind === "conflict" ? "Reservations involved" : "About", item.subjects);
  return [...head, facts([["At", when(item.at)]]), ...about, ...receiptOf(item.seq)];
}

const needsAttention = (item) =>
  ["conflict", "degraded", "admin"].includes(item.kind) ||
  ODD_ENDS.includes(item.end) ||
  item.awaited?.length > 0;

function overview() {
  const items = state.items.filter(inView);
  return [
    html("h2", {}, "In view"),
    html("p", { class: "muted" }, items.length ? "Click a bar, a mark or a line below for its receipt." : "Nothing."),
    ...section("Worth a look", items.filter(needsAttention)),
    ...section("The rest", items.filter((item) => !needsAttention(item))),
  ];
}

function drawPanel() {
  const { selected } = state, panel = byId("panel");
  const close = button({ class: "close" }, () => select(null), "Close");
  if (!selected) panel.replaceChildren(...overview());
  else if (selected.length === 1) panel.replaceChildren(close, ...details(selected[0]));
  else {
    const zoom = button({ class: "close" }, () => show(...extent(selected)), "Zoom to these");
    panel.replaceChildren(close, zoom, html("h2", {}, counted(selected.length, "item")), ...section("Drawn together", selected));
  }
  panel.scrollTop = 0;
}
