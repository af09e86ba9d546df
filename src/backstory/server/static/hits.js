// A message or note that was found. It looks the same wherever it is shown.

import { call, link } from "./api.js";
import { el, fold, prose, time } from "./dom.js";

// Returns the hits, each with the name of its conversation.
export async function named(hits) {
  const ids = [...new Set(hits.map((hit) => hit.conversation).filter(Boolean))];
  const names = ids.length ? await call("POST", "inspect/names", {}, { ids }) : [];
  return hits.map((hit) => ({ ...hit, name: names[ids.indexOf(hit.conversation)] }));
}

export function source({ conversation, name, seq }, user = undefined) {
  const whose = user ? { user } : {};
  if (!conversation) return el("a.source", { href: link({ ...whose, view: "notes" }) }, "Note");
  const href = link({ ...whose, chat: conversation, at: seq });
  return el("a.source", { href }, el("span", { dir: "auto" }, name ?? conversation), seq && ` #${seq}`);
}

export function hitCard(hit, { tags, reason = hit.why, buttons, user } = {}) {
  const meter = el("meter", { value: hit.score, "aria-label": "Score" });
  return el(
    "li.card.hit",
    el(".meta", source(hit, user), time(hit.at), hit.speaker, tags),
    prose(hit.text),
    reason && el("p.reason", reason),
    el(".foot", el("span.score", meter, hit.score.toFixed(2)), el(".item-buttons", buttons)),
  );
}

export const verbatim = (text, opening = "As the model sees it") => fold(opening, el("pre", text));
