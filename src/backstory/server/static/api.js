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

export const NESTING = " > ";

export async function send(method, path, query = {}, body = undefined) {
  const { namespace, user } = place();
  const search = new URLSearchParams(Object.entries({ user, ...query }).filter(([, value]) => value != null));
  for (const name of namespace?.split(NESTING) ?? []) search.append("namespace", name);
  const key = sessionStorage.getItem("key");
  const headers = { ...(key && { "Backstory-Key": key }), ...(body && { "Content-Type": "application/json" }) };
  const response = await fetch(`api/${path}?${search}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server did not answer. Is backstory serve still running?");
  });
  if (response.ok) return response;
  const { error } = await response.json();
  throw Object.assign(new Error(error.message), { status: response.status, code: error.code });
}

export const call = async (...request) => (await send(...request)).json();
