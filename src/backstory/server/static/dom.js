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

export function time(iso, withClock = false) {
  const date = new Date(iso);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const clock = withClock ? { hour: "numeric", minute: "2-digit" } : {};
  const text = date.toLocaleString(undefined, { year, month: "short", day: "numeric", ...clock });
  return el("time", { datetime: iso, title: date.toLocaleString() }, text);
}

let toastTimer;

export function toast(text) {
  fill(byId("toast"), el("p", text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), 5000);
}

// A click handler whose failure is shown.
export const reporting = (action) => (event) => action(event).catch((error) => toast(error.message));

export function form(spec, submit, ...content) {
  const onsubmit = reporting(async (event) => {
    event.preventDefault();
    await submit(new FormData(event.target));
  });
  return el(`form.${spec}`, { onsubmit }, content);
}

// Asks before acting. If `act` fails, the dialog stays open and says why.
export function ask({ title, body, verb, danger = false, act }) {
  const problem = el("p.problem", { role: "alert" });
  const confirm = el(`button.${danger ? "danger" : "primary"}`, verb);
  const cancel = el("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, "Cancel");
  const submit = async (fields) => {
    confirm.disabled = true;
    try {
      await act(fields);
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = false;
    }
  };
  const content = form("stack", submit, el("h2", title), body, problem, el(".buttons", cancel, confirm));
  const dialog = el("dialog", { "aria-label": title, onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
}
