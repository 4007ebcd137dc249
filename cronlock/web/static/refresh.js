// Fetches the page again and changes only what differs, so that scrolling, focus and open runs stay.
const EVERY_MS = 5000;
const GIVE_UP_MS = 30000;
const main = document.querySelector("main");
const stale = document.getElementById("stale");
let updatedAt = new Date();
let latestRequest = 0;
let timer;

// Only the end of the output is kept, so newer text may no longer have the lines that are being read.
function isBeingRead(printed) {
  const selection = getSelection();
  const isScrolledUp = printed.querySelector(".output")?.scrollTop < -2;
  return isScrolledUp || (!selection.isCollapsed && selection.getRangeAt(0).intersectsNode(printed));
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // The reader decides which runs are open, what the filter says, and when output moves on.
  if (old.id === "filter" || old.isEqualNode(fresh)) return;
  if (old.matches(".printed") && isBeingRead(old)) {
    old.classList.toggle("behind", old.textContent !== fresh.textContent);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  patchChildren(old, fresh);
}

// A child is known by its id or key, or by where its link leads, and then by its place among those alike.
function childrenByKey(parent) {
  const counts = {};
  const keyOf = (node) => {
    const link = node.nodeName === "A" ? node : node.querySelector?.(":scope > a.name");
    const kind = `${node.nodeName} ${node.id || node.dataset?.key || link?.getAttribute("href")}`;
    counts[kind] = (counts[kind] ?? 0) + 1;
    return `${kind} ${counts[kind]}`;
  };
  return new Map([...parent.childNodes].map((node) => [keyOf(node), node]));
}

function patchChildren(parent, fresh) {
  const [had, wanted] = [childrenByKey(parent), childrenByKey(fresh)];
  for (const [key, node] of had) if (!wanted.has(key)) node.remove();
  let place = parent.firstChild;
  for (const [key, node] of wanted) {
    const kept = had.get(key);
    if (kept) patch(kept, node);
    else node.removeAttribute?.("open");
    if (kept && (kept === place || isInUse(kept))) place = kept.nextSibling;
    else parent.insertBefore(kept ?? node, place);
  }
}

// Moving it would lose the focus, the selection or the place in its output, so the others move around it.
function isInUse(node) {
  const outputs = [...(node.querySelectorAll?.(".printed") ?? [])];
  return node.contains(document.activeElement) || outputs.some(isBeingRead);
}

// What is being read or has the focus stays where it is on the screen. Failing that, the first line in view
// does, but the top of the page stays the top.
function keepingPlace(change) {
  const topOf = (element) => element.getBoundingClientRect().top;
  const isInView = (element) => {
    const { top, bottom, height } = element.getBoundingClientRect();
    return height > 0 && bottom > 0 && top < innerHeight;
  };
  const selected = getSelection().isCollapsed ? null : getSelection().anchorNode.parentElement;
  const outputs = [...main.querySelectorAll(".printed")].filter(isBeingRead);
  const inUse = [...outputs, selected, document.activeElement].filter((element) => main.contains(element));
  const lines = scrollY > 0 ? main.querySelectorAll("li, tr, .row, summary, .output, dd") : [];
  const marks = [...inUse, ...lines].filter(isInView).map((element) => [element, topOf(element)]);
  change();
  const [mark, top] = marks.find(([element]) => element.isConnected) ?? [];
  const wanted = mark ? scrollY + topOf(mark) - top : scrollY;
  // A page that has become too short could not scroll there.
  document.body.style.minHeight = wanted > 0 ? `${wanted + innerHeight}px` : "";
  if (wanted !== scrollY) scrollTo(scrollX, wanted);
}

// The white space between elements must not make them move.
function dropBlanks(root) {
  for (const list of root.querySelectorAll("main, section, div, tbody, ul")) {
    for (const node of [...list.childNodes]) if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
  }
}

function showStale(cause) {
  const text = cause ? `${cause} This page is from ${updatedAt.toLocaleTimeString()}, and keeps trying.` : "";
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = !cause;
  if (cause) document.title = "Out of date · cronlock";
}

async function fetchPage() {
  try {
    // Not location.href: fetch refuses an address with a login in it.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const problem = page.querySelector("#problem p");
    if (response.status === 503 && problem && !document.getElementById("problem")) {
      return { cause: `The backend cannot be used (${problem.textContent}).` };
    }
    return page.getElementById("home") ? { page } : { cause: `The web view answers with status ${response.status}.` };
  } catch {
    return { cause: "The web view does not answer." };
  }
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const request = ++latestRequest;
  const { page, cause } = await fetchPage();
  if (request !== latestRequest) return;
  showStale(cause);
  if (page) {
    dropBlanks(page);
    keepingPlace(() => patchChildren(main, page.querySelector("main")));
    document.title = page.title;
    updatedAt = new Date();
  }
  timer = setTimeout(refresh, EVERY_MS);
}

function openLinkedRun() {
  const run = document.getElementById(location.hash.slice(1));
  if (run instanceof HTMLDetailsElement) run.open = true;
}

addEventListener("input", ({ target }) => {
  const query = new URLSearchParams(new FormData(target.form));
  if (!target.value) query.delete("q");
  history.replaceState(null, "", query.toString() ? `?${query}` : location.pathname);
  latestRequest++;
  clearTimeout(timer);
  timer = setTimeout(refresh, 150);
});
addEventListener("submit", (event) => event.preventDefault());
addEventListener("keydown", (event) => {
  const filter = document.getElementById("filter");
  if (event.key !== "/" || !filter || event.target === filter || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  filter.focus();
});
addEventListener("hashchange", openLinkedRun);
document.addEventListener("visibilitychange", refresh);

dropBlanks(document);
openLinkedRun();
timer = setTimeout(refresh, EVERY_MS);
