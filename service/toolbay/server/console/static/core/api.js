// Requests to the public API, with the key that was signed in with.

const ROOT = new URL("../..", import.meta.url); // Whatever prefix a proxy serves this file under.
const KEY_ITEM = "toolbay.key";
const GATEWAY_FAULTS = [502, 503, 504];

export class ApiError extends Error {
  /** A status of 0 is no answer at all. */
  constructor(status, code, detail, retryAfterS = 0) {
    super(detail);
    Object.assign(this, { status, code, retryAfterS });
  }

  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** The key lasts as long as the tab. It is in no cookie, so no other site can make the browser send it. */
export const credentials = {
  onEnd() {},
  get key() {
    return sessionStorage.getItem(KEY_ITEM);
  },
  keep(key) {
    sessionStorage.setItem(KEY_ITEM, key);
  },
  end(reason) {
    sessionStorage.removeItem(KEY_ITEM);
    this.onEnd(reason);
  },
};

export const connection = { onChange() {} };

export const can = (me, right) => me.rights.includes(right);

export const sessionPath = (id) => `/v1/sessions/${encodeURIComponent(id)}`;

export function urlOf(path, query = {}) {
  const url = new URL(`.${path}`, ROOT);
  for (const [name, value] of Object.entries(query)) if (value != null) url.searchParams.set(name, value);
  return url;
}

/** Gives the response if it is a success, and throws an ApiError if not. */
export async function request(method, path, { query, body, signal, accept, key = credentials.key } = {}) {
  const headers = { Authorization: `Bearer ${key}`, Accept: accept ?? "application/json" };
  if (body) headers["Content-Type"] = "application/json";
  let response;
  try {
    const options = { method, headers, signal, body: body && JSON.stringify(body), cache: "no-store" };
    response = await fetch(urlOf(path, query), options);
  } catch {
    signal?.throwIfAborted();
    throw unreachable();
  }
  const problem = response.ok ? null : await response.json().catch(() => null);
  if (!problem?.code && GATEWAY_FAULTS.includes(response.status)) throw unreachable();
  connection.onChange(true);
  if (response.ok) return response;
  if (response.status === 401 && key === credentials.key)
    credentials.end("The key has expired or was revoked.");
  const detail = problem?.detail ?? `The server answered with the status ${response.status}.`;
  throw new ApiError(
    response.status,
    problem?.code,
    detail,
    Number(response.headers.get("Retry-After")) || 0,
  );
}

export async function send(method, path, options) {
  const response = await request(method, path, options);
  return response.status === 204 ? null : response.json();
}

export const get = (path, options) => send("GET", path, options);
export const post = (path, body = {}) => send("POST", path, { body });
export const remove = (path) => send("DELETE", path);

/** The last page of a list, with the items of all its pages. */
export async function getAll(path, { query, signal } = {}) {
  const items = [];
  let page;
  do {
    page = await get(path, { query: { limit: 1000, ...query, cursor: page?.next_cursor }, signal });
    items.push(...page.items);
  } while (page.next_cursor);
  return { ...page, items };
}

/** Reads the start of a download, and hangs up on the rest. */
export async function getBytes(path, maxBytes, options) {
  const reader = (await request("GET", path, { ...options, accept: "*/*" })).body.getReader();
  const chunks = [];
  let size = 0;
  while (size <= maxBytes) {
    const { done, value } = await reader.read();
    if (done) break;
    chunks.push(value);
    size += value.length;
  }
  await reader.cancel();
  return { blob: new Blob(chunks).slice(0, maxBytes, "application/octet-stream"), isCut: size > maxBytes };
}

function unreachable() {
  connection.onChange(false);
  return new ApiError(0, "unreachable", "The server can't be reached. Check that it is running.");
}
