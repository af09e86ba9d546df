// The one way to run an action: once at a time, with its failure shown, and without losing the focus.

import { byId, el, fill } from "./dom.js";

let toastTimer;

export function toast(text, stays = false) {
  fill(byId("toast"), el("p", text));
  clearTimeout(toastTimer);
  if (!stays) toastTimer = setTimeout(() => fill(byId("toast")), 5000);
}

// A control that is `disabled` would drop the focus, so a busy one only says that it is.
export const acting = (work, tell = toast) => async (event) => {
  const control = event.currentTarget;
  event.preventDefault();
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await work(control);
  } catch (error) {
    tell(error.message);
  } finally {
    control.ariaBusy = null;
  }
};

export const button = (spec, label, work) => el(`button${spec}`, { type: "button", onclick: acting(work) }, label);

export function form(spec, submit, ...content) {
  return el(`form.${spec}`, { onsubmit: acting((node) => submit(new FormData(node), node)) }, content);
}

// Asks before acting. If `act` fails, the dialog stays open and says why.
export function ask({ title, body, verb, danger = false, act }) {
  const problem = el("p.problem", { role: "alert" });
  const cancel = el("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, "Cancel");
  const submit = async (node) => {
    await act(new FormData(node));
    dialog.close();
  };
  const onsubmit = acting(submit, (message) => (problem.textContent = message));
  const buttons = el(".buttons", cancel, el(`button.${danger ? "danger" : "primary"}`, verb));
  const content = el("form.stack", { onsubmit }, el("h2", title), body, problem, buttons);
  const dialog = el("dialog", { "aria-label": title, onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
}
