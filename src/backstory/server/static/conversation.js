// One conversation. The URL has the message that is chosen (`at` or `why`), and the one at the top of the screen (`top`).

import { button } from "./acting.js";
import { eraseConversation, forgetButton, pinButton } from "./actions.js";
import { call, link, note, place } from "./api.js";
import { byId, count, el, empty, fill, focus, prose, show, tag, time } from "./dom.js";
import { pager } from "./paging.js";
import { parts } from "./parts.js";
import { budget } from "./why.js";

const ROLES = { user: "User", assistant: "Assistant", tool: "Tool result", system: "System" };
const PAGE = 100;
const BEFORE_TARGET = 30;
const AT_THE_END = 40; // pixels

export function conversationView({ chat }) {
  const [main, head, list] = [byId("main"), el(".pinned-head"), el("ol.transcript")];
  const none = empty("No messages", el("p", "Nothing is stored under this id."));
  let drawn = null; // the place that was last shown

  async function read({ before, after, from, limit }) {
    const start = from ? from.seq - 1 : after?.seq;
    const page = await call("GET", "inspect/transcript", { conversation: chat, before: before?.seq, after: start, limit });
    if (from && !page.lines.length && page.earlier) return read({ limit }); // it was the last, and is gone
    const { name, digest, spending } = page;
    show(head, { name, spending, through: digest?.covers_through }, (facts) => heading(chat, facts));
    return { items: withCuts(page), earlier: page.earlier, later: page.later };
  }
  const labels = { earlier: "Show earlier messages", later: "Show later messages" };
  const pages = pager({ list, read, key: (line) => line.seq, draw: (line) => item(line, chat), size: PAGE, ...labels });
  const isAtEnd = () => !pages.stretch().later && main.scrollHeight - main.scrollTop - main.clientHeight < AT_THE_END;
  const nearest = (seq) => [...list.querySelectorAll(".entry")].find((entry) => entry.dataset.seq >= Number(seq));

  async function update(here) {
    const target = here.top ?? here.why ?? here.at;
    const hasMoved = !drawn || target !== (drawn.top ?? drawn.why ?? drawn.at) || here.at !== drawn.at;
    const follows = drawn && isAtEnd();
    if (!hasMoved || (target && byId(`entry-${target}`)) || (!target && drawn?.why && follows)) await pages.reload();
    else await pages.load(target ? { from: { seq: Math.max(target - BEFORE_TARGET, 1) } } : {});
    none.hidden = list.children.length > 0;
    return () => {
      const before = drawn;
      drawn = here;
      const chosen = (here.why ?? here.at) && nearest(here.why ?? here.at);
      for (const entry of list.querySelectorAll(".entry")) entry.classList.toggle("chosen", entry === chosen);
      if (hasMoved && here.top) nearest(here.top)?.scrollIntoView({ block: "start" });
      else if (hasMoved && chosen) chosen.scrollIntoView({ block: before && here.why ? "nearest" : "start" });
      else if ((hasMoved && !before?.why) || follows) main.scrollTop = main.scrollHeight;
      if (chosen && !here.why && here.at !== before?.at) focus(chosen);
    };
  }

  function scrolled() {
    const edge = head.getBoundingClientRect().bottom;
    const top = [...list.querySelectorAll(".entry")].find((entry) => entry.getBoundingClientRect().bottom > edge + 24);
    const { at, why } = place();
    if (!top || !drawn || link(place()) !== link(drawn)) return; // a link has been followed, and is yet to be drawn
    note({ top: isAtEnd() && !at && !why ? null : top.dataset.seq });
    drawn = place();
  }
  return { node: el(".page", head, pages.node, none), update, scrolled };
}

function heading(chat, { name, spending, through }) {
  const jump = (label, at) => el("a.button.quiet", { href: link({ chat, at }) }, label);
  const jumps = [jump("Start", 1), through && jump("Summary", through), jump("Newest")];
  const erase = el("button.quiet.risky", { onclick: () => eraseConversation(chat, name) }, "Erase");
  const title = el("h1", { dir: "auto", title: chat }, name);
  return [el(".heading", title, el(".jumps", jumps, erase)), spending && budget("Last prompt", spending)];
}

// Gives each line the cuts that end at it, or at an erased entry just after it.
function withCuts({ lines, next_seq: next, digest, trimmed_through: trim }) {
  const summarised = digest?.covers_through ?? 0;
  return lines.map((line, i) => {
    const endsHere = (seq) => line.seq <= seq && seq < (lines[i + 1]?.seq ?? next ?? Infinity);
    const trimmed = trim > summarised && endsHere(trim) && trim;
    return { ...line, past: line.seq <= Math.max(summarised, trim), digest: endsHere(summarised) && digest, trimmed };
  });
}

function item(line, chat) {
  const { digest, trimmed } = line;
  const facts = digest && `stands in for ${count(digest.replaced_messages, "message")} · by ${digest.model}`;
  return el(
    "li",
    entry(line, chat),
    digest &&
      el(
        ".watermark",
        el("p.rule", `Summarised through #${digest.covers_through}`),
        el(".card.digest", el(".meta", el("strong", "Summary"), facts), prose(digest.summary)),
      ),
    trimmed && el(".watermark", el("p.rule", `Trimmed through #${trimmed}, without a summary`)),
  );
}

function entry(line, chat) {
  const classes = [line.role, (line.past || line.aside) && "past", line.aside && "aside"].filter(Boolean).join(".");
  const [body, raw] = [el(".parts", parts(line.parts)), el("pre.code", { hidden: true, tabindex: 0 })];
  const whole = () => call("GET", "inspect/entry", { conversation: chat, seq: line.seq });
  const expand = button(".quiet.expand", "Show all", async () => {
    fill(body, parts((await whole()).parts));
    focus(body);
  });
  const json = button(".quiet", "JSON", async () => {
    raw.textContent = raw.hidden ? JSON.stringify((await whole()).message, null, 2) : "";
    raw.hidden = !raw.hidden;
  });
  if (line.parts.some((part) => part.left)) body.append(expand);
  const canPin = !line.aside && !line.muted && line.parts.some((part) => part.kind === "text");
  return el(
    `article.entry.${classes}`,
    { id: `entry-${line.seq}`, "data-seq": line.seq, tabindex: "-1" },
    el(
      ".meta",
      el("strong", line.speaker ?? ROLES[line.role]),
      el("a.number", { href: link({ chat, at: line.seq }) }, `#${line.seq}`),
      time(line.at, true),
      line.aside && tag("set aside by an edit"),
      line.side && tag("on a side branch"),
      line.left_out && tag("changed or deleted by the application"),
      line.muted && tag("not recalled elsewhere"),
      line.interrupted && tag("interrupted", "warning"),
      line.pinned && tag("pinned", "recall"),
      el(".item-buttons", json, canPin && pinButton(line.id, line.pinned), forgetButton(line.id)),
      line.role === "assistant" && whyLink(line, chat),
    ),
    body,
    raw,
  );
}

function whyLink({ seq, recalled }, chat) {
  const onclick = ({ currentTarget }) => (currentTarget.href = link({ ...place(), why: seq })); // it keeps the scrolling
  const attributes = { id: `why-${seq}`, href: link({ chat, why: seq }), onclick };
  return el(`a.why${recalled ? ".some" : ""}`, attributes, "Why?", recalled > 0 && ` · ${recalled} quoted`);
}
