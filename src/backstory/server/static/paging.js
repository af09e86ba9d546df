// The one way to page. A list holds a stretch of items, which grows at either end and can be read again in place.

import { button } from "./acting.js";
import { el, focus, sync } from "./dom.js";

const MOST = 900; // items; past that, the far end is let go

// `read({ before, after, from, limit })` gives `{ items, earlier, later }`. Its first three arguments are items.
export function pager({ list, read, key, draw, size, earlier: backLabel, later: onLabel }) {
  let stretch = { items: [], earlier: false, later: false };
  let turn = 0; // a slow answer must not replace a later one

  const grow = (backwards) => async () => {
    const { items } = stretch;
    const [mine, edge] = [++turn, backwards ? items[0] : items.at(-1)];
    const more = await read({ [backwards ? "before" : "after"]: edge, limit: size });
    if (mine !== turn) return;
    const all = backwards ? [...more.items, ...items] : [...items, ...more.items];
    const cut = all.length > MOST && backLabel;
    const held = backwards ? list.firstElementChild : list.lastElementChild;
    set(
      backwards
        ? { items: cut ? all.slice(0, MOST) : all, earlier: more.earlier, later: stretch.later || cut }
        : { items: cut ? all.slice(-MOST) : all, earlier: stretch.earlier || cut, later: more.later },
      held,
    );
    focus(held.isConnected ? held : list);
  };
  const back = el(".more", button("", backLabel, grow(true)));
  const on = el(".more", button("", onLabel, grow(false)));

  // Draws the stretch, and keeps one item where it is on the screen.
  function set(next, held = [...list.children].find((node) => node.getBoundingClientRect().top >= 0)) {
    const was = held?.getBoundingClientRect().top;
    stretch = next;
    sync(list, next.items, key, draw);
    [back.hidden, on.hidden] = [!next.earlier, !next.later];
    if (held?.isConnected) list.closest(".scrolls, main")?.scrollBy(0, held.getBoundingClientRect().top - was);
  }

  async function load(request) {
    const mine = ++turn;
    const found = await read({ limit: size, ...request });
    if (mine === turn) set(found);
  }

  // At the end of the list it reads on, so that what is new comes in.
  const reload = () => {
    const { items, later } = stretch;
    return load({ from: items[0], limit: Math.min(Math.max(items.length + (later ? 0 : size), size), MOST + size) });
  };
  back.hidden = on.hidden = true;
  return { node: [back, list, on], load, reload, stretch: () => stretch };
}

// For a list that is read from its start, and whose last page is the first that is not full.
export const forwards = (fetchAfter) => async ({ after, limit }) => {
  const items = await fetchAfter(after, limit);
  return { items, earlier: false, later: items.length === limit };
};
