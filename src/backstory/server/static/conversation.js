// One conversation: how its budget is spent, its transcript, and the panel that explains a turn.

import { eraseConversation, itemButtons } from "./actions.js";
import { call, link } from "./api.js";
import { count, el, empty, number, prose, reporting, tag, time } from "./dom.js";
import { hitCard, verbatim } from "./memories.js";

const PARTS = {
  instructions: "Instructions",
  summary: "Summary",
  messages: "Messages",
  tools: "Tool steps",
  recall: "Recall",
  reply: "Reply",
};
const ROLES = { user: "User", assistant: "Assistant", tool: "Tool result", system: "System" };
const AFTER_TARGET = 30;

export async function conversationView({ chat, at, why }) {
  const read = (before) => call("GET", "inspect/transcript", { conversation: chat, before });
  let transcript = await read();
  const target = Number(at ?? why);
  const jumped = transcript.more && target < transcript.lines[0].seq;
  if (jumped) transcript = await read(target + AFTER_TARGET);
  const { lines, title } = transcript;
  const erase = el("button.risky", { onclick: () => eraseConversation(chat, title ?? chat) }, "Erase");
  const heading = el(".heading", el("", el("h1", title ?? chat), title && el("p.muted", chat)), erase);
  if (!lines.length) return el(".page", heading, empty("No messages", el("p", "Nothing is stored under this id.")));
  return el(
    ".page",
    el(".pinned-head", heading, budget(transcript.spending)),
    el("ol.transcript", page(transcript, Infinity, chat, read)),
    jumped && el("a.button", { href: link({ chat }) }, "Jump to the newest"),
  );
}

function budget(spending) {
  const parts = Object.keys(PARTS).filter((part) => spending[part]);
  const used = parts.reduce((sum, part) => sum + (part === "reply" ? 0 : spending[part]), 0);
  const segment = (part, size) => {
    const node = el(`span.${part}`);
    node.style.flexGrow = size;
    return node;
  };
  const segments = parts.map((part) => segment(part, spending[part]));
  segments.splice(-1, 0, segment("free", Math.max(spending.limit - spending.reply - used, 0)));
  const total = `about ${number(used)} of ${number(spending.limit)} tokens`;
  return el(
    "section.budget",
    { "aria-label": "Budget" },
    el(".meta", el("strong", "Next prompt"), total, spending.model && tag(spending.model)),
    el(".bar", { "aria-hidden": "true" }, segments),
    el("ul.legend", parts.map((part) => el("li", el(`i.${part}`), `${PARTS[part]} `, el("b", number(spending[part]))))),
  );
}

// The items of one page of entries. `next` is the seq that the page after it starts with.
function page({ lines, more, digest, trimmed_through: trim }, next, chat, read) {
  const summarised = digest?.covers_through ?? 0;
  const items = lines.map((line, i) => {
    const endsHere = (mark) => line.seq <= mark && mark < (lines[i + 1]?.seq ?? next);
    return [
      entry(line, chat, line.seq <= Math.max(summarised, trim)),
      endsHere(summarised) && summary(digest),
      trim > summarised && endsHere(trim) && el("li.watermark", el("p.rule", `Trimmed through #${trim}, without a summary`)),
    ];
  });
  if (!more) return items;
  const onclick = reporting(async () => {
    const first = lines[0].seq;
    earlier.replaceWith(...el("ol", page(await read(first), first, chat, read)).children);
  });
  const earlier = el("li.earlier", el("button", { onclick }, "Show earlier messages"));
  return [earlier, items];
}

function summary(digest) {
  const facts = `stands in for ${count(digest.replaced_messages, "message")} · by ${digest.model}`;
  return el(
    "li.watermark",
    el("p.rule", `Summarised through #${digest.covers_through}`),
    el(".card.digest", el(".meta", el("strong", "Summary"), facts), prose(digest.summary)),
  );
}

function entry(line, chat, past) {
  const classes = [line.role, (past || line.aside) && "past", line.aside && "aside"].filter(Boolean).join(".");
  const why = { id: `why-${line.seq}`, href: link({ chat, why: line.seq }) };
  return el(
    `li.entry.${classes}`,
    { id: `entry-${line.seq}`, tabindex: "-1" },
    el(
      ".meta",
      el("strong", line.speaker ?? ROLES[line.role]),
      el("span", `#${line.seq}`),
      time(line.at, true),
      line.aside && tag("set aside by an edit"),
      line.side && tag("on a side branch"),
      line.left_out && tag("changed or deleted by the application"),
      line.interrupted && tag("interrupted", "warning"),
      itemButtons(line),
      line.role === "assistant" && line.text &&
        el(`a.why${line.recalled ? ".some" : ""}`, why, "Why?", line.recalled > 0 && ` · ${line.recalled} recalled`),
    ),
    line.role === "tool" ? code(line.text.slice(0, 200), line.text) : line.text && prose(line.text),
    line.calls.map((made) => code([el("b", made.name), ` ${made.arguments.slice(0, 200)}`], made.arguments)),
    !line.text && !line.calls.length && el("p.muted", "Reasoning, or another item with no text."),
  );
}

const code = (opening, whole) => el("details.fold.code", el("summary", opening), el("pre", whole));

export async function whyPanel({ chat, why }) {
  const close = el("a.button.quiet", { href: link({ chat }) }, "Close");
  const heading = el(".heading", el("h2", `Why #${why}?`), close);
  try {
    return [heading, explanation(await call("GET", "inspect/why", { conversation: chat, seq: why }))];
  } catch (error) {
    return [heading, el("p.muted", error.message)];
  }
}

function explanation({ question, hits, block, gone, earlier }) {
  const reason = (hit) => hit.why || "The same search no longer finds this.";
  return [
    question && [el("h3", "It was answering"), el("blockquote", prose(question.text))],
    el("h3", "Recalled into this turn"),
    hits.length > 0 && [el("ol.cards", hits.map((hit) => hitCard(hit, { reason: reason(hit) }))), verbatim(block)],
    gone > 0 &&
      el("p.muted", `${count(gone, "quote")} cannot be shown: forgotten, replaced or expired since, or another user's.`),
    !hits.length && !gone && el("p.muted", "Nothing new was recalled. The model had its instructions and this conversation."),
    earlier.length > 0 && [
      el("h3", "Recalled into earlier turns"),
      el("p.muted", "These stay in the prompt until their turn is summarised or trimmed."),
      el("ol.cards", earlier.map((hit) => hitCard(hit))),
    ],
  ];
}
