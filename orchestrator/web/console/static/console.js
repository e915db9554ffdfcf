// What every page does on top of htmx: it sends the CSRF token, and keeps updates out of the reader's way.
"use strict";

const trouble = document.getElementById("trouble");
const lastReplies = new Map();
const isPoll = (element) => element.getAttribute("hx-trigger")?.startsWith("every");
const loadsPage = (reply) => ["HX-Redirect", "HX-Refresh"].some((header) => reply.getResponseHeader(header));

function say(problem) {
  trouble.textContent = problem;
  trouble.hidden = !problem;
}

// Whether a click has begun. An update anywhere on the page could replace its target, or move it away.
const isClicking = () => document.querySelector(":is(a, button, input, summary):active") !== null;

// Whether replacing the element would lose a click, a selection, a field being filled in, or the place in a log.
function isInUse(element) {
  if (isClicking()) return true;
  if (element.closest(".log")?.scrollTop < -20) return true;
  const selection = getSelection();
  const field = document.activeElement.closest("textarea, select, input:not([type=checkbox], [type=radio])");
  return element.contains(field) || (!selection.isCollapsed && selection.containsNode(element, true));
}

document.addEventListener("htmx:configRequest", (event) => {
  event.detail.headers["X-CSRF-Token"] = document.querySelector("meta[name=csrf-token]").content;
  if (document.hidden && isPoll(event.detail.elt)) event.preventDefault();
});

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const source = detail.requestConfig.elt;
  if (detail.isError || !source.id || !isPoll(source)) return;
  if (isInUse(detail.target) || lastReplies.get(source.id) === detail.serverResponse) detail.shouldSwap = false;
  else lastReplies.set(source.id, detail.serverResponse);
});

// Lets a part of a page that is too costly to poll update itself when an action starts or ends.
const announceActions = () => htmx.trigger(document.body, "actions-changed");
let lastStates = null;
document.addEventListener("htmx:afterSettle", ({ target }) => {
  if (target.id !== "shown-actions") return;
  const states = [...target.children].map((action) => action.className).join();
  if (states !== lastStates) announceActions();
  lastStates = states;
});

// Such a part has no next poll to wait for, so after a click it is asked again.
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.requestConfig.triggeringEvent?.type !== "actions-changed" || !isClicking()) return;
  detail.shouldSwap = false;
  setTimeout(announceActions, 1000);
});

// Polls go on while the next page loads, and a reply that loads a page would cancel that. No event says that
// a load was given up, so after a minute replies count again.
let leftAt = 0;
const isLeaving = () => Date.now() - leftAt < 60_000;
addEventListener("beforeunload", () => { leftAt = Date.now(); });
document.addEventListener("htmx:beforeOnLoad", (event) => {
  if (!loadsPage(event.detail.xhr)) return;
  if (isLeaving() || isClicking()) event.preventDefault();
  else leftAt = Date.now(); // not every browser fires beforeunload
});

let troubleAt = null;
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (loadsPage(detail.xhr)) return;
  const address = detail.pathInfo.requestPath;
  if (detail.successful) {
    if (troubleAt === address) say("");
  } else if (detail.xhr.status) {
    const page = new DOMParser().parseFromString(detail.xhr.responseText, "text/html");
    troubleAt = address;
    say(page.getElementById("error")?.textContent ?? `The console answered with status ${detail.xhr.status}.`);
  }
});

document.addEventListener("htmx:sendError", ({ detail }) => {
  if (isLeaving()) return;
  troubleAt = detail.pathInfo.requestPath;
  say("The console does not answer, so this page is out of date. Start it again from your terminal.");
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
