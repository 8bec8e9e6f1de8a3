// Follows a session's journal. EventSource can't send a key, so this reads the stream itself.

import { get, request, sessionPath } from "./api.js";
import { backOffMs, pause, whenInSight } from "./polling.js";
import { nested } from "./router.js";

const SILENCE_MS = 45_000; // Three of the server's keep-alives.

/**
 * Gives `onEvents` each event once and in order, from after `cursor` or else the last `tail`, over any number of
 * broken connections. Returns at the session's deletion, and throws an error that will not pass.
 */
export async function followJournal(id, { cursor, tail, onEvents, onLive, signal }) {
  const path = `${sessionPath(id)}/events`;
  for (let failures = 0; !signal.aborted; ) {
    const attempt = nested(signal);
    let silence, fault;
    const expectMore = () => {
      clearTimeout(silence);
      silence = setTimeout(() => attempt.abort(), SILENCE_MS);
    };
    // A browser has six connections to a server, so tabs that are out of sight give theirs up.
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: attempt.signal });
    try {
      expectMore();
      const query = cursor == null ? { tail } : { cursor };
      const response = await request("GET", path, {
        query,
        accept: "text/event-stream",
        signal: attempt.signal,
      });
      onLive(true);
      for await (const events of eventsIn(response.body)) {
        expectMore();
        failures = 0;
        cursor = events.at(-1)?.seq ?? cursor;
        onEvents(events);
      }
      if (await hasEnded(id, cursor, signal)) return;
    } catch (error) {
      if (error.isPassing === false) throw error;
      fault = error;
    } finally {
      clearTimeout(silence);
      attempt.abort();
    }
    if (signal.aborted) return;
    onLive(false);
    await pause(backOffMs(failures++, fault), signal);
    await whenInSight(signal);
  }
}

/** A stream also ends cleanly when a proxy or a stopping server closes it. */
async function hasEnded(id, cursor, signal) {
  const error = await get(sessionPath(id), { signal }).then(
    () => null,
    (error) => error,
  );
  if (error?.status !== 404) return false;
  return !(await get(`${sessionPath(id)}/events`, { query: { cursor, limit: 1 }, signal })).items.length;
}

async function* eventsIn(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield lines
      .filter((line) => line.startsWith("data:"))
      .map((line) => ({ ...JSON.parse(line.slice("data:".length)), chars: line.length }))
      .filter((event) => event.seq); // What has none is the problem that ends the stream.
  }
}
