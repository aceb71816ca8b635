// Keeps a live page current: fetches it again, and swaps the parts that are marked data-live.
// Every page works without this script, and then needs a reload.
"use strict";

const maxEvents = 500;
const pauseButton = document.getElementById("pause");
const staleNotice = document.getElementById("stale");
// The markup of each live part as the server last sent it, and the details that the user has opened or closed.
const sent = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
const toggled = new Map();
let paused = false;

// A document from XMLHttpRequest runs no script, and needs no exception from the policy on trusted types.
function fetchPage(address) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", address);
    request.responseType = "document";
    request.timeout = 60000;
    request.onloadend = () => resolve({ status: request.status, page: request.response });
    request.send();
  });
}

function swap(part, fresh) {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && part.contains(selection.anchorNode);
  if (!fresh || sent.get(part.id) === fresh.innerHTML) return true;
  if (selecting || part.matches(":active")) return false;
  sent.set(part.id, fresh.innerHTML);
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const nameOf = (element) => element.id || element.getAttribute("href") || element.parentElement.id;
  const name = focused && nameOf(focused);
  part.replaceChildren(...fresh.childNodes);
  for (const details of part.querySelectorAll("details")) {
    details.open = toggled.get(details.id) ?? details.open;
  }
  [...part.querySelectorAll("a, summary")].find((element) => nameOf(element) === name)?.focus({ preventScroll: true });
  return true;
}

function addEvents(list, fresh) {
  list.dataset.newer = fresh.dataset.newer;
  list.prepend(...[...fresh.children].filter((row) => !row.id || !document.getElementById(row.id)));
  if (list.children.length <= maxEvents) return;
  while (list.children.length > maxEvents) list.lastElementChild.remove();
  // That link would now pass over the rows that were removed.
  document.getElementById("next")?.remove();
}

async function update() {
  const events = document.getElementById("events");
  const { status, page } = await fetchPage(events?.dataset.newer ?? location.href);
  const answers = page && status < 500;
  staleNotice.hidden = answers || document.body.dataset.page === "down";
  staleNotice.textContent = "The master does not answer, so this page may be out of date. It keeps trying.";
  if (!answers) return;
  if (status === 401) {
    staleNotice.hidden = false;
    staleNotice.textContent = "Your login has expired. Reload this page to log in again.";
    delete document.body.dataset.refresh;
    return;
  }
  if (page.body.dataset.page !== document.body.dataset.page) return location.reload();
  if (events) addEvents(events, page.getElementById("events"));
  const swapped = [...document.querySelectorAll("[data-live]")].map((part) => swap(part, page.getElementById(part.id)));
  if (swapped.every(Boolean)) document.body.dataset.refresh = page.body.dataset.refresh ?? "";
}

async function follow() {
  // A page that is slow to draw is fetched less often.
  for (let took = 0; document.body.dataset.refresh; ) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(1000 * document.body.dataset.refresh, 4 * took)));
    const start = performance.now();
    if (!paused && !document.hidden) await update();
    took = Math.min(performance.now() - start, 5000);
  }
  if (pauseButton) pauseButton.hidden = true;
}

if (pauseButton) {
  pauseButton.hidden = false;
  pauseButton.addEventListener("click", () => {
    paused = !paused;
    pauseButton.textContent = paused ? "Paused" : "Live";
    pauseButton.classList.toggle("paused", paused);
  });
}

document.addEventListener("click", (event) => {
  const details = event.target.closest("summary")?.parentElement;
  if (details) toggled.set(details.id, !details.open);
});

// A second click must not start a job twice.
let submitted = false;
addEventListener("pageshow", () => (submitted = false));
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (submitted) event.preventDefault();
  submitted = true;
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});

follow();
