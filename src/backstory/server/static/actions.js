// Everything that changes memory, each behind a confirmation, and the export.

import { call, go, place, refresh, send } from "./api.js";
import { ask, count, el, prose, toast } from "./dom.js";

const quoted = (text) => text && el("blockquote", prose(text));

function tellErased(erased) {
  const kinds = { conversations: ["conversation"], entries: ["message"], digests: ["summary", "summaries"], notes: ["note"] };
  const parts = Object.entries(kinds).filter(([kind]) => erased[kind]);
  toast(`Erased ${parts.map(([kind, names]) => count(erased[kind], ...names)).join(", ") || "nothing"}.`);
}

export function pin(text) {
  ask({
    title: "Pin as a note",
    body: [
      el("p", "A pinned note is in every prompt of this user, so keep it short."),
      el("textarea", { name: "text", rows: 4, required: true, dir: "auto", "aria-label": "Note" }, text),
    ],
    verb: "Pin",
    async act(fields) {
      await call("POST", "notes", {}, { text: fields.get("text"), pinned: true });
      toast("Pinned.");
      refresh();
    },
  });
}

export function forget({ id, text }) {
  ask({
    title: "Forget this?",
    body: [quoted(text), el("p", "It leaves the log, the summaries that cover it and every later prompt, for good.")],
    verb: "Forget",
    danger: true,
    async act() {
      tellErased(await call("DELETE", `memories/${id}`));
      refresh();
    },
  });
}

export function eraseConversation(conversation, title) {
  ask({
    title: "Erase this conversation?",
    body: [quoted(title), el("p", "Its messages and summaries go for good. Notes and other conversations stay.")],
    verb: "Erase",
    danger: true,
    async act() {
      tellErased(await call("DELETE", "conversation", { conversation }));
      go({});
    },
  });
}

export function eraseUser() {
  const { user } = place();
  ask({
    title: "Erase this user?",
    body: [
      quoted(user),
      el("p", "Every conversation and note goes for good."),
      el("label", "Type “erase” to confirm", el("input", { required: true, pattern: "erase", autocomplete: "off" })),
    ],
    verb: "Erase everything",
    danger: true,
    async act() {
      tellErased(await call("DELETE", "user", { user }));
      go({ user: null });
    },
  });
}

export async function download() {
  const href = URL.createObjectURL(await (await send("GET", "export")).blob());
  el("a", { href, download: `backstory-${place().user}.jsonl` }).click();
  URL.revokeObjectURL(href);
}

export const itemButtons = (item, pinnable = true) =>
  el(
    ".item-buttons",
    pinnable && item.text && el("button.quiet", { onclick: () => pin(item.text) }, "Pin"),
    el("button.quiet.risky", { onclick: () => forget(item) }, "Forget"),
  );
