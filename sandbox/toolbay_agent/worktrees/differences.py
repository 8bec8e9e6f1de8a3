"""Finishes a new worktree, and says how it differs from the checkout that it came from."""

import os
import time
from collections.abc import Iterator

from toolbay_agent.processes.capture import capture
from toolbay_agent.processes.launch import bash_argv
from toolbay_agent.text.budget import printable
from toolbay_agent.worktrees.filters import Checkout, apply_filters
from toolbay_agent.worktrees.git import user_environment

_HOOK_TIMEOUT_S = 120
_MAX_NAMED = 20


def finish(new: Checkout, source: Checkout, commit: str) -> Iterator[str]:
    """Do what git does with the repository's own commands, as far as the caller may. Yields notices."""
    if left_out := apply_filters(new, source):
        why = (
            "does not work there"
            if new.git.call.grant.may_run_commands
            else "only runs for a caller with bash"
        )
        yield (
            f"Left out, since their git filter {why}: {_named(left_out)}. They are marked skip-worktree, so "
            "commits keep them as they are. To get one: `git update-index --no-skip-worktree FILE`, then "
            "`git checkout FILE`."
        )
    submodules = (path for path, file in new.files.items() if file.is_submodule and file.is_watched)
    if empty := [path for path in submodules if os.path.lexists(source.real(f"{path}/.git"))]:
        yield f"These submodules are empty: {_named(empty)}. `git submodule update --init` fills them."
    if _is_sparse(source) and not _is_sparse(new):
        yield f"It has every file, though {source.top} is a sparse checkout."
    if failure := _run_hook(new, commit):
        yield f"The repository's post-checkout hook {failure}."


def _is_sparse(checkout: Checkout) -> bool:
    return os.path.isfile(f"{checkout.git.env['GIT_DIR']}/info/sparse-checkout") and (
        checkout.git.configuration.get("core.sparsecheckout", "").lower() in ("true", "yes", "on", "1")
    )


def _run_hook(new: Checkout, commit: str) -> str | None:
    """Run the post-checkout hook, if there is one, and return what went wrong."""
    call = new.git.call
    configured = new.git.configuration.get("core.hookspath")
    directory = (
        new.git.expanded(configured)
        if configured
        else new.git.run("rev-parse", "--git-common-dir") + "/hooks"
    )
    hook = os.path.join(new.top, directory, "post-checkout")
    if not (os.path.isfile(hook) and os.access(hook, os.X_OK)):
        return None
    if not call.grant.may_run_commands:
        return "did not run: it only does for a caller with bash"
    # With no pipe to inherit, a process that the hook leaves running does not delay the call.
    argv = [
        *bash_argv(call.session),
        "-c",
        'exec "$0" "$@" >/dev/null 2>&1',
        hook,
        "0" * len(commit),
        commit,
        "1",
    ]
    deadline = min(new.git.deadline, time.monotonic() + _HOOK_TIMEOUT_S)
    with capture(call, argv, cwd=new.top, env=user_environment(call.session), deadline=deadline) as running:
        for _ in running.chunks(lambda data: None):
            pass
        if running.timed_out:
            return f"was killed after {_HOOK_TIMEOUT_S} s"
        return None if running.child.exit_code == 0 else f"failed. To see why, run {printable(hook)}"


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(printable(path)[:200] for path in paths[:_MAX_NAMED]) + more
