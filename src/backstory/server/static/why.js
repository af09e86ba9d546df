// The panel that says what the prompt of a reply held, and the bar that shows how a prompt spent its window.

import { call, link, place } from "./api.js";
import { count, el, fold, number, prose, show, tag } from "./dom.js";
import { hitCard, named, verbatim } from "./hits.js";

const PARTS = { instructions: "Instructions", summary: "Summary", messages: "Messages", recall: "Briefing and recall", reply: "Reply" };

export function budget(title, spending) {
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
    { "aria-label": title },
    el(".meta", el("strong", title), total, spending.model && tag(spending.model)),
    el(".bar", { "aria-hidden": "true" }, segments),
    el("ul.legend", parts.map((part) => el("li", el(`i.${part}`), `${PARTS[part]} `, el("b", number(spending[part]))))),
  );
}

export const closeWhy = () => (location.hash = link({ ...place(), why: null }));

export function whyPanel({ chat, why }) {
  const body = el("");
  async function update() {
    try {
      const found = await call("GET", "inspect/why", { conversation: chat, seq: why });
      const own = found.quoted.filter((each) => !each.owner);
      (await named(own.map((each) => each.hit))).forEach((hit, i) => (own[i].hit = hit));
      show(body, found, explanation);
    } catch (error) {
      if (!(error.status < 500)) throw error;
      show(body, error.message, (message) => el("p.muted", message));
    }
  }
  const close = el("button.quiet", { onclick: closeWhy }, "Close");
  return { node: [el(".heading", el("h2", `Why #${why}?`), close), body], update };
}

function explanation({ known, question, quoted, block, gone, hidden, spending, ...history }) {
  if (known === "nothing") {
    return el("p.muted", "What this prompt held cannot be known. The reply was appended or imported, or its question was forgotten.");
  }
  const section = (title, wanted) => {
    const cards = quoted.filter(wanted).map(card);
    return cards.length > 0 && [el("h3", title), el("ol.cards", cards)];
  };
  const asked = question?.parts.filter((part) => part.kind === "text").map((part) => prose(part.text));
  return [
    el("h3", "It was answering"),
    question ? el("blockquote", { tabindex: 0 }, asked) : el("p.muted", "A message that has since been forgotten."),
    section("In the briefing", (each) => each.briefed && !each.earlier),
    section("Recalled into this turn", (each) => !each.briefed && !each.earlier),
    block && verbatim(block),
    question && !block && !gone && !hidden && el("p.muted", "Nothing was added to this message."),
    gone > 0 && el("p.muted", `The prompt had ${count(gone, "more quote")}, erased since. What that was can no longer be known.`),
    hidden > 0 && el("p.muted", `The prompt had ${count(hidden, "quote")} of another user, which this key may not see.`),
    section("With earlier messages of this prompt", (each) => each.earlier),
    el("h3", "The rest of the prompt"),
    known === "all"
      ? [rest(history), budget("This prompt", spending)]
      : el("p.muted", "It cannot be known: the application or the provider held the history, or an older release took the turn."),
  ];
}

function card({ hit, briefed, earlier, owner, withdrawn }) {
  const tags = [owner && tag(`from ${owner}`), withdrawn && tag("set aside or replaced since")];
  const unfound = briefed || earlier || owner || withdrawn ? "" : "The same search no longer finds this.";
  return hitCard(hit, { tags, reason: hit.why || unfound, user: owner });
}

function rest({ start, summarised_through: through, summary }) {
  const lost = el("p.muted", `It had a summary through #${through}. That has been erased or replaced, and can no longer be known.`);
  return [
    through > 0 && (summary ? fold(`The summary through #${through}`, el("pre", summary)) : lost),
    start > through && el("p.muted", `Messages ${through ? `#${through + 1} to` : "up to"} #${start} were trimmed, with no summary.`),
    el("p.muted", start ? `It had the messages after #${start}.` : "It had the conversation from its start."),
  ];
}
