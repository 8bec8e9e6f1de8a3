"""Works out which directories an image lacks for a session, and writes nothing.

It runs in that image as the session's user, so the engine has resolved the user and its home, and the kernel
judges links and permissions.
"""

import os
import stat

_KERNEL_DIRECTORIES = ("/dev", "/proc", "/sys")
_SYSTEM_TREES = ("/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/sbin")
_SYSTEM_DIRECTORIES = {
    *("/", "/home", "/media", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp"),
    *(f"/var{name}" for name in ("", "/cache", "/lib", "/log", "/run", "/spool", "/tmp")),
    *("/usr", "/usr/include", "/usr/share", "/usr/src"),
    *(f"/usr/local{name}" for name in ("", "/include", "/share", "/src")),
}
_NOT_HOMES = ("", "/", "/nonexistent")


class Unusable(Exception):
    """The message says why, as the end of a sentence."""


class Plan:
    """The changes to make. Its methods return the real path of a writable directory, or raise Unusable."""

    def __init__(self, reserved: list[str]) -> None:
        self.changes: dict[str, tuple[int, int, int]] = {}
        """The owner, group and mode of each directory to make or change, parents first."""
        self._reserved = reserved
        self._granted: set[str] = set()
        self._owner = os.getuid(), os.getgid()

    def shared(self, path: str) -> str:
        real, found = self._inspect(path)
        if not (found and _is_writable(real)):
            self._set(real, 0, 0, 0o1777)
        self._granted.add(real)
        return real

    def owned(self, path: str, *, take_over: bool) -> str:
        real, found = self._inspect(path)
        if real in self._granted:
            return real
        if not found:
            self._set(real, *self._owner, 0o755)
        elif not _is_writable(real):
            if not take_over or is_system(real):
                raise Unusable(f"user {os.getuid()} can't write in {real}, which belongs to the system")
            self._set(real, *self._owner, stat.S_IMODE(found.st_mode) | stat.S_IRWXU)
        elif take_over and found.st_uid != os.getuid() and not is_system(real) and not os.listdir(real):
            # Git refuses a repository in another user's directory, even to root.
            self._set(real, *self._owner, stat.S_IMODE(found.st_mode) | stat.S_IRWXU)
        self._granted.add(real)
        return real

    def _inspect(self, path: str) -> tuple[str, os.stat_result | None]:
        real = os.path.realpath(path)
        if _is_under(real, self._reserved):
            raise Unusable(f"{real} is reserved")
        try:
            found = os.stat(real)
        except FileNotFoundError:
            return real, None
        except OSError as error:
            raise Unusable(f"user {os.getuid()} can't reach {real} ({error.strerror})") from None
        if not stat.S_ISDIR(found.st_mode):
            raise Unusable(f"{real} is a file")
        return real, found

    def _set(self, path: str, uid: int, gid: int, mode: int) -> None:
        parent = os.path.dirname(path)
        if parent not in self.changes and not os.path.exists(parent):
            self._set(parent, *((0, 0) if is_system(parent) else self._owner), 0o755)
        self.changes[path] = uid, gid, mode


def _is_writable(path: str) -> bool:
    return os.access(path, os.R_OK | os.W_OK | os.X_OK)


def _is_under(path: str, trees: list[str]) -> bool:
    return any(path == tree or path.startswith(f"{tree}/") for tree in trees)


def is_system(path: str) -> bool:
    trees = [prefix + tree for prefix in ("", "/usr", "/usr/local") for tree in _SYSTEM_TREES]
    return path in _SYSTEM_DIRECTORIES or _is_under(path, trees)


def _choose_home(plan: Plan, last_resort: str) -> tuple[str, str]:
    """Choose a home directory. Returns the value for HOME, and its real path."""
    for home in (os.environ.get("HOME", ""), "/home/toolbay" if os.getuid() else "/root"):
        if home not in _NOT_HOMES and os.path.isabs(home):
            try:
                return home, plan.owned(home, take_over=False)
            except Unusable:
                continue
    return last_resort, plan.owned(last_resort, take_over=True)


def make_plan(workspace: str, toolbay_dir: str, kit_dir: str, state_dir: str) -> dict[str, object]:
    plan = Plan([*_KERNEL_DIRECTORIES, kit_dir])
    try:
        if _is_under(os.path.realpath(workspace), [toolbay_dir]):
            raise Unusable(f"{toolbay_dir} is reserved")
        # /tmp comes first, so that it is not made as the plain parent of a workspace inside it.
        writable = [plan.shared("/tmp"), plan.owned(state_dir, take_over=True)]
        writable.append(plan.owned(workspace, take_over=True))
        home, real_home = _choose_home(plan, f"{toolbay_dir}/home")
    except Unusable as reason:
        return {"refusal": str(reason)}
    return {"uid": os.getuid(), "home": home, "writable": [*writable, real_home], "changes": plan.changes}
