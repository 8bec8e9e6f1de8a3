"""Tries a real session through the API, and looks at its isolation from inside."""

import statistics
import time
from collections.abc import Callable, Iterator

from toolbay.cli.doctor.findings import Finding, fail, ok, warn
from toolbay.client import ApiError, ConfigurationError, Session, Toolbay, ToolbayError, models

_ROUNDS = 21
_SLOW_CALL_MS = 100
_LIFETIME_S = 600
_KEY_FIX = (
    "Set TOOLBAY_API_KEY to an owner's key. The first is in the file api_key in the server's data directory."
)
_FIXES = {
    "unauthorized": _KEY_FIX,
    "forbidden": _KEY_FIX,
    "quota_exceeded": "Delete sessions, or raise the quota with `toolbay tenants update`.",
    "at_capacity": "Delete or stop sessions, free disk space, or raise the server's [capacity].",
    "image_unavailable": "Pull that image on the server's engine, or correct default_image.",
}
_LOG_FIX = "See the server's log. If its policy refuses these calls, try again as a tenant that has none."

# Only bash's own commands, since the image may have no others.
_PROBE_SCRIPT = r"""
while read -r name value _; do echo "${name%:}=$value"; done < /proc/self/status
echo -n interfaces=; while IFS=': ' read -r name _; do echo -n "$name "; done < /proc/net/dev; echo
echo -n first=; while read -r -d '' word; do echo -n "$word "; done < /proc/1/cmdline; echo
for file in memory.max memory/memory.limit_in_bytes pids.max pids/pids.max; do
    [ -r /sys/fs/cgroup/$file ] && read -r value < /sys/fs/cgroup/$file && echo "${file%%[./]*}=$value"
done
[ -e /var/run/docker.sock ] && echo socket=yes
true
"""


def try_a_session(bay: Toolbay, ready: models.Readiness) -> Iterator[Finding]:
    began = time.perf_counter()
    try:
        with bay.session(labels={"toolbay": "doctor"}, max_lifetime_s=_LIFETIME_S) as session:
            first = session.bash("echo ready")
            took_ms = (time.perf_counter() - began) * 1000
            results = [
                first,
                session.write("doctor.txt", "fine\n"),
                session.read("doctor.txt"),
                session.grep("fine"),
            ]
            if failed := [result.output for result in results if not result.ok]:
                yield fail("session", f"A tool failed: {failed[0]}", _LOG_FIX)
                return
            yield ok("session", f"bash, write, read and grep work. The first result took {took_ms:,.0f} ms")
            probe = session.exec(_PROBE_SCRIPT).stdout.decode(errors="replace")
            yield from isolation(
                dict(line.partition("=")[::2] for line in probe.splitlines()), session.info, ready
            )
            yield _speed(session)
            yield _journal(session.verify_events())
    except ApiError as error:
        yield fail("session", error.detail, _FIXES.get(error.code, _LOG_FIX))
    except ToolbayError as error:
        yield fail("session", str(error), _KEY_FIX if isinstance(error, ConfigurationError) else _LOG_FIX)


def isolation(seen: dict[str, str], info: models.SessionInfo, ready: models.Readiness) -> Iterator[Finding]:
    interfaces = set(seen.get("interfaces", "").split()) - {"Inter-|", "face"}
    runtime = (
        "Check that the engine's runtime applies a container's options, or choose another in docker.runtime."
    )
    # The property, whether it was seen, and the fix.
    checks = [
        ("its own processes", "toolbay_agent" in seen.get("first", ""), runtime),
        (
            "no network",
            "lo" in interfaces and not any(name.startswith(("eth", "en", "wl")) for name in interfaces),
            runtime,
        ),
        ("not root", seen.get("Uid", "0") != "0", "Give the default image a USER."),
        ("no capabilities", seen.get("CapEff", "1").strip("0") == "", "Give the default image a USER."),
        ("no new privileges", seen.get("NoNewPrivs") == "1", runtime),
        (
            "no engine socket",
            "socket" not in seen,
            "Take the Docker socket out of the image and the runtime's mounts.",
        ),
        (
            "a system call filter",
            seen.get("Seccomp") == "2",
            "Use Docker with its default seccomp profile. gVisor needs none.",
        ),
    ]
    if info.limits is not None and "limits" in ready.capabilities:
        cgroups = "Boot the engine's host with cgroup v2. A runtime such as gVisor enforces it out of sight."
        checks += [
            (
                f"{info.limits.memory_mb} MiB of memory",
                seen.get("memory") == str((info.limits.memory_mb or 0) << 20),
                cgroups,
            ),
            (f"{info.limits.pids} processes", seen.get("pids") == str(info.limits.pids), cgroups),
        ]
    if ready.backend == "kubernetes":
        checks = [(what, is_met, _kubernetes_fix(what) or fix) for what, is_met, fix in checks]
    if met := [what for what, is_met, _ in checks if is_met]:
        yield ok("isolation", f"Seen from inside: {', '.join(met)}")
    yield from (warn("isolation", f"Not seen: {what}", fix) for what, is_met, fix in checks if not is_met)
    if "limits" in ready.capabilities and "hard_disk_limit" not in ready.capabilities:
        fix = "For a hard limit, use Docker with its data on XFS, mounted with pquota."
        yield warn("isolation", "The disk limit is watched, not enforced by the file system", fix)


def _kubernetes_fix(what: str) -> str | None:
    if what == "no network":
        return "A pod always has an interface. Make sure that the cluster enforces Toolbay's NetworkPolicy."
    return "Set podPidsLimit on the kubelets." if what.endswith(" processes") and what[0].isdigit() else None


def _speed(session: Session) -> Finding:
    bash_ms, read_ms = (
        _median_ms(lambda: session.bash("echo hi")),
        _median_ms(lambda: session.read("doctor.txt")),
    )
    detail = f"`echo hi` takes {bash_ms:.1f} ms and a read {read_ms:.1f} ms (medians of {_ROUNDS}, from here)"
    if max(bash_ms, read_ms) > _SLOW_CALL_MS:
        return warn("speed", detail, "Look at the way to the server, its load, its disk and its hooks.")
    return ok("speed", detail)


def _median_ms(call: Callable[[], object]) -> float:
    times = []
    for _ in range(_ROUNDS):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def _journal(verified: models.Verification) -> Finding:
    if verified.valid:
        return ok("journal", f"The session's {verified.events} events were stored, and their chain holds")
    return fail(
        "journal",
        verified.fault or "Its chain is broken",
        "Check the server's disk, and who can write to its store.",
    )
