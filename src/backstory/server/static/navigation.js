// The ways to get around: the top bar, the list of users, and a user's conversations.

import { download, eraseUser } from "./actions.js";
import { NESTING, call, go, link, place, refresh } from "./api.js";
import { el, empty, fill, form, reporting, tag, time } from "./dom.js";

const PAGE = 50;

export function topBar(me) {
  const { namespace, user } = place();
  const brand = el("a.brand", { href: link({ user: null }) }, el("img", { src: "static/mark.svg", alt: "" }), "Backstory");
  if (!me) return brand;
  const own = me.namespace.join(NESTING);
  const box = { name: "namespace", value: namespace, "aria-label": "Namespace" };
  const choose = form(
    "namespace",
    (fields) => go({ namespace: fields.get("namespace"), user: null }),
    el("label", el("span", "Namespace"), el("input", { ...box, placeholder: own || "default" })),
  );
  const signOut = () => {
    sessionStorage.clear();
    go({ namespace: null, user: null });
  };
  return [
    brand,
    user && el("a.crumb", { href: link() }, user),
    el(".end", me.key ? [own && tag(own), el("button.quiet", { onclick: signOut }, "Sign out")] : choose),
  ];
}

export function signIn(error) {
  const submit = (fields) => {
    sessionStorage.setItem("key", fields.get("key").trim());
    refresh();
  };
  const box = { name: "key", type: "password", required: true, pattern: "\\s*bsk_\\w+\\s*", placeholder: "bsk_…" };
  return empty(
    "This server needs a key",
    el("p", "Make one with ", el("code", "backstory keys create"), ". This tab keeps it until it is closed."),
    form("row", submit, el("input", { ...box, autocomplete: "off", "aria-label": "Key" }), el("button.primary", "Sign in")),
    error.code === "invalid_key" && el("p.problem", { role: "alert" }, error.message),
  );
}

// A page of items, with a button for the next one if it is full.
async function paged(read, item, last = undefined) {
  const found = await read(last);
  const onclick = reporting(async () => more.replaceWith(...(await paged(read, item, found.at(-1)))));
  const more = el("li", el("button.quiet", { onclick }, "Show more"));
  return found.length < PAGE ? found.map(item) : [...found.map(item), more];
}

export async function usersView() {
  const item = (user) =>
    el("li", el("a.card.person", { href: link({ user }) }, el("i", { "aria-hidden": "true" }, [...user][0]), el("span", user)));
  const matching = (contains) => paged((after) => call("GET", "users", { contains, after, limit: PAGE }), item);
  const list = el("ul.people", await matching(""));
  if (!list.children.length) return welcome();
  const oninput = reporting(async ({ target }) => {
    const typed = target.value;
    const found = await matching(typed);
    if (typed === target.value) fill(list, found.length ? found : el("li.muted", "No user's id has that in it."));
  });
  const filter = el("input", { id: "query", type: "search", placeholder: "Find a user", "aria-label": "Find a user", oninput });
  return el(".page", el("h1", "Users"), filter, list);
}

function welcome() {
  const { namespace } = place();
  const example = `client = OpenAI(
    base_url="${new URL("v1", location.href)}",
    default_headers={
        "Backstory-User": "alex",
        "Backstory-Conversation": "first",
    },
)`;
  if (namespace) return empty("No users in this namespace", el("p", "Check its name, or clear it to see the default one."));
  return empty(
    "Nothing remembered yet",
    el("p", "Start the server with ", el("code", "--upstream"), ", point an SDK at it and say something:"),
    el("pre", example),
    el("p", "Using the library? Give this server the same ", el("code", "--store"), "."),
  );
}

export async function sidebar() {
  const read = (last) => call("GET", "inspect/conversations", { before: last?.id, before_at: last?.updated_at, limit: PAGE });
  const item = ({ id, title, opening, updated_at }) =>
    el(
      "li",
      el(
        "a.chat",
        { href: link({ chat: id }) },
        el("strong", title ?? id),
        time(updated_at),
        el("span", { dir: "auto" }, opening),
      ),
    );
  const chats = await paged(read, item);
  return [
    el("a.tab", { href: link({ view: "search" }) }, "Search", el("kbd", { "aria-hidden": "true" }, "/")),
    el("a.tab", { href: link({ view: "notes" }) }, "Notes"),
    el("h3", "Conversations"),
    el("ul.chats", chats.length ? chats : el("li.muted", "None yet.")),
    el(
      ".side-foot",
      el("button.quiet", { onclick: reporting(download) }, "Export"),
      el("button.quiet.risky", { onclick: eraseUser }, "Erase user"),
    ),
  ];
}

export function overview() {
  const keys = { "/": "search", "j k": "next and previous message", w: "why?", Esc: "close" };
  return empty(
    "Pick a conversation",
    el("p", "Then press “Why?” on a reply, to see what was recalled into it."),
    el("ul.keys", Object.entries(keys).map(([key, effect]) => el("li", el("kbd", key), effect))),
  );
}
