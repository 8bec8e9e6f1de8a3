"""What a path means, and whether the file tools may use it."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.masked_names import refuse_placeholder, unmasked
from toolbay_agent.policy import ToolPolicy
from toolbay_agent.realpath import is_under, real_path
from toolbay_agent.realpath_cache import RealpathCache
from toolbay_agent.rules.access import Access
from toolbay_agent.text.masking import Masker

if TYPE_CHECKING:
    from toolbay_agent.rules.path_rules import PathRules


def _anchor(path: str, base: str, home: str) -> str:
    if path == "~" or path.startswith("~/"):
        return home.rstrip("/") + (path[1:] or "/")
    return os.path.join(base, path)


class _Bounds:
    """The real paths that a policy's entries stand for. Calls share one for as long as it holds."""

    latest: ClassVar["_Bounds | None"] = None

    def __init__(self, policy: ToolPolicy, workspace: str, home: str) -> None:
        self._basis = policy, workspace, home
        self._trail = trail = RealpathCache()

        def real_paths(entries: Sequence[str]) -> list[str]:
            return [trail.real_path(_anchor(entry, workspace, home)) for entry in entries]

        self.roots = real_paths(policy.roots)
        for outer in map(real_paths, policy.outer_roots):
            pairs = [(root, bound) for root in self.roots for bound in outer]
            self.roots = [max(pair, key=len) for pair in pairs if is_under(*pair) or is_under(*pair[::-1])]
        blocked = []
        for entry in policy.blocked_paths:
            parent, name = os.path.split(os.path.normpath(_anchor(entry, workspace, home)))
            path = os.path.join(trail.real_path(parent), name)
            blocked += [path, trail.real_path(path)]
        self.blocked = list(dict.fromkeys(blocked))

    @classmethod
    def of(cls, policy: ToolPolicy, workspace: str, home: str) -> "_Bounds":
        bounds = cls.latest
        if bounds is None or bounds._basis != (policy, workspace, home) or not bounds._trail.holds():
            bounds = cls.latest = cls(policy, workspace, home)
        return bounds


class Paths:
    def __init__(
        self,
        *,
        cwd: str,
        home: str,
        workspace: str,
        policy: ToolPolicy,
        added_roots: Sequence[str],
        rules: "PathRules | None" = None,
        access: Access = Access.ALL,
        masker: Masker | None = None,
    ) -> None:
        self._masker = masker
        self.cwd = cwd
        self.rules = rules
        self._access = access
        self._home = home
        self._workspace = workspace
        self._policy = policy
        self._added_roots = added_roots

    def absolute(self, path: str) -> str:
        """Anchor a path and unmask its names, with no link resolved and no policy applied."""
        if "\0" in path:
            raise ToolError(ErrorCode.INVALID_ARGUMENT, "A path cannot contain a NUL character.")
        path = _anchor(path, self.cwd, self._home)
        return unmasked(path, self._masker) if self._masker else path

    def resolve(self, path: str, *, follow: bool = True, writing: bool = False) -> str:
        """The real path, if the policy and the rules allow it. Without `follow`, a last link is itself."""
        real = real_path(self.absolute(path), follow=follow)
        if not path.startswith(("/", "~")) and not os.path.isdir(self.cwd):
            raise ToolError(
                ErrorCode.NOT_FOUND,
                f"The working directory, {self.cwd}, no longer exists. Give an absolute path; "
                f"the workspace is {self._workspace}.",
            )
        reason = self._policy_denial(real)
        if reason is None and writing and ".git" in real.lower().split("/"):
            reason = "the file tools don't write inside .git; use git for that"
        if reason is not None:
            named = path if real == os.path.normpath(self.absolute(path)) else f"{path}, which is {real},"
            raise ToolError(ErrorCode.PATH_BLOCKED, f"{named} is denied by the path policy: {reason}.")
        if self.rules:
            self.rules.admit(real, self.absolute(path), self._access)
        if self._masker:
            refuse_placeholder(real, self._masker)
        return real

    def denial(self, real: str, *, named: bool = False) -> str | None:
        """Why the policy or a rule denies a real path, or None. `named` if it stands for a caller's path."""
        return self._policy_denial(real) or self.rule_against(real, named=named)

    def rule_against(self, real: str, *, named: bool = False) -> str | None:
        """Why a rule keeps this call from a real path, or None."""
        objection = self.rules and self.rules.objection(real, self._access, named=named)
        return objection.reason if objection else None

    def _policy_denial(self, real: str) -> str | None:
        if reason := self.blocking(real):
            return reason
        if not any(is_under(real, root) for root in self.roots):
            return f"it is outside the session's roots ({', '.join(self.roots) or 'none'})"
        return None

    def blocking(self, real: str) -> str | None:
        """Why a real path is blocked, whatever the roots, or None."""
        for blocked in self.blocked:
            if real.startswith(blocked) and is_under(real, blocked):
                return f"{blocked} is a blocked path"
        return None

    def display(self, real: str) -> str:
        """Relative to the working directory where it lies under it, else absolute."""
        if not is_under(real, self._real_cwd):
            return real
        relative = real[len(self._real_cwd) :].lstrip("/") or "."
        return f"./{relative}" if relative.partition("/")[0] == "~" else relative

    @cached_property
    def roots(self) -> list[str]:
        """The real paths of the roots, cut down to what the policies above allow."""
        return list(dict.fromkeys([*self._bounds.roots, *self._added_roots]))

    @property
    def blocked(self) -> list[str]:
        """The blocked paths, and what those that are links point to."""
        return self._bounds.blocked

    @cached_property
    def _bounds(self) -> _Bounds:
        return _Bounds.of(self._policy, self._workspace, self._home)

    @cached_property
    def _real_cwd(self) -> str:
        return real_path(self.cwd)
