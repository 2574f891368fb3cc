// The header, filters, zoom and selection.

const SHORTEST = 0.1;
const LEGEND = { released: "released", force_released: "taken", expired: "expired", lost: "lost" };
const FILTERS = ["agent", "thread", "path"];
let frame = 0, pause = 0;

function redraw() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    drawChart();
  });
}

function show(from, to) {
  const widest = Math.max((whole[1] - whole[0]) * 2, 2 * 86400);
  const span = Math.min(Math.max(to - from, SHORTEST), widest);
  const middle = Math.min(Math.max((from + to) / 2, whole[0]), whole[1] + 86400);
  [state.from, state.to] = [middle - span / 2, middle + span / 2];
  redraw();
  clearTimeout(pause);
  pause = setTimeout(() => state.selected || drawInView(), 120);
}

const zoom = (factor, around = (state.from + state.to) / 2) =>
  show(around - (around - state.from) * factor, around + (state.to - around) * factor);
const fit = () => show(...extent(state.items));
const pan = (seconds) => show(state.from + seconds, state.to + seconds);

/** Open a line's items, and bring the last of them into view. */
function reveal(items, row, title) {
  const item = items.at(-1);
  openSheet(items, row, title);
  if (!inView(item)) pan(momentOf(item) - (state.from + state.to) / 2);
  const scroller = byId("scroller"), y = layout.rows.get(item) ?? layout.lanes.get(item.lane)?.events;
  if (y < scroller.scrollTop || y > scroller.scrollTop + scroller.clientHeight) {
    scroller.scrollTop = y - scroller.clientHeight / 2;
  }
}

function filtersAsAddress() {
  const chosen = FILTERS.map((id) => [id, byId(id).value]).filter(([, value]) => value);
  return new URLSearchParams([...chosen, ...[...state.hidden].map((kind) => ["hide", kind])]).toString();
}

/** The filters are kept in the address, so that they outlast a reload and go along with a link. */
const keepFilters = () => history.replaceState({ depth }, "", `#${filtersAsAddress()}`);

function restoreFilters() {
  const kept = new URLSearchParams(location.hash.slice(1));
  for (const id of FILTERS) byId(id).value = kept.get(id) ?? "";
  if (byId("agent").selectedIndex < 0) byId("agent").value = "";
  state.hidden = new Set(kept.getAll("hide"));
  showMatches();
}

/** Apply the filters, and leave no match outside the period in view. */
function showMatches() {
  refilter();
  byId("scroller").scrollTop = 0;
  if (!state.items.every(inView)) fit();
}

function refilter() {
  keepFilters();
  applyFilters();
  arrange();
  const groups = groupBy(state.matching.filter(isOwn), (item) => item.kind);
  for (const toggle of byId("kinds").children) {
    const { kind } = toggle.dataset;
    toggle.setAttribute("aria-pressed", !state.hidden.has(kind));
    toggle.querySelector("b").textContent = state.unanswered ? "?" : (groups.get(kind)?.length ?? 0).toLocaleString();
  }
  closeSheets();
  drawAttention();
  drawInView();
}

/** Calls `move` with where the drag began and where it is, and `click` if it never moved. */
function onDrag(node, move, click) {
  node.addEventListener("pointerdown", (down) => {
    if (down.button) return;
    const { left } = node.getBoundingClientRect(), view = [state.from, state.to];
    const drag = new AbortController(), options = { signal: drag.signal };
    let moved = false;
    addEventListener("pointermove", ({ clientX }) => {
      moved ||= Math.abs(clientX - down.clientX) > 4;
      if (moved) move(down.clientX - left, clientX - left, view);
    }, options);
    addEventListener("pointercancel", () => drag.abort(), options);
    addEventListener("pointerup", () => {
      drag.abort();
      if (!moved) click(down.target, down.clientX - left);
    }, options);
  });
}

function describeJournal() {
  const { user, host, home, project, filters, older, unreadable, moved } = data.about;
  const made = timeFormat({ dateStyle: "medium", timeStyle: "medium" })(data.now);
  const chosen = Object.entries(filters).map(([name, value]) =>
    `${name} ${["since", "until"].includes(name) ? when(Date.parse(value) / 1000) : value}`);
  filled(byId("project"), {}, [project ?? "all projects"]);
  filled(byId("whose"), {}, [
    "The journal of ", html("b", {}, `${user} on ${host}`), ` (${home}), as of ${made}: `,
    counted(data.calls.filter((call) => call.kind !== "finding").length, "call"), chosen.length ? `, chosen by ${chosen.join(", ")}.` : ".",
    " All times are in ", html("b", {}, ZONE), ".",
  ]);
  filled(byId("moved"), {}, [moved && `Older calls are left out: ${moved}.`]);
  filled(byId("warnings"), {}, [
    older && `Left out: ${counted(older, "older call")}; raise --limit. `,
    unreadable && `The journal is damaged: ${unreadable} of its entries cannot be read.`,
  ]);
}

function suggestPaths() {
  const part = byId("path").value.trim().toLowerCase();
  const names = [...answers.keys()].filter((name) => answers.get(name).length && name.toLowerCase().includes(part));
  byId("paths").replaceChildren(...names.slice(0, PAGE).map((name) => html("option", { value: name })));
}

function fillToolbar() {
  const agents = [...laneNames.keys()].filter((lane) => lane !== NOBODY).sort(byName);
  filled(byId("agent"), {}, agents.map((lane) => html("option", { value: lane }, laneNames.get(lane))));
  const threads = [...new Set(data.messages.map((message) => message.thread))].sort();
  filled(byId("threads"), {}, threads.map((thread) => html("option", { value: thread })));
  byId("path").addEventListener("input", suggestPaths);
  suggestPaths();
  filled(byId("kinds"), {}, Object.entries(KINDS).map(([kind, label]) =>
    button({ "data-kind": kind, title: "Show or hide these" }, () => {
      if (state.hidden.delete(kind)) return showMatches();
      state.hidden.add(kind);
      refilter();
    }, icon(kind), `${label} `, html("b", {}))));
  const sample = (name) => svg("rect", { class: name, x: -10, y: -5, width: 20, height: 10, rx: 2 });
  filled(byId("legend"), {}, [
    [picture("reservation", 22, sample("bar")), "seen held"],
    [picture("reservation shared", 22, sample("bar")), "shared"],
    [picture("reservation", 22, sample("presumed")), "presumed"],
    ...Object.entries(LEGEND).map(([end, label]) => [endIcon(end), label]),
    [icon("ack"), "acknowledged"],
    [icon("awaited"), "not on record"],
    [picture("message", 14, shape("message"), several()), "several"],
  ].map((parts) => html("span", {}, parts)));
}

function listen() {
  const chart = byId("chart"), scroller = byId("scroller");
  const timeUnder = ({ clientX }) => timeAt(clientX - chart.getBoundingClientRect().left, state.from, state.to);
  for (const id of FILTERS) byId(id).addEventListener("input", showMatches);
  addEventListener("hashchange", () => location.hash.slice(1) === filtersAsAddress() || restoreFilters());
  addEventListener("popstate", followHistory);
  history.scrollRestoration = "manual";
  byId("zoom-in").addEventListener("click", () => zoom(0.5));
  byId("zoom-out").addEventListener("click", () => zoom(2));
  byId("zoom-fit").addEventListener("click", fit);
  onDrag(chart, (start, x, view) => {
    const shift = timeAt(start, ...view) - timeAt(x, ...view);
    show(view[0] + shift, view[1] + shift);
  }, (target) => {
    const items = itemsOfMark.get(target.closest(".mark"));
    if (items) openSheet(items, scroller);
    else {
      closeSheets();
      drawInView();
    }
  });
  // The click that follows a tap would land on the panel that the tap has just opened.
  chart.addEventListener("touchend", (event) => event.cancelable && event.preventDefault());
  onDrag(byId("overview"),
    (start, x) => show(timeAt(Math.min(start, x), ...whole), timeAt(Math.max(start, x), ...whole)),
    (_, x) => pan(timeAt(x, ...whole) - (state.from + state.to) / 2));
  scroller.addEventListener("wheel", (event) => {
    const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!event.ctrlKey && !event.metaKey && !sideways) return;
    event.preventDefault();
    if (sideways) pan((event.deltaX / width) * (state.to - state.from));
    else zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), timeUnder(event));
  }, { passive: false });
  chart.addEventListener("pointerover", ({ target }) => addTip(target.closest(".mark")));
  scroller.addEventListener("scroll", redraw);
  addEventListener("keydown", (event) => {
    if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
    const step = (state.to - state.from) / 5;
    ({
      "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: fit,
      ArrowLeft: () => pan(-step), ArrowRight: () => pan(step), Escape: back,
    })[event.key]?.();
  });
  new ResizeObserver(redraw).observe(scroller);
}

[state.from, state.to] = whole;
describeJournal();
fillToolbar();
listen();
restoreFilters();
