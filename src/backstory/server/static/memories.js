// The views across a user's conversations: search and notes. A hit looks the same wherever it is shown.

import { itemButtons } from "./actions.js";
import { call, go, link, refresh } from "./api.js";
import { el, empty, form, prose, tag, time } from "./dom.js";

export function hitCard(hit, { injected = false, reason = hit.why } = {}) {
  const source = hit.conversation
    ? el("a.source", { href: link({ chat: hit.conversation, at: hit.seq }) }, `${hit.conversation} #${hit.seq}`)
    : el("a.source", { href: link({ view: "notes" }) }, "Note");
  const meter = el("meter", { value: hit.score, "aria-label": "Score" });
  return el(
    "li.card.hit",
    el(".meta", source, time(hit.at), hit.speaker, injected && tag("would be recalled", "recall")),
    prose(hit.text),
    reason && el("p.reason", reason),
    el(".foot", el("span.score", meter, hit.score.toFixed(2)), itemButtons(hit, hit.why !== "pinned")),
  );
}

export const verbatim = (text) => el("details.fold", el("summary", "As the model sees it"), el("pre", text));

export async function searchView({ q }) {
  const box = { id: "query", name: "q", type: "search", value: q, autocomplete: "off", "aria-label": "Message" };
  const asking = form(
    "row",
    (fields) => go({ view: "search", q: fields.get("q") }),
    el("input", { ...box, placeholder: "Type what the user might say" }),
    el("button.primary", "Search"),
  );
  const hint = empty("Try a message", el("p", "See what it finds, and which of that a turn would put in the prompt."));
  return el(".page", el("h1", "Search"), asking, q ? await results(q) : hint);
}

async function results(q) {
  const [hits, recall] = await Promise.all([
    call("POST", "search", {}, { query: q, limit: 20 }),
    call("POST", "recall", {}, { message: q }),
  ]);
  const injected = new Set(recall.hits.map((hit) => hit.id));
  const all = [...hits, ...recall.hits.filter((hit) => !hits.some((other) => other.id === hit.id))];
  if (!all.length) return empty("Nothing found", el("p", "No message or note of this user comes close."));
  const verdict = {
    nothing: "None of these is close enough to go into a prompt.",
    skipped: "A turn would not search for this message.",
    failed: "Recall failed just now. The server's log says why.",
  }[recall.status];
  return [
    verdict ? el("p.muted", verdict) : verbatim(recall.text),
    el("ol.cards", all.map((hit) => hitCard(hit, { injected: injected.has(hit.id) }))),
  ];
}

export async function notesView() {
  const notes = (await call("GET", "notes")).reverse().sort((a, b) => b.pinned - a.pinned);
  const add = async (fields) => {
    await call("POST", "notes", {}, { text: fields.get("text"), pinned: fields.has("pinned") });
    refresh();
  };
  const adding = form(
    "row",
    add,
    el("input", { id: "note", name: "text", required: true, placeholder: "A fact to keep", "aria-label": "New note" }),
    el("label.check", el("input", { type: "checkbox", name: "pinned" }), "Pinned"),
    el("button.primary", "Add"),
  );
  const hint = el("p", "A note is recalled when it is relevant. A pinned one is in every prompt.");
  return el(".page", el("h1", "Notes"), adding, notes.length ? el("ol.cards", notes.map(noteCard)) : empty("No notes yet", hint));
}

function noteCard(note) {
  const facts = [
    time(note.at),
    note.pinned && tag("pinned", "recall"),
    note.key && tag(`key: ${note.key}`),
    note.tags.map((name) => tag(name)),
    note.expires && el("span", "until ", time(note.expires)),
  ];
  return el("li.card", prose(note.text), el(".foot", el(".meta", facts), itemButtons(note, !note.pinned)));
}
