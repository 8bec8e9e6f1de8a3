// Work that repeats while its view is open and the tab is in sight.

const SLOWEST_MS = 15_000;

/** Ends early, and quietly, with the signal. */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(end, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", end);
    function end() {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    }
  });
}

export async function whenInSight(signal) {
  while (document.hidden && !signal.aborted) await pause(250, signal);
}

export function backOffMs(failures, error) {
  return Math.max(Math.min(250 * 2 ** failures, 5000), (error?.retryAfterS ?? 0) * 1000);
}

/**
 * Runs `work` now and then again, more slowly while the server is slow or fails. It stops at an error that will
 * not pass. Returns a function that runs it again at once.
 */
export function poll(work, everyMs, signal, { onError = () => {}, unseen = false } = {}) {
  let rest = new AbortController();
  signal.addEventListener("abort", () => rest.abort());
  (async () => {
    for (let failures = 0; !signal.aborted; ) {
      rest = new AbortController();
      const began = performance.now();
      let waitMs;
      try {
        await work();
        failures = 0;
        waitMs = Math.max(everyMs, Math.min((performance.now() - began) * 3, SLOWEST_MS));
      } catch (error) {
        if (signal.aborted) return;
        onError(error);
        if (error.isPassing === false) return;
        if (error.isPassing === undefined) console.error(error);
        waitMs = backOffMs(++failures, error);
      }
      await pause(waitMs, rest.signal);
      if (!unseen) await whenInSight(signal);
    }
  })();
  return () => rest.abort();
}
