// Draws whatever the URL names, redrawing only the regions that changed, and handles the keyboard.

import { call, link, place, refresh } from "./api.js";
import { conversationView, whyPanel } from "./conversation.js";
import { byId, el, empty, fill } from "./dom.js";
import { notesView, searchView } from "./memories.js";
import { overview, sidebar, signIn, topBar, usersView } from "./navigation.js";

let drawn = null; // the place on screen
let newest = 0; // a slow answer must not replace a later one

function mainView(here) {
  if (!here.user) return usersView();
  if (here.chat) return conversationView(here);
  if (here.view === "search") return searchView(here);
  return here.view === "notes" ? notesView() : overview();
}

async function draw(everything) {
  const turn = ++newest;
  try {
    const me = await call("GET", "me");
    if (me.bound_to_user && !place().user) history.replaceState(null, "", link({ user: me.user }));
    const here = place();
    const moved = (...fields) => !drawn || ["namespace", "user", ...fields].some((f) => drawn[f] !== here[f]);
    const newPage = moved("chat", "view", "q");
    const missing = (here.at ?? here.why) && !byId(`entry-${here.at ?? here.why}`);
    const [side, main, why] = await Promise.all([
      here.user && (everything || moved()) && sidebar(),
      (everything || newPage || missing || (drawn.at && !here.at && !here.why)) && mainView(here),
      here.chat && here.why && whyPanel(here),
    ]);
    if (turn !== newest) return;
    const focused = document.activeElement.id;
    fill(byId("top"), topBar(me));
    if (side) fill(byId("side"), side);
    if (main) fill(byId("main"), main);
    arrange(here, why);
    direct(here, newPage, focused);
    drawn = here;
  } catch (error) {
    if (turn !== newest) return;
    drawn = null;
    const retry = el("button", { onclick: refresh }, "Try again");
    fill(byId("top"), topBar(null));
    fill(byId("main"), error.status === 401 ? signIn(error) : empty("That did not load", el("p", error.message), retry));
    arrange({}, null);
  }
}

function arrange(here, why) {
  fill(byId("why"), why).hidden = !why;
  byId("side").hidden = !here.user;
  document.body.classList.toggle("at-home", Boolean(here.user) && !here.chat && !here.view);
  const current = link({ chat: here.chat, view: here.view });
  for (const a of byId("side").querySelectorAll("a")) a.ariaCurrent = a.getAttribute("href") === current ? "page" : null;
  document.querySelector(".entry.chosen")?.classList.remove("chosen");
}

// Scrolls to what the URL points at, and puts the focus where the next key should go.
function direct(here, newPage, focused) {
  const main = byId("main");
  const chosen = byId(`entry-${here.why ?? here.at}`);
  chosen?.classList.add("chosen");
  if (newPage) main.scrollTop = here.chat ? main.scrollHeight : 0;
  chosen?.scrollIntoView({ block: newPage ? "center" : "nearest" });
  const closed = !newPage && drawn.why && byId(`why-${drawn.why}`);
  const arrived = newPage && (byId("query") || (drawn && main));
  (here.why ? byId("why") : closed || chosen || arrived || byId(focused))?.focus({ preventScroll: true });
}

function step(by) {
  const entries = [...document.querySelectorAll(".entry")];
  const at = entries.indexOf(document.activeElement.closest(".entry"));
  (at < 0 ? entries.at(-1) : entries[at + by])?.focus();
}

const KEYS = {
  "/": () => (byId("query") ? byId("query").focus() : place().user && (location.hash = link({ view: "search" }))),
  j: () => step(1),
  k: () => step(-1),
  w: () => document.activeElement.closest(".entry")?.querySelector(".why")?.click(),
  Escape: () => place().why && (location.hash = link({ chat: place().chat })),
};

addEventListener("keydown", (event) => {
  const busy = event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, dialog");
  if (busy || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
});
addEventListener("hashchange", () => {
  document.querySelector("dialog")?.close(); // or it would act on the user that the URL names now
  draw(false);
});
addEventListener("refresh", () => draw(true));
draw(true);
