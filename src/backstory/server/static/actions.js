// Everything that changes memory, and the export. What cannot be undone is confirmed first.

import { ask, button, toast } from "./acting.js";
import { call, go, place, refresh, send } from "./api.js";
import { count, el, number, prose } from "./dom.js";

const quoted = (text) => text && el("blockquote", { tabindex: 0 }, prose(text));

function counted(erased) {
  const kinds = {
    conversations: ["conversation"],
    entries: ["message"],
    digests: ["summary", "summaries"],
    notes: ["note"],
    details: ["title or other detail", "titles or other details"],
  };
  const parts = Object.entries(kinds).filter(([kind]) => erased[kind]);
  return parts.map(([kind, names]) => count(erased[kind], ...names)).join(", ") || "nothing";
}

// Runs a change, says that it is done, and has the page brought up to date.
async function change(told, ...request) {
  const answer = await call(...request);
  toast(typeof told === "function" ? told(answer) : told);
  refresh();
}

const tellErased = (erased) => `Erased ${counted(erased)}.`;

export const pinButton = (id, pinned) =>
  button(".quiet", pinned ? "Unpin" : "Pin", () => change(pinned ? "Unpinned." : "Pinned.", pinned ? "DELETE" : "PUT", `pins/${id}`));

export const forgetButton = (id) => button(".quiet.risky", "Forget", () => forget([id]));

export async function forget(ids) {
  const { erased, texts } = await call("POST", "inspect/going", {}, { ids });
  ask({
    title: "Forget this?",
    body: [
      el("p", `This erases ${counted(erased)} for good, each one whole, with all that was derived from them:`),
      el(".going", texts.map(quoted)),
    ],
    verb: "Forget",
    danger: true,
    act: () => change(tellErased, "POST", "forget", {}, { ids }),
  });
}

export const correctButton = (label, { id, text }, hint) =>
  button(".quiet", label, () =>
    ask({
      title: `${label} this`,
      body: [el("p", hint), el("textarea", { name: "text", rows: 4, required: true, dir: "auto", "aria-label": "Text" }, text)],
      verb: "Save",
      act: (fields) => change("Saved.", "POST", "notes", {}, { text: fields.get("text"), replaces: id }),
    }),
  );

export const dismissButton = ({ id, text }) =>
  button(".quiet", "Dismiss", () =>
    ask({
      title: "Dismiss this fact?",
      body: [quoted(text), el("p", "It leaves the profile for good. Its message stays, and a search can still find that.")],
      verb: "Dismiss",
      act: () => change("Dismissed.", "DELETE", `profile/${id}`),
    }),
  );

export const addNote = (note) => change("Added.", "POST", "notes", {}, note);

export function eraseConversation(conversation, name) {
  ask({
    title: "Erase this conversation?",
    body: [quoted(name), el("p", "Its messages and summaries go for good. Notes and other conversations stay.")],
    verb: "Erase",
    danger: true,
    async act() {
      toast(tellErased(await call("DELETE", "conversation", { conversation })));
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
      toast(tellErased(await call("DELETE", "user", { user })));
      go({ user: null });
    },
  });
}

export async function download() {
  const { user } = place(); // the reader may have moved on by the time that it is here
  toast(`Exporting ${user}…`, true);
  const reader = (await send("GET", "export")).body.getReader();
  const chunks = [];
  for (let bytes = 0, chunk; !(chunk = await reader.read()).done; chunks.push(chunk.value)) {
    bytes += chunk.value.length;
    toast(`Exporting ${user}: ${number(Math.ceil(bytes / 1000))} kB`, true);
  }
  const href = URL.createObjectURL(new Blob(chunks));
  el("a", { href, download: `backstory-${user}.jsonl` }).click();
  URL.revokeObjectURL(href);
  toast(`Exported ${user}.`);
}
