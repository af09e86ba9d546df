// Where the reader is, which the URL's fragment holds, and calls to the REST API from there.

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// A link within the current namespace and user, unless `to` names others.
export function link(to = {}) {
  const { namespace, user } = place();
  return `#${new URLSearchParams(Object.entries({ namespace, user, ...to }).filter(([, value]) => value))}`;
}

export const refresh = () => dispatchEvent(new Event("refresh"));

export function go(to) {
  history.pushState(null, "", link(to));
  refresh();
}

// Notes something of the current place, such as how far it is scrolled, without going anywhere.
export const note = (more) => history.replaceState(null, "", link({ ...place(), ...more }));

export const NESTING = " > ";
const PATIENCE = 20_000; // milliseconds

export async function send(method, path, query = {}, body = undefined, signal = undefined) {
  const { namespace, user } = place();
  const search = new URLSearchParams(Object.entries({ user, ...query }).filter(([, value]) => value != null));
  for (const name of namespace?.split(NESTING) ?? []) search.append("namespace", name);
  const key = sessionStorage.getItem("key");
  const headers = { ...(key && { "Backstory-Key": key }), ...(body && { "Content-Type": "application/json" }) };
  const response = await fetch(`api/${path}?${search}`, { method, headers, signal, body: JSON.stringify(body) }).catch(silent);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `Something between you and the server answered ${response.status}. Is backstory serve running?`;
  throw Object.assign(new Error(message), { status: response.status, code: error?.code });
}

export async function call(method, path, query, body) {
  const stalled = new AbortController();
  const timer = setTimeout(() => stalled.abort(), PATIENCE);
  try {
    return await (await send(method, path, query, body, stalled.signal)).json().catch(silent);
  } finally {
    clearTimeout(timer);
  }
}

function silent(error) {
  const stalled = "The server has not answered for 20 seconds. If you asked for a change, it may still be made.";
  throw new Error(error.name === "AbortError" ? stalled : "The server did not answer. Is backstory serve still running?");
}
