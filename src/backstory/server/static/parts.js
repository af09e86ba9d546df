// Lays out what a message holds. Text stays text, and nothing is fetched from another host.

import { count, el, fold, prose } from "./dom.js";

const FENCED = /^ {0,3}```[^\n`]*\n([^]*?)(?:^ {0,3}```[ \t]*$|$(?![^]))/m;
const TABLE = /^(\|.*\|[ \t]*\n\|[ \t:|-]+\|[ \t]*(?:\n\|.*\|[ \t]*)*)$/m;
const OWN_IMAGE = /^data:image\/[\w.+-]+;base64,/;

// Splitting on a pattern with one group gives what is outside it and inside it in turn.
const alternating = (text, pattern, outside, inside) => text.split(pattern).map((piece, i) => (i % 2 ? inside : outside)(piece));

export function laidOut(text) {
  const paragraph = (piece) => piece.trim() && prose(piece.replace(/^\n+|\n+$/g, ""));
  return alternating(text, FENCED, (rest) => alternating(rest, TABLE, paragraph, table), (code) => el("pre.code", code));
}

function table(text) {
  const cells = (line) => line.trim().slice(1, -1).split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
  const [head, , ...rows] = text.split("\n").map(cells);
  const row = (kind) => (values) => el("tr", values.map((value) => el(kind, { dir: "auto" }, value)));
  return el(".table", { tabindex: 0 }, el("table", el("thead", row("th")(head)), el("tbody", rows.map(row("td")))));
}

const folded = (label, text) => fold([el("b", label), ` ${text.slice(0, 200)}`], el("pre", text || "(nothing that can be read)"));

const KINDS = {
  text: ({ text }) => laidOut(text),
  thinking: ({ text }) => fold(el("b", "Thinking"), text ? el(".thinking", laidOut(text)) : el("pre", "Encrypted by the provider.")),
  call: ({ label, text }) => folded(label, text),
  result: ({ label, text }) => folded(`result of ${label}`, text),
  provider: ({ label, text }) => folded(`${label}, by the provider`, text),
  file: () => el("p.muted", "A file. Its JSON has what was sent."),
  image({ text, left }) {
    if (left) return el("p.muted", "A large image.");
    return OWN_IMAGE.test(text) ? el("img", { src: text, alt: "An image in this message" }) : el("p.muted", `An image at ${text}`);
  },
};

export function parts(all) {
  const rest = (part) => part.left > 0 && part.kind !== "image" && el("p.muted", `${count(part.left, "more character")}.`);
  return all.length ? all.map((part) => [KINDS[part.kind](part), rest(part)]) : el("p.muted", "An item with no text.");
}
