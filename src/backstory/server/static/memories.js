// The views across a user's conversations: search and notes.

import { form } from "./acting.js";
import { addNote, correctButton, forgetButton, pinButton } from "./actions.js";
import { call, go } from "./api.js";
import { el, empty, prose, show, sync, tag, time } from "./dom.js";
import { hitCard, named, verbatim } from "./hits.js";

const VERDICTS = {
  nothing: "None of these is close enough to go into a prompt.",
  skipped: "A turn would not search for this message.",
  failed: "Recall failed just now. The server's log says why.",
};

export function searchView() {
  const input = el("input", { id: "query", name: "q", type: "search", autocomplete: "off", "aria-label": "Message" });
  input.placeholder = "Type what the user might say";
  const asking = form("row", (fields) => go({ view: "search", q: fields.get("q") }), input, el("button.primary", "Search"));
  const [verdict, list] = [el(""), el("ol.cards")];
  const card = (hit) => hitCard(hit, { tags: hit.injected && tag("would be recalled", "recall"), buttons: forgetButton(hit.id) });
  let asked;
  async function update({ q }) {
    if (q !== asked) input.value = asked = q ?? "";
    const [found, recall] = q
      ? await Promise.all([call("POST", "search", {}, { query: q, limit: 20 }), call("POST", "recall", {}, { message: q })])
      : [[], { hits: [] }];
    const among = (hits, hit) => hits.some((other) => other.id === hit.id);
    const hits = await named([...found, ...recall.hits.filter((hit) => !among(found, hit))]);
    sync(list, hits.map((hit) => ({ ...hit, injected: among(recall.hits, hit) })), (hit) => hit.id, card);
    show(verdict, [q, hits.length, recall.status, recall.text], () => {
      if (!q) return empty("Try a message", el("p", "See what it finds, and which of that a turn would put in the prompt."));
      if (!hits.length) return empty("Nothing found", el("p", "No message or note of this user comes close."));
      return VERDICTS[recall.status] ? el("p.muted", VERDICTS[recall.status]) : verbatim(recall.text);
    });
  }
  return { node: el(".page", el("h1", "Search"), asking, verdict, list), update };
}

export function notesView() {
  const add = async (fields, node) => {
    await addNote({ text: fields.get("text"), pinned: fields.has("pinned") });
    node.reset();
  };
  const adding = form(
    "row",
    add,
    el("input", { id: "note", name: "text", required: true, placeholder: "A fact to keep", "aria-label": "New note" }),
    el("label.check", el("input", { type: "checkbox", name: "pinned" }), "Pinned"),
    el("button.primary", "Add"),
  );
  const [current, past] = [el("ol.cards"), el("ol.cards")];
  const none = empty("No notes yet", el("p", "A note is recalled when it is relevant. A pinned one is in every prompt."));
  const older = el("section.kind", el("h3", "Expired and replaced"), past);
  async function update() {
    const notes = await call("GET", "inspect/notes");
    const live = notes.filter(({ state }) => state === "current").sort((a, b) => b.note.pinned - a.note.pinned);
    none.hidden = sync(current, live, ({ note }) => note.id, noteCard).children.length > 0;
    older.hidden = !sync(past, notes.filter((each) => !live.includes(each)), ({ note }) => note.id, noteCard).children.length;
  }
  return { node: el(".page", el("h1", "Notes"), adding, current, none, older), update };
}

function noteCard({ note, state }) {
  const isCurrent = state === "current";
  const facts = [
    time(note.at),
    isCurrent ? note.pinned && tag("pinned", "recall") : tag(state),
    note.key && tag(`key: ${note.key}`),
    note.tags.map((name) => tag(name)),
    note.expires && el("span", "until ", time(note.expires)),
  ];
  const changes = [correctButton("Edit", note, "It keeps its key, tags, pin and expiry."), pinButton(note.id, note.pinned)];
  const buttons = el(".item-buttons", isCurrent && changes, forgetButton(note.id));
  return el("li.card.note", prose(note.text), el(".foot", el(".meta", facts), buttons));
}
