"""One chaos run, from the start of its service to the count of what is left."""

import collections
import contextlib
import random
import time
from dataclasses import dataclass, field

import httpx

from tests.chaos import audit
from tests.chaos.callers import Caller
from tests.chaos.copies import copy_under_kills
from tests.chaos.faults import Kind, Saboteur, schedule
from tests.support.parts import engine, eventually
from tests.support.proxy import Proxy
from tests.support.server import Server
from tests.support.store import entries, images_of

_PATIENCE_S = 180
_FAULTS_PER_CREATION = 2


@dataclass
class Report:
    counts: dict = field(default_factory=lambda: collections.defaultdict(collections.Counter))
    breaches: list = field(default_factory=list)

    def __str__(self):
        lines = [
            f"{title}: " + ", ".join(f"{name} {number}" for name, number in sorted(counter.items()))
            for title, counter in self.counts.items()
        ]
        return "\n".join([*lines, *self.breaches, f"{len(self.breaches)} breaches"])


def run(directory, *, seed, sessions, kills, with_keys=True, say=print):
    """The seed fixes the order of the faults and what each caller sends, but not how they interleave."""
    report = Report()
    with contextlib.ExitStack() as stack:
        engine_proxy = stack.enter_context(Proxy())
        server = stack.enter_context(
            Server(directory, "docker", env=engine_proxy.docker_env, lifetimes={"sweep_interval_s": 1})
        )
        caller_proxy = stack.enter_context(Proxy(server.port))
        http = stack.enter_context(server.client(server.settings["api_key"]))
        http.base_url = f"http://127.0.0.1:{caller_proxy.port}"
        callers = [Caller(f"caller-{n}", seed, http, with_keys=with_keys) for n in range(sessions)]
        try:
            saboteur = Saboteur(server, caller_proxy, engine_proxy)
            faults = _wreak(saboteur, callers, random.Random(seed), kills, say)
        finally:
            for caller in callers:
                caller.should_stop.set()
        for caller in callers:
            caller.join()
        _audit(server, callers, faults, report)
        copy_under_kills(server, random.Random(seed), max(kills // 4, 2), report)
        _clear(server, report)
        if tracebacks := server.log().count("Traceback"):
            report.breaches.append(f"the service logged {tracebacks} tracebacks")
    return report


def _wreak(saboteur, callers, random_, kills, say):
    kinds = schedule(random_, kills)
    # Callers join one by one through the first two thirds, so that faults meet creations too.
    joins_at = {caller: place * len(kinds) * 2 // 3 // len(callers) for place, caller in enumerate(callers)}
    watch = _Watch(saboteur.server.http, callers)
    faults = []
    for step, kind in enumerate(kinds):
        watch.wait_for_answers()
        # A creation starts afresh after each fault, so with no respite it might never end.
        watch.wait_for_sessions(
            [caller for caller in callers if joins_at[caller] <= step - _FAULTS_PER_CREATION]
        )
        for caller in callers:
            if joins_at[caller] == step:
                caller.start()
        victim = watch.wait_for_slow_call(random_.sample(callers, len(callers)))
        faults.append(saboteur.strike(kind, victim.session_id))
        say(f"{step + 1}/{len(kinds)} {kind}, after {watch.answers} appends")
    return faults


class _Watch:
    """Paces faults by the callers' progress, so that a slow machine gets as hard a run as a fast one."""

    def __init__(self, http, callers):
        self._http = http
        self._callers = callers
        self._cursors = dict.fromkeys(callers, 0)

    @property
    def answers(self):
        return sum(len(caller.appends) for caller in self._callers)

    def wait_for_answers(self):
        goal = self.answers + sum(caller.is_alive() for caller in self._callers) // 2
        eventually(lambda: self.answers >= goal, _PATIENCE_S)

    def wait_for_sessions(self, callers):
        eventually(lambda: all(caller.session_id or caller.failure for caller in callers), _PATIENCE_S)

    def wait_for_slow_call(self, candidates):
        """The first of these callers to be found in a slow command that has only just begun."""
        return eventually(lambda: next(filter(self._is_in_slow_call, candidates), None), _PATIENCE_S)

    def _is_in_slow_call(self, caller):
        if caller.failure is not None:
            raise caller.failure
        if caller.session_id is None:
            return False
        with contextlib.suppress(httpx.TransportError):
            page = self._http.get(f"{caller.url}/events", params={"cursor": self._cursors[caller]}).json()
            for last in page["items"][-1:]:
                self._cursors[caller] = last["seq"]
                is_slow = last["type"] == "call.started" and "sleep" in str(last["data"])
                return is_slow and time.time() - audit.time_of(last) < 0.5
        return False


def _audit(server, callers, faults, report):
    http, counts = server.http, report.counts
    counts["faults"].update(fault.kind for fault in faults)
    caught = counts["calls caught in flight"]
    for caller in callers:
        if caller.failure is not None:
            raise caller.failure
        calls = audit.journalled_calls(http, caller)
        caught += audit.caught_in_flight(caller, calls, faults)
        counts["appends"].update(append.route for append in caller.appends)
        counts["answers"].update(append.code or "acknowledged" for append in caller.appends)
        counts["retries"].update(caller.retries)
        counts["sessions"].update({"made": 1, "made after a retry": int(caller.creation_attempts > 1)})
        breaches = [
            *audit.check_files(http, caller),
            *audit.check_answers(caller, faults),
            *audit.check_journal(http, caller, calls),
            *audit.check_creation(http, caller),
        ]
        report.breaches += [f"{caller.name} ({caller.session_id}): {breach}" for breach in breaches]
    report.breaches += [
        f"no call was in flight at any fault of `{kind}`" for kind in Kind if not caught[kind]
    ]


def _clear(server, report):
    while sessions := server.http.get("/v1/sessions").raise_for_status().json()["items"]:
        for session in sessions:
            server.http.delete(f"/v1/sessions/{session['id']}").raise_for_status()
    with contextlib.suppress(AssertionError):
        eventually(lambda: not (server.containers() or _stored(server)), 90)
    left = server.containers()
    report.counts["containers"]["left"] = len(left)
    report.breaches += [f"the container {each['Names'][0]} is left, {each['State']}" for each in left]
    stored = _stored(server)
    report.counts["volumes and images"]["left"] = len(stored)
    report.breaches += [f"{each} is left" for each in stored]


def _stored(server):
    volumes = engine().api.volumes(filters={"label": f"toolbay.instance={server.instance}"})["Volumes"]
    others = {volume["Name"] for volume in volumes} - {f"toolbay-{server.instance}-files"}
    return [*entries(server.instance), *others, *(image["Id"] for image in images_of(server.instance))]
