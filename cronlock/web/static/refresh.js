// Fetches the page again and changes only what differs, so that scrolling, focus and open runs stay.
const EVERY_MS = 5000;
const GIVE_UP_MS = 30000;
const main = document.querySelector("main");
const stale = document.getElementById("stale");
let updatedAt = new Date();
let latestRequest = 0;
let timer;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // The reader decides which runs are open, and what the filter says.
  if (old.id === "filter" || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  patchChildren(old, fresh);
}

// A child is known by its id, or else by its place among those of its kind.
function childrenByKey(parent) {
  const counts = {};
  const keyOf = ({ id, nodeName }) => {
    if (id) return `#${id}`;
    counts[nodeName] = (counts[nodeName] ?? 0) + 1;
    return `${nodeName} ${counts[nodeName]}`;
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
    if (kept === place) place = place.nextSibling;
    else parent.insertBefore(kept ?? node, place);
  }
}

// Moving an element would take its focus away, so the white space between elements must not ask for that.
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
    patchChildren(main, page.querySelector("main"));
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
