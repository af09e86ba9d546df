// Shows whatever the URL names, keeps it current, and handles the keyboard.
//
// A view is `{ node, update(place) }`. It is made once for its page, and from then on only updated, so that scrolling,
// focus and what is typed stay. An update may return something to do once the view is on the screen.

import { call, link, note, place, refresh } from "./api.js";
import { conversationView } from "./conversation.js";
import { byId, el, empty, fill, focus, show } from "./dom.js";
import { notesView, searchView } from "./memories.js";
import { sidebar, signIn, topBar, usersView } from "./navigation.js";
import { forgetView, profileView } from "./profile.js";
import { closeWhy, whyPanel } from "./why.js";

const VIEWS = { search: searchView, notes: notesView, forget: forgetView };
const POLL = 2000; // milliseconds, as is the next
const SLOW = 1500;

const REGIONS = {
  side: { fields: [], make: (here) => here.user && sidebar() },
  main: { fields: ["chat", "view"], make: mainView },
  why: { fields: ["chat", "why"], make: (here) => here.chat && here.why && whyPanel(here) },
};

let views = {}; // by region, each with the `page` that it was made for
let newest = 0; // a slow answer must not replace a later one
let [version, failed, drawing] = [null, null, 0];

function mainView(here) {
  if (!here.user) return usersView();
  return here.chat ? conversationView(here) : (Object.hasOwn(VIEWS, here.view) ? VIEWS[here.view] : profileView)();
}

function drawTop(me) {
  const { namespace, user } = place();
  show(byId("top"), { me, namespace, user, hasKey: Boolean(sessionStorage.getItem("key")) }, topBar);
}

const readVersion = () => (place().user ? call("GET", "inspect/version") : Date.now());

async function draw() {
  const turn = ++newest;
  const slow = setTimeout(() => turn === newest && (byId("trouble").textContent = "Waiting for the server…"), SLOW);
  drawing++;
  try {
    const me = await call("GET", "me");
    if (me.bound_to_user && !place().user) note({ user: me.user });
    const seen = await readVersion();
    if (turn !== newest) return;
    const here = place();
    const next = Object.entries(REGIONS).map(([region, { fields, make }]) => {
      const page = JSON.stringify(["namespace", "user", ...fields].map((field) => here[field]));
      return [region, views[region]?.page === page ? views[region] : { page, ...make(here) }];
    });
    const then = await Promise.all(next.map(([, view]) => view.update?.(here)));
    if (turn !== newest) return;
    drawTop(me);
    arrange(here, Object.fromEntries(next));
    for (const each of then) if (typeof each === "function") each();
    [version, failed, byId("trouble").textContent] = [seen, null, ""];
  } catch (error) {
    if (turn === newest) fail(error);
  } finally {
    clearTimeout(slow);
    drawing--;
  }
}

// Puts new views on the screen, and the focus where the next key should go.
function arrange(here, next) {
  const [before, isNew] = [views, (region) => next[region] !== before[region]];
  views = next;
  for (const region of Object.keys(REGIONS).filter(isNew)) fill(byId(region), next[region].node).hidden = !next[region].node;
  document.body.classList.toggle("in-menu", here.view === "menu");
  const current = link({ chat: here.chat, view: here.view });
  for (const a of byId("side").querySelectorAll("a")) a.ariaCurrent = a.getAttribute("href") === current ? "page" : null;
  if (isNew("main")) {
    byId("main").scrollTop = 0;
    focus(byId("query") ?? byId("main"));
  }
  if (isNew("why") && here.why) focus(byId("why"));
  else if (isNew("why") && !isNew("main")) focus(byId(`why-${JSON.parse(before.why.page).at(-1)}`) ?? byId("main"));
}

// A fault that may pass leaves the page as it is, and is tried again. A refusal takes the page's place.
function fail(error) {
  const mayPass = !(error.status < 500);
  const isSamePage = views.main?.page === JSON.stringify(["namespace", "user", "chat", "view"].map((field) => place()[field]));
  failed = { mayPass };
  drawTop(null);
  byId("trouble").textContent = mayPass && isSamePage ? `${error.message} Trying again…` : "";
  if (mayPass && isSamePage) return;
  const ways = el(".buttons", el("button", { onclick: refresh }, "Try again"), el("a.button", { href: "#" }, "Go to the start"));
  show(byId("main"), [error.message, error.code], () => (error.status === 401 ? signIn(error) : empty("That did not load", el("p", error.message), ways)));
  views = {};
  byId("side").hidden = byId("why").hidden = true;
  document.body.classList.remove("in-menu");
}

async function poll() {
  try {
    const isDue = !document.hidden && !drawing && (failed?.mayPass ?? true);
    if (isDue && (failed || (await readVersion()) !== version) && !drawing) await draw();
  } catch (error) {
    fail(error);
  }
  setTimeout(poll, POLL);
}

function step(by) {
  const entries = [...document.querySelectorAll(".entry")];
  const at = entries.indexOf(document.activeElement.closest(".entry"));
  const inView = entries.findLast((entry) => entry.getBoundingClientRect().top < innerHeight);
  (at < 0 ? inView : entries[at + by])?.focus();
}

const KEYS = {
  "/": () => (byId("query") ? byId("query").focus() : place().user && (location.hash = link({ view: "search" }))),
  c: () => byId("side").querySelector("input")?.focus(),
  j: () => step(1),
  k: () => step(-1),
  w: () => document.activeElement.closest(".entry")?.querySelector(".why")?.click(),
  Escape: () => place().why && closeWhy(),
};

addEventListener("keydown", (event) => {
  const busy = event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, dialog");
  if (busy || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});
addEventListener("hashchange", () => {
  document.querySelector("dialog")?.close(); // or it would act on the user that the URL names now
  draw();
});
addEventListener("refresh", draw);
byId("main").addEventListener("scrollend", () => !drawing && views.main?.scrolled?.());
drawTop(null);
draw().then(() => setTimeout(poll, POLL));
