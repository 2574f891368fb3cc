"use strict";
// The data as items to draw, and which of them pass the filters.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const NOBODY = "";
const KINDS = {
  reservation: "Reservations",
  message: "Messages",
  finding: "Work at risk",
  conflict: "Conflicts",
  degraded: "Failed",
  admin: "Admin",
  refused: "Refused",
  call: "Other",
};
const state = { from: 0, to: 1, selected: null, hidden: new Set(), items: [], matching: [] };

/** Control and direction characters are spelled out, so that no text can disguise other text. */
function plain(text) {
  return String(text).replace(
    /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (character) => "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0"),
  );
}

/** Gives a node its attributes and children. A string is only ever added as text. */
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) {
    if (child) node.append(child instanceof Node ? child : plain(child));
  }
  return node;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("chart").namespaceURI, tag), attributes, children);

function timeFormat(options) {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (seconds) => format.format(seconds * 1000);
}
const MINUTES = { hour: "2-digit", minute: "2-digit" };
const clock = timeFormat({ ...MINUTES, second: "2-digit" });
const day = timeFormat({ month: "short", day: "numeric" });
const when = (seconds) => `${day(seconds)} ${clock(seconds)}`;
const ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;
/** The adapter's sentences give times in UTC. */
const inZone = (sentence) =>
  sentence.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC/g, (said, date, time) => {
    const at = Date.parse(`${date}T${time}Z`);
    return Number.isNaN(at) ? said : when(at / 1000);
  });

/** The same instant, with the page's offset. */
function withOffset(stamp) {
  const [, whole, fraction] = /^(.{19})(\.\d+)?(?:Z|\+00:00)$/.exec(stamp) ?? [];
  const at = new Date(`${whole}Z`), ahead = -at.getTimezoneOffset();
  if (!ahead) return stamp;
  const shifted = (from, minutes) => new Date(+from + minutes * 60000).toISOString();
  const offset = (ahead < 0 ? "-" : "+") + shifted(0, Math.abs(ahead)).slice(11, 16);
  return shifted(at, ahead).slice(0, 19) + (fraction ?? "") + offset;
}
const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

const distinct = (texts) => [...new Set(texts)];
/** The first three, and how many more there are. */
const some = (texts) =>
  texts.slice(0, 3).join(", ") + (texts.length > 3 ? ` and ${(texts.length - 3).toLocaleString()} more` : "");

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

const laneNames = new Map();
/** One name is one agent, whatever its letter case. */
function laneOf(agent) {
  const lane = (agent ?? NOBODY).toLowerCase();
  if (!laneNames.has(lane)) laneNames.set(lane, agent || "No agent");
  return lane;
}

const byName = (a, b) => !a - !b || a.localeCompare(b, undefined, { numeric: true });

const calls = new Map(data.calls.map((call) => [call.seq, call]));

for (const reservation of data.reservations) {
  Object.assign(reservation, { kind: "reservation", at: reservation.start, lane: laneOf(reservation.agent) });
}
for (const message of data.messages) {
  Object.assign(message, { kind: "message", lane: laneOf(message.sender) });
  const acknowledged = message.acks.map((ack) => laneOf(ack.recipient));
  message.to.forEach(laneOf);
  message.awaited = message.to.filter(
    (name) => message.ack_required && !acknowledged.includes(laneOf(name)),
  );
}
for (const call of data.calls) {
  Object.assign(call, { lane: laneOf(call.agent), subjects: [] });
}
for (const subject of [...data.reservations, ...data.messages]) {
  for (const seq of subject.entries) calls.get(seq)?.subjects.push(subject);
}
// A send or an acknowledgement is drawn as its message, and not a second time as a call.
const isDrawnAsMessage = (call) =>
  call.kind === "call" &&
  ["send", "reply", "post", "ack"].includes(call.operation) &&
  call.subjects.some((subject) => subject.kind === "message");
const everything = [...data.reservations, ...data.messages, ...data.calls]
  .filter((item) => !isDrawnAsMessage(item))
  .sort((a, b) => a.at - b.at);

const chosenAgent = () => byId("agent").value || data.about.filters.agent?.toLowerCase();
const isChosen = (name) => !chosenAgent() || chosenAgent() === name?.toLowerCase();
/** An agent's filter also keeps what others did around it, which is drawn but not counted. */
const isOwn = (item) => isChosen(item.lane) || ["message", "conflict", "finding"].includes(item.kind);

/** What each item is about was settled in Python, for the command's filters too. */
function applyFilters() {
  const agent = byId("agent").value;
  const thread = byId("thread").value.trim().toLowerCase();
  const path = byId("path").value.trim();
  const paths = path ? overlapping(path) : null;
  state.unanswered = path && !paths ? path : null;
  state.matching = everything.filter(
    (item) =>
      (!agent || item.agents.includes(agent)) &&
      (!thread || item.threads.includes(thread)) &&
      (!path || item.paths.some((other) => paths?.has(other))),
  );
  state.items = state.matching.filter((item) => !state.hidden.has(item.kind));
}

const lastMoment = (item) =>
  item.ended ?? (item.acks ?? []).reduce((last, ack) => Math.max(last, ack.at), item.at);
const ODD_ENDS = ["lost", "gone", "expired", "force_released", "evicted"];
/** The time that a line gives: of a reservation that ended badly, its end. */
const momentOf = (item) => (ODD_ENDS.includes(item.end) ? item.ended : item.at);
const byMoment = (a, b) => momentOf(a) - momentOf(b);
const inView = (item) => item.at <= state.to && lastMoment(item) >= state.from;

/** The period that shows these items. Neither an expiry nor the morning's audit may squeeze the work aside. */
function extent(all) {
  const work = all.filter((item) => !item.operation?.startsWith("audit")), items = work.length ? work : all;
  if (!items.length) return [data.now - 60, data.now];
  let from = Infinity, to = -Infinity;
  for (const item of items) {
    from = Math.min(from, item.at);
    to = Math.max(to, ["open", "expired"].includes(item.end) ? item.seen : lastMoment(item));
  }
  const { since, until } = data.about.filters;
  if (since) from = Math.max(from, Date.parse(since) / 1000);
  if (data.about.older) from = Math.max(from, data.calls[0].at);
  if (until) to = Math.min(to, Date.parse(until) / 1000);
  const margin = Math.max((to - from) * 0.025, 0.05);
  return [Math.min(from, to) - margin, Math.max(from, to) + margin];
}
/** The period of the whole report. */
const whole = extent(everything);
