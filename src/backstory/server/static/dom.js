// Builds elements. Strings only ever become text nodes, and the page's policy forbids parsing any as HTML.

export function el(spec, ...content) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value || value === 0) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, content);
}

export function fill(node, ...content) {
  node.replaceChildren(...content.flat(Infinity).filter(Boolean));
  return node;
}

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
export const prose = (text) => el("p.prose", { dir: "auto" }, text);
export const tag = (text, kind = "plain") => el(`span.tag.${kind}`, text);
export const empty = (title, ...content) => el(".empty", el("h2", title), content);
export const fold = (opening, ...content) => el("details.fold", el("summary", opening), content);

export function time(iso, withClock = false) {
  const date = new Date(iso);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const clock = withClock ? { hour: "numeric", minute: "2-digit" } : {};
  const text = date.toLocaleString(undefined, { year, month: "short", day: "numeric", ...clock });
  return el("time", { datetime: iso, title: date.toLocaleString() }, text);
}

const shown = new WeakMap(); // each child of a synced element, with its key and the data that it was drawn from

// Makes an element's children those of the items. One whose data is unchanged stays as it is, open or focused.
export function sync(parent, items, key, draw) {
  const old = new Map([...parent.children].map((node) => [shown.get(node)?.key, node]));
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const holder = focused && [...parent.children].find((node) => node.contains(focused));
  const nodes = [...new Map(items.map((item) => [key(item), item]))].map(([id, item]) => {
    const data = JSON.stringify(item);
    const node = old.has(id) && shown.get(old.get(id)).data === data ? old.get(id) : draw(item);
    shown.set(node, { key: id, data });
    return node;
  });
  const kept = new Set(nodes);
  const at = holder && [...parent.children].indexOf(holder);
  for (const node of [...parent.children]) if (!kept.has(node)) node.remove();
  nodes.forEach((node, i) => parent.children[i] === node || parent.insertBefore(node, parent.children[i] ?? null));
  if (holder && document.activeElement !== focused) {
    const heir = nodes.find((node) => shown.get(node).key === shown.get(holder).key) ?? nodes[Math.min(at, nodes.length - 1)];
    focus(focused.isConnected ? focused : (focused.id && byId(focused.id)) || heir || byId("main"));
  }
  return parent;
}

// The same for an element that shows one value.
export const show = (parent, value, draw) => sync(parent, [value], () => "", (each) => el(".shown", draw(each)));

export function focus(node) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}
