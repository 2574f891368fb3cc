// Draws the period in view. What would overlap is drawn as one mark, so the number of elements
// depends on the width of the window and not on the length of the journal.

const GUTTER = matchMedia("(max-width: 500px)").matches ? 116 : 132;
const ROW = 20, BAR = 15, PADDING = 6, CHARACTER = 6.2, MOST_LINKS = 150;
const SHAPES = {
  reservation: "M-6-3.5h12v7h-12z",
  message: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
  ack: "M-4 0l3 3.5l5.5-7",
  awaited: "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  conflict: "M0-6.5l6.5 6.5l-6.5 6.5l-6.5-6.5z",
  finding: "M2-7l-7 8h4l-1 6l7-8h-4z",
  degraded: "M0-6l6.5 11.5h-13z",
  admin: "M-5-5h10v10h-10z",
  refused: "M-3.5-3.5l7 7m0-7l-7 7",
  call: "M-.75-4h1.5v8h-1.5z",
};
const CROSS = "M-4-4l8 8m0-8l-8 8", STOP = "M0-8v16", TAKEN = "M-2-8v16m4 0v-16";
const CAPS = {
  released: STOP,
  released_by: STOP,
  force_released: TAKEN,
  evicted: TAKEN,
  expired: "M-4-6h8l-8 12h8z",
  lost: CROSS,
  gone: CROSS,
  open: "M-3-5l5 5l-5 5",
};
// Where marks fall together, the first of these kinds gives the shape.
const RANK = ["finding", "degraded", "conflict", "admin", "awaited", "message", "ack", "refused", "call"];
const STEPS = [
  0.01, 0.05, 0.2, 1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400,
];
const minutes = timeFormat(MINUTES);
const instant = timeFormat({ ...MINUTES, second: "2-digit", fractionalSecondDigits: 2 });
const itemsOfMark = new WeakMap();
let layout = { lanes: new Map(), rows: new Map(), bars: new Map(), height: 0 };
let width = 0;

const scale = (from, to) => (at) => GUTTER + ((at - from) / (to - from)) * (width - GUTTER);
const timeAt = (x, from, to) => from + ((x - GUTTER) / (width - GUTTER)) * (to - from);
const shape = (kind) => svg("path", { class: "shape", d: SHAPES[kind] });
const picture = (kind, width, ...parts) =>
  svg("svg", { class: `icon ${kind}`, width, height: 16, viewBox: `${-width / 2} -8 ${width} 16` }, parts);
const icon = (kind) => picture(kind, 14, shape(kind));
const endIcon = (end) => picture("reservation", 14, svg("path", { class: `cap ${end}`, d: CAPS[end] }));
const several = () => svg("path", { class: "shape", d: "M-4 7h8v1h-8z" });
const cut = (text, room) =>
  text.length * CHARACTER <= room ? text : `${text.slice(0, Math.max(0, room / CHARACTER - 1))}…`;

const latest = (items, field) => items.reduce((last, item) => Math.max(last, item[field]), -Infinity);

/** An agent may claim hundreds of files on edit, so claims that overlap in time share a bar. */
function barsOf(reservations) {
  const bars = [];
  let bundle = null;
  for (const reservation of reservations) {
    if (reservation.is_claim && bundle?.ended > reservation.start) {
      bundle.reservations.push(reservation);
      bundle.ended = Math.max(bundle.ended, reservation.ended);
    } else {
      bars.push({ start: reservation.start, ended: reservation.ended, reservations: [reservation] });
      if (reservation.is_claim) bundle = bars.at(-1);
    }
  }
  return bars;
}

/** Rows do not depend on the zoom, so that nothing jumps about. */
function arrange() {
  const own = groupBy(state.items, (item) => item.lane);
  const involved = state.items.flatMap((item) => (item.kind === "message" ? item.agents : []));
  layout = { lanes: new Map(), rows: new Map(), bars: new Map(), height: 0 };
  for (const lane of [...new Set([...own.keys(), ...involved])].sort(byName)) {
    const top = layout.height, ends = [];
    for (const bar of barsOf((own.get(lane) ?? []).filter((item) => item.kind === "reservation"))) {
      let row = ends.findIndex((end) => end <= bar.start);
      if (row < 0) row = ends.length;
      ends[row] = bar.ended;
      for (const reservation of bar.reservations) {
        layout.rows.set(reservation, top + PADDING + (row + 2.5) * ROW);
        layout.bars.set(reservation, bar);
      }
    }
    const height = (ends.length + 2) * ROW + 2 * PADDING;
    const [mail, events] = [0.5, 1.5].map((row) => top + PADDING + row * ROW);
    layout.lanes.set(lane, { top, height, mail, events });
    layout.height += height;
  }
}

function ticks() {
  const least = ((state.to - state.from) * 90) / (width - GUTTER);
  const step = STEPS.find((size) => size >= least) ?? Math.ceil(least / 86400) * 86400;
  const offset = new Date(state.from * 1000).getTimezoneOffset() * 60;
  const label = step < 1 ? instant : step < 60 ? clock : step < 86400 ? minutes : day;
  const found = [];
  for (let n = Math.ceil((state.from - offset) / step); n * step + offset < state.to; n++) {
    const at = n * step + offset, isMidnight = clock(at) === "00:00:00" && step >= 1;
    found.push({ at, label: isMidnight ? day(at) : label(at + 0.001) });
  }
  return found;
}

function mark(classes, items, ...parts) {
  const selected = items.some((item) => state.selected?.has(item)) ? "selected" : "";
  const node = svg("g", { class: `mark ${classes} ${selected} ${items.some(isOwn) ? "" : "others"}` }, ...parts);
  itemsOfMark.set(node, items);
  return node;
}

/** Worded only when the pointer arrives: doing it for every mark would slow each frame. */
function addTip(node) {
  const items = itemsOfMark.get(node);
  if (!items || node.querySelector("title")) return;
  const tip = items.length > 1 ? counted(items.length, "item") : describe(items[0]).join("\n");
  node.append(svg("title", {}, tip));
}

function drawReservations(reservations, x) {
  const box = (name, from, to, y) =>
    svg("rect", { class: name, x: from, y: y - BAR / 2, width: Math.max(to - from, 3), height: BAR, rx: 2 });
  const within = (at) => Math.max(GUTTER - 10, Math.min(width + 10, x(at)));
  const nodes = [];
  for (const [y, row] of groupBy(reservations, (reservation) => layout.rows.get(reservation))) {
    const placeOf = (bar) => (x(bar.ended) - x(bar.start) < 8 ? Math.floor(x(bar.start) / 12) : bar);
    const groups = groupBy(row, (reservation) => placeOf(layout.bars.get(reservation)));
    for (const group of groups.values()) {
      const reservation = group.at(-1);
      const [from, seen, to] = [group[0].start, latest(group, "seen"), latest(group, "ended")].map(within);
      const classes = `reservation ${reservation.exclusive ? "" : "shared"} ${reservation.beaten ? "beaten" : ""}`;
      const left = Math.max(from, GUTTER) + 6, room = Math.min(to, width) - left - 6;
      const what = group.length > 1 ? counted(group.length, "file") : reservation.path;
      const label = `${what}  ·  ${reservation.reason}`;
      nodes.push(mark(classes, group,
        to > seen && box("presumed", from, to, y),
        box("bar", from, seen, y),
        group.every(({ end }) => end === reservation.end) &&
          svg("path", { class: `cap ${reservation.end}`, d: CAPS[reservation.end], transform: `translate(${to} ${y})` }),
        room > 24 && svg("text", { x: left, y: y + 4 }, cut(label.length * CHARACTER > room ? what : label, room)),
        box("hit", from - 1, to + 2, y),
      ));
    }
  }
  return nodes;
}

function pointsOf(item) {
  const lane = layout.lanes.get(item.lane);
  if (item.kind === "reservation") return [];
  if (item.kind !== "message") return [{ kind: item.kind, at: item.at, y: lane.events, item }];
  const mail = (name) => layout.lanes.get(laneOf(name)).mail;
  return [
    { kind: "message", at: item.at, y: lane.mail, item },
    ...item.acks.map((ack) => ({ kind: "ack", at: ack.at, y: mail(ack.recipient), item })),
    ...item.awaited.map((name) => ({ kind: "awaited", at: item.at, y: mail(name), item })),
  ];
}

function drawPoints(points, x) {
  const nodes = [];
  for (const [y, row] of groupBy(points, (point) => point.y)) {
    const groups = [];
    for (const point of row.sort((a, b) => a.at - b.at)) {
      if (groups.length && x(point.at) - x(groups.at(-1)[0].at) < 13) groups.at(-1).push(point);
      else groups.push([point]);
    }
    for (const group of groups) {
      const first = group.reduce((a, b) => (RANK.indexOf(b.kind) < RANK.indexOf(a.kind) ? b : a));
      const items = [...new Set([first, ...group].map((point) => point.item))];
      const node = mark(first.kind, items, shape(first.kind),
        items.length > 1 && first.kind !== "call" && several(),
        svg("rect", { class: "hit", x: -7.5, y: -9, width: 15, height: 19, rx: 3 }));
      node.setAttribute("transform", `translate(${x(first.at)} ${y})`);
      nodes.push({ node, rank: RANK.indexOf(first.kind) });
    }
  }
  return nodes.sort((a, b) => b.rank - a.rank).map(({ node }) => node);
}

/** From a message to each recipient's acknowledgement, and from a conflict to the reservation in its way. */
function linksOf(item, x) {
  const [origin, ...others] = pointsOf(item), start = x(item.at);
  if (item.kind === "conflict") {
    const rivals = item.subjects.filter((reservation) => layout.rows.has(reservation) && reservation.lane !== item.lane);
    return rivals.map((reservation) => ["conflict", `M${start} ${origin.y}V${layout.rows.get(reservation)}`]);
  }
  return others.map(({ kind, at, y }) => [kind, `M${start} ${origin.y}V${y}H${Math.min(x(at), width)}`]);
}

function drawLinks(items, x) {
  const linked = items.filter((item) => item.kind === "conflict" || item.kind === "message");
  const isSelected = (item) => state.selected?.size === 1 && state.selected.has(item);
  return (linked.length > MOST_LINKS ? linked.filter(isSelected) : linked).flatMap((item) =>
    linksOf(item, (at) => Math.max(x(at), GUTTER - 10)).map(([kind, d]) =>
      svg("path", { class: `link ${kind} ${isSelected(item) ? "selected" : ""}`, d })));
}

function drawInto(id, height, ...nodes) {
  byId(id).replaceChildren();
  filled(byId(id), { width, height }, nodes);
}

function drawOverview() {
  const x = scale(...whole), height = 34;
  const bins = groupBy(state.items.filter((item) => item.at >= whole[0]), (item) => Math.floor(x(item.at) / 4));
  const most = Math.max(1, ...[...bins.values()].map((bin) => bin.length));
  const bars = [...bins].map(([bin, items]) => {
    const tall = 2 + Math.sqrt(items.length / most) * (height - 10);
    const worst = RANK.slice(0, 4).find((kind) => items.some((item) => item.kind === kind));
    const name = worst ? `shape ${worst}` : "density";
    return svg("rect", { class: name, x: bin * 4, y: height - tall - 1, width: 3, height: tall });
  });
  const from = Math.max(GUTTER, x(state.from)), to = Math.min(width - 1, x(state.to));
  drawInto("overview", height, bars,
    svg("rect", { class: "window", x: from, y: 4, width: Math.max(to - from, 2), height: height - 4.5, rx: 2 }));
}

function drawChart() {
  const { clientWidth, clientHeight, scrollTop } = byId("scroller");
  width = Math.max(clientWidth, GUTTER + 50);
  const x = scale(state.from, state.to), items = state.items.filter(inView), grid = ticks();
  const isNear = (y) => y > scrollTop - 4 * ROW && y < scrollTop + clientHeight + 4 * ROW;
  const lanes = [...layout.lanes], { height } = layout;
  const points = items.flatMap(pointsOf).filter(({ at, y }) => at >= state.from && at <= state.to && isNear(y));
  const band = (lane, index, width) =>
    svg("rect", { class: index % 2 ? "band" : "gutter", y: lane.top, width, height: lane.height });
  const nameAt = (lane) => Math.max(lane.top, Math.min(scrollTop, lane.top + lane.height - 32)) + 21;
  drawInto("chart", height,
    lanes.map(([, lane], index) => band(lane, index, width)),
    grid.map(({ at }) => svg("path", { class: "grid", d: `M${Math.round(x(at)) + 0.5} 0V${height}` })),
    drawLinks(items, x),
    drawReservations(items.filter((item) => isNear(layout.rows.get(item))), x),
    drawPoints(points, x),
    lanes.map(([name, lane], index) => svg("g", { class: "lane" },
      svg("title", {}, laneNames.get(name)),
      band(lane, index, GUTTER),
      svg("text", { class: "name", x: 16, y: nameAt(lane) }, cut(laneNames.get(name), GUTTER - 24)))),
  );
  drawInto("axis", 22,
    svg("text", { class: "muted", x: 16, y: 15 }, day(state.from)),
    grid.filter(({ at }) => x(at) < width - 24).map(({ at, label }) =>
      svg("text", { class: "muted", x: x(at), y: 15, "text-anchor": "middle" }, label)));
  drawOverview();
  byId("empty").hidden = state.items.length > 0;
  byId("empty").textContent = whyEmpty();
}

function whyEmpty() {
  if (!everything.length) return "The journal has no such calls.";
  if (!state.unanswered) return "Nothing matches these filters.";
  const quoted = `'${plain(state.unanswered).replaceAll("'", "'\\''")}'`;
  return `This page cannot tell what overlaps that. Choose a suggestion, type a file or folder, or make the report again with --path=${quoted}.`;
}
