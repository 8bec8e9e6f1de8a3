// Addresses. They are all after the #, so the server has one page to serve, under any prefix.

/** `#/sessions/ID/files?path=src` has a section, an id, a tab and a query. */
export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [section, id, tab] = path.split("/");
  return { section: section || "sessions", id, tab: tab || "timeline", query: new URLSearchParams(query) };
}

export function sessionLink(id, tab = "timeline", query = null) {
  return `#/sessions/${id}/${tab}${query ? `?${new URLSearchParams(query)}` : ""}`;
}

/** A controller that also aborts with its parent. */
export function nested(parent) {
  const child = new AbortController();
  if (parent.aborted) child.abort();
  parent.addEventListener("abort", () => child.abort(), { signal: child.signal });
  return child;
}
