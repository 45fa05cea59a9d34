// Keeps pages up to date. Every page works without this, and the server writes all of the markup.
"use strict";

const SECONDS_BETWEEN_REFRESHES = 2;
const toggle = document.getElementById("live");
let aimedAt = 0;
let trouble = null; // Why the last request failed.

async function fetchPage(url, options = {}) {
  const response = await fetch(url, {
    ...options,
    headers: { "X-Refresh": "1" },
    redirect: "error", // To a sign-in page, which has nothing for us.
    signal: AbortSignal.timeout(30_000),
  });
  if (response.status === 404 && !options.body) location.reload(); // To the page that says it is gone.
  if (!response.ok) throw new Error(`The server answered ${response.status}.`);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Makes `node` like `fresh` in place, so that focus, scrolling and open tracebacks stay.
function patch(node, fresh) {
  // Both halves of a double click must send the same "_once". A "version" field stands for a part
  // of the page that is not live. That of a live part is in its form's action.
  if (node.isEqualNode(fresh) || ["_once", "version"].includes(node.name)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  // Children that stay are never moved, since that would take the focus from them.
  let next = node.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = matchFrom(next, child);
    if (!match) {
      node.insertBefore(child, next);
      continue;
    }
    while (next !== match) next = removed(next);
    next = match.nextSibling;
    patch(match, child);
  }
  while (next) next = removed(next);
}

// Only a node that has an id is worth looking ahead for.
function matchFrom(node, child) {
  while (node && keyOf(node) !== keyOf(child)) node = child.id ? node.nextSibling : null;
  return node;
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// A form is known by its action, so that a focused button never turns into another command.
function keyOf(node) {
  return `${node.nodeName} ${node.getAttribute?.("id")} ${node.getAttribute?.("action")}`;
}

// What stops the updates for as long as it lasts, in words.
function heldBy() {
  if (document.querySelector(":popover-open")) return "Paused for a question";
  return getSelection().isCollapsed ? null : "Paused for a selection";
}

// Rows must not move under someone who is about to press a button, or is copying text.
function isBusy() {
  return Date.now() - aimedAt < 2000 || heldBy();
}

function isLive() {
  return toggle.getAttribute("aria-pressed") === "true";
}

function showLiveness() {
  const held = heldBy();
  toggle.textContent = !isLive() ? "Paused" : trouble ? "Not updating" : (held ?? "Live");
  toggle.title = trouble?.message ?? "Pause or resume live updates";
  toggle.classList.toggle("failed", Boolean(trouble));
  toggle.classList.toggle("held", Boolean(held));
}

async function refresh() {
  if (isLive() && !document.hidden && !isBusy()) {
    try {
      const page = await fetchPage(location.href);
      if (isLive() && !isBusy()) {
        for (const region of document.querySelectorAll("[data-live]")) {
          patch(region, page.getElementById(region.id));
        }
      }
      trouble = null;
    } catch (error) {
      trouble = error;
    }
  }
  showLiveness();
  scheduleRefresh(firstRegion);
}

function scheduleRefresh(region) {
  setTimeout(refresh, 1000 * (region.dataset.live || SECONDS_BETWEEN_REFRESHES));
}

function previewWhileTyping(form) {
  let timer;
  let latest = 0;
  async function preview() {
    const body = new URLSearchParams(new FormData(form));
    body.set("preview", "yes");
    const turn = ++latest;
    try {
      const page = await fetchPage(form.action, { method: "POST", body });
      if (turn === latest) patch(document.getElementById("preview"), page.getElementById("preview"));
    } catch (error) {
      trouble = error;
      showLiveness();
    }
  }
  form.addEventListener("input", () => {
    document.getElementById("preview").removeAttribute("data-live"); // It now shows what is typed.
    clearTimeout(timer);
    timer = setTimeout(preview, 300);
  });
}

// A command loads the page anew. The focus goes back to where its button was.
function keepFocus() {
  const buttonsIn = (place) => [...(place?.querySelectorAll("button:not(.question *)") ?? [])];
  const [path, id, index] = JSON.parse(sessionStorage.getItem("jobs-focus")) ?? [];
  sessionStorage.removeItem("jobs-focus");
  if (path === location.pathname && !document.querySelector("[aria-invalid]")) {
    buttonsIn(document.getElementById(id))[index]?.focus();
  }
  document.addEventListener("submit", ({ submitter }) => {
    const place = submitter?.closest("tr[id], #heading");
    const index = buttonsIn(place).indexOf(submitter);
    if (index >= 0) sessionStorage.setItem("jobs-focus", JSON.stringify([location.pathname, place.id, index]));
  });
}

const firstRegion = document.querySelector("[data-live]");
if (firstRegion) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    toggle.setAttribute("aria-pressed", String(!isLive()));
    showLiveness();
  });
  document.addEventListener("selectionchange", showLiveness);
  document.addEventListener("toggle", showLiveness, { capture: true });
  scheduleRefresh(firstRegion);
}

keepFocus();
document.querySelectorAll("form[data-preview]").forEach(previewWhileTyping);

for (const tab of document.querySelectorAll(".tabs [aria-current], .top [aria-current]")) {
  tab.parentElement.scrollTo(tab.offsetLeft - innerWidth / 3, 0); // On a phone, not all of them fit.
}

document.addEventListener("pointermove", (event) => {
  if (event.target.closest?.(".commands")) aimedAt = Date.now();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
