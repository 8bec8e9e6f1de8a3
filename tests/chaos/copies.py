"""Kills the service during forks and snapshots."""

import contextlib
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.box import Box
from tests.support.images import busybox_image
from tests.support.parts import eventually

_FILL = "for n in $(seq 300); do head -c 100000 /dev/urandom > x$n; done; cp x1 {elsewhere}"
_SUM = "cat x* {elsewhere} | md5sum"


def copy_under_kills(server, random_, kills, report):
    """Each copy is asked for again, with its key, until it is made. It must be whole, and the only one."""
    cases = []
    # Only root's copy has a part in the layer.
    for user, elsewhere in (("1000", "/tmp/f"), ("0", "/bin/f")):
        box = server.session(image=busybox_image(), user=user)
        box.sh(_FILL.format(elsewhere=elsewhere))
        cases += [(box, route, _SUM.format(elsewhere=elsewhere)) for route in ("/fork", "/snapshots")]
    keys = (f"copy-{number}" for number in itertools.count())
    for box, route, command in itertools.islice(itertools.cycle([cases[n] for n in (0, 3, 2, 1)]), kills):
        began = time.monotonic()
        _check(server, box, route, _ask(box, route, next(keys)), command, report)
        within_s = time.monotonic() - began
        # A kill that comes too late does not count, and the next comes sooner.
        while True:
            within_s /= 2
            with ThreadPoolExecutor(1) as thread:
                first = thread.submit(_ask, box, route, key := next(keys))
                time.sleep(random_.uniform(0, within_s))
                server.stop(signal.SIGKILL)
            server.start()
            report.counts["copies"][f"{route[1:]} {'finished' if first.result() else 'cut short'}"] += 1
            made = eventually(lambda: _ask(box, route, key), 300)  # noqa: B023
            _check(server, box, route, made, command, report)
            if first.result() is None:
                break


def _ask(box, route, key):
    with contextlib.suppress(httpx.TransportError):
        response = box.request("POST", route, headers={"Idempotency-Key": key})
        return response.json() if response.status_code == 201 else None


def _check(server, box, route, made, command, report):
    """Compare a copy with its original, delete it, and look for a second."""
    copy = Box(box.http, made) if route == "/fork" else server.session(snapshot=made["id"])
    if copy.sh(command).split()[0] != box.sh(command).split()[0]:
        report.breaches.append(f"the copy {made['id']} differs from its original")
    copy.delete()
    box.http.delete(f"/v1/snapshots/{made['id']}")
    forks = [it for it in box.http.get("/v1/sessions").json()["items"] if it["forked_from"]]
    others = forks + box.http.get("/v1/snapshots").json()["items"]
    report.breaches += [f"the copy {made['id']} was also made as {other['id']}" for other in others]
