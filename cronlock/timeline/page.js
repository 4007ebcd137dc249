// Names and output only ever reach the page as text nodes and attribute values.
const HOUR = 3600;
const DAY = 86400;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const details = byId("details");
const jobOfSection = new Map();
const placeOfMark = new WeakMap();
let [from, to] = data.window;
// The stretch of time whose runs have a row and a lane. Zooming in leaves it alone, so that no row moves.
let laidOut = data.window;
let pinned = null;
// The run that was last clicked or had the focus. The + button zooms in on it.
let chosen = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Times

const zoneAt = (instant) => data.offsets.findLast(([since]) => since <= instant) ?? data.offsets[0];
const wallClock = (instant) => new Date((instant + zoneAt(instant)[1]) * 1000).toISOString();
const dayOf = (instant) => wallClock(instant).slice(0, 10);
const timeOf = (instant) => wallClock(instant).slice(11, 19);
const inFull = (instant) => `${dayOf(instant)} ${timeOf(instant)} ${zoneAt(instant)[2]}`;
const percent = (instant) => Math.min(100, Math.max(0, ((instant - from) / (to - from)) * 100));

function axisLabel(instant, step) {
  const [year, month, day] = dayOf(instant).split("-");
  if (step >= 182 * DAY) return `${year}-${month}`;
  if (step >= DAY || (to - from > HOUR && timeOf(instant) === "00:00:00")) {
    return `${MONTHS[month - 1]} ${Number(day)}`;
  }
  return timeOf(instant).slice(0, step < 60 ? 8 : 5);
}

function drawAxis() {
  const width = byId("times").clientWidth;
  const least = ((to - from) * 80) / width;
  const step = data.steps.find((step) => step >= least) ?? Math.ceil(least / DAY) * DAY;
  const offset = zoneAt(from)[1];
  const labels = [];
  const lines = [];
  for (let at = Math.ceil((from + offset) / step) * step - offset; at <= to; at += step) {
    // Long steps must stay on round hours after the clocks change.
    const instant = step > HOUR ? at + offset - zoneAt(at)[1] : at;
    const label = element("span", "", axisLabel(instant, step));
    label.style.left = `${percent(instant)}%`;
    if ((1 - percent(instant) / 100) * width > 10) labels.push(label);
    lines.push(`linear-gradient(var(--grid) 0 0) ${percent(instant)}% 0 / 1px 100% no-repeat`);
  }
  byId("times").replaceChildren(...labels);
  byId("jobs").style.setProperty("--grid-lines", lines.join());
}

// The chart

// Only jobs near the screen have their marks, so the size of the history does not slow the page.
const nearScreen = new IntersectionObserver(
  (entries) => entries.forEach((entry) => (entry.isIntersecting ? fill : clear)(entry.target)),
  { rootMargin: "600px" },
);

const isWithin = (bar, start, end) => bar.end >= start && bar.start <= end;
const isInView = (bar) => isWithin(bar, from, to);

function hasEveryWord(words, job, row, bar) {
  if (!words.length) return true;
  const shown = [job.name, ...job.tags, row.server, data.marks[bar.mark].words, bar.trigger, bar.by, bar.reason];
  const text = shown.join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

// Each row has the lanes of all that is laid out, and the bars of what is in view.
function jobsToDraw() {
  const words = byId("filter").value.toLowerCase().match(/\S+/g) ?? [];
  const rowToDraw = (job, row) => {
    const bars = row.bars.filter((bar) => isWithin(bar, ...laidOut) && hasEveryWord(words, job, row, bar));
    const lanes = [...new Set(bars.map((bar) => bar.lane))].sort((a, b) => a - b);
    return { ...row, lanes, bars: bars.filter(isInView) };
  };
  return data.jobs
    .map((job) => ({ ...job, rows: job.rows.map((row) => rowToDraw(job, row)).filter((row) => row.lanes.length) }))
    .filter((job) => job.rows.length);
}

const barsOf = (jobs) => jobs.flatMap((job) => job.rows.flatMap((row) => row.bars));

function draw() {
  const jobs = jobsToDraw();
  pin(null);
  nearScreen.disconnect();
  jobOfSection.clear();
  const sections = document.createDocumentFragment();
  for (const job of jobs) sections.append(sectionFor(job));
  byId("jobs").replaceChildren(sections);
  byId("range").textContent =
    dayOf(from) === dayOf(to) && zoneAt(from) === zoneAt(to)
      ? `${dayOf(from)} ${timeOf(from)} to ${timeOf(to)} ${zoneAt(to)[2]}`
      : `${inFull(from)} to ${inFull(to)}`;
  byId("empty").hidden = barsOf(jobs).length > 0;
  byId("empty").textContent = data.jobs.length
    ? "Nothing matches in this stretch of time. Change the filter, or choose All."
    : "No runs were recorded in this stretch of time.";
  drawLegend(jobs);
  drawAxis();
}

function sectionFor(job) {
  const section = element("section", "", element("h2", "", job.name));
  for (const row of job.rows) {
    row.track = element("div", "track");
    row.track.style.setProperty("--lanes", row.lanes.length);
    section.append(element("div", "row", element("span", "server", row.server), row.track));
  }
  jobOfSection.set(section, job);
  nearScreen.observe(section);
  return section;
}

function fill(section) {
  const job = jobOfSection.get(section);
  for (const row of job?.rows ?? []) {
    if (row.track.firstChild) continue;
    if (job.forgotten > from) {
      row.track.append(element("div", "forgotten"));
      row.track.firstChild.style.width = `${percent(job.forgotten)}%`;
    }
    row.track.append(...row.bars.map((bar) => markFor(job, row, bar)));
    // One tab stop for each row; the arrow keys reach the rest.
    if (row.bars.length) row.track.lastChild.tabIndex = 0;
  }
}

function clear(section) {
  if (section.contains(document.activeElement)) return;
  for (const row of jobOfSection.get(section)?.rows ?? []) row.track.replaceChildren();
}

function markFor(job, row, bar) {
  const { name, words, rank } = data.marks[bar.mark];
  const mark = element("div", `mark ${name}`);
  mark.classList.toggle("chosen", bar === chosen);
  mark.tabIndex = -1;
  mark.setAttribute("role", "img");
  mark.setAttribute("aria-label", `${job.name} on ${row.server}, ${inFull(bar.start)}: ${words}`);
  mark.setAttribute("aria-describedby", "details");
  mark.style.left = `${percent(bar.start)}%`;
  mark.style.width = `${percent(bar.end) - percent(bar.start)}%`;
  mark.style.zIndex = rank;
  mark.style.setProperty("--lane-number", row.lanes.indexOf(bar.lane));
  placeOfMark.set(mark, { job, row, bar });
  return mark;
}

function drawLegend(jobs) {
  const counts = data.marks.map(() => 0);
  for (const bar of barsOf(jobs)) counts[bar.mark]++;
  const entries = data.marks.flatMap(({ name, words }, index) => {
    const number = element("b", "", counts[index].toLocaleString("en"));
    return counts[index] ? [element("li", "", element("span", `mark ${name}`), words, number)] : [];
  });
  if (jobs.some((job) => job.forgotten > from)) {
    entries.push(element("li", "", element("span", "forgotten"), "history incomplete"));
  }
  byId("legend").replaceChildren(...entries);
}

// Details

function showDetails(mark) {
  details.hidden = !mark;
  if (!mark) return;
  const { job, row, bar } = placeOfMark.get(mark);
  const { name, words } = data.marks[bar.mark];
  const facts = [
    ["Outcome", bar.outcome ?? words],
    ["Slot", inFull(bar.slot)],
    [name === "died" || bar.took ? "Started" : "Decided", name === "missed" ? undefined : inFull(bar.start)],
    ["Duration", name === "running" ? `${bar.took} so far` : bar.took],
    ["Exit status", bar.status],
    ["Attempts", bar.attempts],
    ["Trigger", bar.trigger],
    ["By", bar.by],
    ["Reason", bar.reason],
  ].filter(([, value]) => value !== undefined);
  details.replaceChildren(
    element("h3", "", element("span", `mark ${name}`), `${job.name} on ${row.server}`),
    element("dl", "", ...facts.flatMap(([term, value]) => [element("dt", "", term), element("dd", "", value)])),
  );
  details.classList.toggle("pinned", mark === pinned);
  if (bar.cut) details.append(element("p", "", bar.cut));
  if (bar.output) details.append(element("pre", "", bar.output));
  placeDetails(mark);
  if (bar.output) details.lastChild.scrollTop = details.lastChild.scrollHeight;
}

function placeDetails(mark) {
  const { clientWidth, clientHeight } = document.documentElement;
  const { left, top, bottom } = mark.getBoundingClientRect();
  const [width, height] = [details.offsetWidth, details.offsetHeight];
  const fitsBelow = bottom + height + 16 <= clientHeight;
  details.style.left = `${Math.max(8, Math.min(left, clientWidth - width - 8))}px`;
  details.style.top = `${Math.max(8, fitsBelow ? bottom + 8 : top - height - 8)}px`;
}

function pin(mark) {
  pinned = mark;
  if (mark) choose(mark);
  showDetails(mark);
}

function choose(mark) {
  chosen = placeOfMark.get(mark).bar;
  document.querySelector(".chosen")?.classList.remove("chosen");
  mark.classList.add("chosen");
}

const markOf = (event) => (placeOfMark.has(event.target) ? event.target : null);

// Moving about

function neighbour(mark, key) {
  const marksOf = (track) => [...track.querySelectorAll(".mark")];
  const marks = marksOf(mark.parentNode);
  const index = marks.indexOf(mark);
  const along = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: marks.length - 1 };
  if (key in along) return marks[along[key]] ?? mark;
  const step = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (!step) return null;
  const rows = [...jobOfSection.values()].flatMap((job) => job.rows);
  const tracks = rows.filter((row) => row.bars.length).map((row) => row.track);
  const track = tracks[tracks.indexOf(mark.parentNode) + step];
  if (!track) return mark;
  fill(track.closest("section"));
  const distance = (other) => Math.abs(placeOfMark.get(other).bar.start - placeOfMark.get(mark).bar.start);
  return marksOf(track).reduce((best, other) => (distance(other) < distance(best) ? other : best));
}

function moveTo(start, end) {
  const [earliest, latest] = data.extent;
  const span = Math.min(Math.max(end - start, 1), latest - earliest);
  from = Math.min(Math.max((start + end - span) / 2, earliest), latest - span);
  to = from + span;
}

function view(start, end) {
  moveTo(start, end);
  laidOut = [from, to];
  for (const id of ["range", "legend"]) byId(id).style.minHeight = "";
  draw();
}

function zoomIn(start, end) {
  moveTo(start, end);
  // They may need fewer lines now, which would move everything below them.
  for (const id of ["range", "legend"]) byId(id).style.minHeight = `${byId(id).getBoundingClientRect().height}px`;
  draw();
}

// The instant that + keeps in its place: that of the chosen run, or else of the run nearest to the middle.
function instantToKeep() {
  const middle = (from + to) / 2;
  if (chosen && isInView(chosen)) return (Math.max(from, chosen.start) + Math.min(to, chosen.end)) / 2;
  const instants = barsOf([...jobOfSection.values()]).map((bar) => Math.min(Math.max(middle, bar.start), bar.end));
  const nearer = (best, other) => (Math.abs(other - middle) < Math.abs(best - middle) ? other : best);
  return instants.length ? instants.reduce(nearer) : middle;
}

function zoomInByHalf() {
  const kept = instantToKeep();
  const share = Math.max(0.5, 1 / (to - from));
  zoomIn(kept - (kept - from) * share, kept + (to - kept) * share);
}

function zoomByDragging(down) {
  if (!down.isPrimary || down.button !== 0) return;
  const scale = byId("times").getBoundingClientRect();
  const instantAt = (x) => from + ((x - scale.left) / scale.width) * (to - from);
  const edges = ({ clientX }) => [Math.min(down.clientX, clientX), Math.max(down.clientX, clientX)];
  const brush = Object.assign(element("div"), { id: "brush" });
  const follow = (move) => {
    const [left, right] = edges(move);
    brush.style.left = `${left - byId("jobs").getBoundingClientRect().left}px`;
    brush.style.width = `${right - left}px`;
    byId("jobs").append(brush);
  };
  const drag = new AbortController();
  const finish = (up) => {
    const [left, right] = edges(up);
    drag.abort();
    brush.remove();
    if (up.type === "pointerup" && right - left > 12) zoomIn(instantAt(left), instantAt(right));
  };
  addEventListener("pointermove", follow, { signal: drag.signal });
  // A finger that goes on to scroll the page cancels.
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, finish, { signal: drag.signal });
}

const moveEdges = (left, right) => () => view(from + left * (to - from), to + right * (to - from));
byId("earlier").onclick = moveEdges(-0.5, -0.5);
byId("later").onclick = moveEdges(0.5, 0.5);
byId("zoom-in").onclick = zoomInByHalf;
byId("zoom-out").onclick = moveEdges(-0.5, 0.5);
byId("all").onclick = () => view(...data.extent);
byId("reset").onclick = () => view(...data.window);
byId("filter").oninput = draw;

byId("jobs").addEventListener("pointerdown", zoomByDragging);
// Not pointerover: when a key scrolls the page, marks pass under a pointer that is at rest.
byId("jobs").addEventListener("pointermove", (event) => showDetails(markOf(event) ?? pinned));
byId("jobs").addEventListener("pointerleave", () => showDetails(pinned));
byId("jobs").addEventListener("focusin", (event) => {
  const mark = markOf(event);
  if (!mark) return;
  mark.parentNode.querySelector('[tabindex="0"]').tabIndex = -1;
  mark.tabIndex = 0;
  pin(mark);
});
// The details stay while they are being clicked, so that output can be scrolled and copied.
addEventListener("pointerdown", (event) => details.contains(event.target) || pin(markOf(event)));
addEventListener("focusin", (event) => markOf(event) || details.contains(event.target) || pin(null));
addEventListener("keydown", (event) => {
  if (event.key === "Escape") pin(null);
  const next = markOf(event) && !event.altKey && !event.metaKey && neighbour(event.target, event.key);
  if (next) {
    event.preventDefault();
    next.focus();
  }
});
addEventListener("scroll", () => showDetails(pinned?.isConnected ? pinned : null));
addEventListener("resize", drawAxis);

const nameLengths = new Set(data.jobs.flatMap((job) => job.rows.map((row) => row.server.length)));
document.documentElement.style.setProperty("--longest-server", Math.max(0, ...nameLengths));
document.title = `${data.namespace}: cronlock timeline`;
byId("namespace").textContent = data.namespace;
byId("made").textContent = `As of ${inFull(data.now)}.`;
byId("limit").textContent = [data.note, data.limit].filter(Boolean).join(" ");
byId("links").append(...data.links.map(([label, href]) => Object.assign(element("a", "", `← ${label}`), { href })));
draw();
