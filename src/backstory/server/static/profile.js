// A user's own page: what is known of them, the briefing that it makes, and forgetting a subject.

import { button, form } from "./acting.js";
import { correctButton, dismissButton, forget, forgetButton, pinButton } from "./actions.js";
import { call, go, link } from "./api.js";
import { count, el, empty, prose, show, sync, tag, time } from "./dom.js";
import { named, source, verbatim } from "./hits.js";

const KINDS = {
  health: "Health",
  diet: "Diet",
  limit: "Limits",
  identity: "Who they are",
  home: "Home",
  household: "Household",
  work: "Work",
  tools: "Tools",
  style: "How to answer",
  taste: "Tastes",
  other: "Other",
};

export function profileView() {
  const briefing = el("");
  const groups = Object.entries(KINDS).map(([kind, title]) => {
    const list = el("ol.facts");
    return { kind, list, node: el("section.kind", el("h3", title), list) };
  });
  const nothing = empty("Nothing is known yet", el("p", "Facts appear here once this user says something lasting about themselves."));
  const heading = el(".heading", el("h1", "Profile"), el("a.button", { href: link({ view: "forget" }) }, "Forget a subject"));
  async function update() {
    const facts = await call("GET", "inspect/profile");
    const { text, status } = await call("GET", "briefing");
    for (const { kind, list, node } of groups) {
      node.hidden = !sync(list, facts.filter(({ fact }) => fact.kind === kind), ({ fact }) => fact.id, factRow).children.length;
    }
    nothing.hidden = facts.length > 0;
    show(briefing, { text, status }, () => [
      text && verbatim(text, "The briefing, as the model gets it"),
      status === "failed" && el("p.muted", "The briefing failed just now. The server's log says why."),
    ]);
  }
  return { node: el(".page", heading, briefing, groups.map((group) => group.node), nothing), update };
}

function factRow({ fact, places, pinned }) {
  const hint = "Your words take its place in the profile. Its message stays as it is.";
  return el(
    "li.fact",
    el(".line", prose(fact.text), el(".item-buttons", [
      correctButton("Correct", fact, hint),
      dismissButton(fact),
      pinButton(fact.id, pinned),
      forgetButton(fact.id),
    ])),
    el(
      ".meta",
      time(fact.at),
      fact.speaker,
      pinned && tag("pinned", "recall"),
      fact.origin === "learned" && tag("learned"),
      fact.origin === "note" ? source({}) : places.map((each) => source(each)),
      fact.sources.length > places.length && `and ${fact.sources.length - places.length} more`,
    ),
    fact.replaced.map((old) => el(".meta.replaced", "Replaced", el("s", { dir: "auto" }, old.text), time(old.at))),
  );
}

export function forgetView() {
  const input = el("input", { id: "query", name: "q", type: "search", required: true, autocomplete: "off", "aria-label": "Subject" });
  input.placeholder = "A telling word, such as diabet";
  const asking = form("row", (fields) => go({ view: "forget", q: fields.get("q") }), input, el("button.primary", "Find"));
  const [list, total] = [el("ol.cards"), el("p.muted")];
  const chosen = () => [...list.querySelectorAll(":checked")].map((box) => box.value);
  const erase = button(".danger", "Forget the chosen", async () => chosen().length && forget(chosen()));
  let asked;
  async function update({ q }) {
    if (q !== asked) input.value = asked = q ?? "";
    const hits = q ? await named(await call("POST", "mentions", {}, { text: q })) : [];
    erase.hidden = !sync(list, hits, (hit) => hit.id, mention).children.length;
    const hint = "This finds every stored place that holds a text: messages on any branch, thinking, tools, summaries, titles and notes.";
    total.textContent = q ? `${count(hits.length, "place")} with “${q}”.` : hint;
  }
  return { node: el(".page", el("h1", "Forget a subject"), asking, el(".heading", total, erase), list), update };
}

function mention(hit) {
  const box = el("label.check", el("input", { type: "checkbox", checked: true, value: hit.id }), el("strong", hit.why));
  return el("li.card.mention", el(".meta", box, source(hit), time(hit.at), hit.speaker), prose(hit.text));
}
