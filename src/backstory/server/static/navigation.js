// The ways to get around: the top bar, the list of users, and a user's conversations.

import { button, form } from "./acting.js";
import { download, eraseUser } from "./actions.js";
import { NESTING, call, go, link, note, place, refresh } from "./api.js";
import { el, empty, tag, time } from "./dom.js";
import { forwards, pager } from "./paging.js";

const PAGE = 50;

// `me` is null until the server has answered. The way out is there all the same.
export function topBar({ me, namespace, user, hasKey }) {
  const brand = el("a.brand", { href: link({ user: null }) }, el("img", { src: "static/mark.svg", alt: "" }), el("span", "Backstory"));
  const own = me?.namespace.join(NESTING);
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
    user && [el("a.crumb", { href: link() }, user), el("a.button.quiet.menu", { href: link({ view: "menu" }) }, "Menu")],
    el(".end", hasKey ? [own && tag(own), el("button.quiet", { onclick: signOut }, "Sign out")] : choose),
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

// A list with a box that narrows it. What is typed there is kept in the URL, as `field`.
function filtered({ field, label, list, fetchAfter, ...rest }) {
  const input = el("input", { type: "search", placeholder: label, "aria-label": label, value: place()[field] });
  const read = forwards((last, limit) => fetchAfter(last, { contains: input.value, limit }));
  const pages = pager({ list, read, size: PAGE, later: "Show more", ...rest });
  const none = el("p.muted", { hidden: true }, "None.");
  const settle = () => (none.hidden = list.children.length > 0);
  input.oninput = () => {
    note({ [field]: input.value });
    pages.load({}).then(settle, refresh);
  };
  return { input, node: [pages.node, none], update: () => pages.reload().then(settle) };
}

export function usersView() {
  const draw = (user) =>
    el("li", el("a.card.person", { href: link({ user }) }, el("i", { "aria-hidden": "true" }, [...user][0]), el("span", user)));
  const fetchAfter = (after, query) => call("GET", "users", { after, ...query });
  const list = el("ul.people");
  const users = filtered({ field: "q", label: "Find a user", list, fetchAfter, key: (user) => user, draw });
  users.input.id = "query";
  const [page, greeting] = [el(".page", el("h1", "Users"), users.input, users.node), welcome()];
  async function update() {
    await users.update();
    page.hidden = !list.children.length && !users.input.value;
    greeting.hidden = !page.hidden;
  }
  return { node: [page, greeting], update };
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

export function sidebar() {
  const fetchAfter = (last, query) => call("GET", "inspect/conversations", { before: last?.id, before_at: last?.updated_at, ...query });
  const draw = ({ id, name, opening, updated_at }) => {
    const words = [el("strong", { dir: "auto" }, name), time(updated_at), opening && el("span", { dir: "auto" }, opening)];
    return el("li", el("a.chat", { href: link({ chat: id }), title: id }, words));
  };
  const chats = filtered({ field: "filter", label: "Filter conversations", list: el("ul"), fetchAfter, key: ({ id }) => id, draw });
  const tab = (label, view, key) => el("a.tab", { href: link({ view }) }, label, key && el("kbd", { "aria-hidden": "true" }, key));
  const node = [
    [tab("Profile"), tab("Search", "search", "/"), tab("Notes", "notes")],
    el("h3", "Conversations"),
    chats.input,
    el(".chats.scrolls", chats.node),
    el(".side-foot", button(".quiet", "Export", download), el("button.quiet.risky", { onclick: eraseUser }, "Erase user")),
  ];
  return { node, update: chats.update };
}
