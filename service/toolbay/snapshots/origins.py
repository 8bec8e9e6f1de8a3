"""What a new session takes over from the snapshot that it starts from."""

from dataclasses import dataclass

from toolbay.access.rights import Caller, Right
from toolbay.backends.base import Backend, Capability
from toolbay.policy.layers import Policy
from toolbay.policy.rules import Decision
from toolbay.problems import Code, Problem
from toolbay.sessions.models import DEFAULT_WORKSPACE, SessionRequest, SessionSpec
from toolbay.snapshots.models import SnapshotRecord


@dataclass(frozen=True)
class Origin:
    snapshot: SnapshotRecord
    is_fork: bool = False
    """A fork's snapshot is not on record, and goes once the fork is made."""

    def check(self, request: SessionRequest) -> None:
        """The files lie in one image and workspace and belong to one user, so a request can name no other."""
        # Generated clients send the default workspace whether or not it was asked for.
        workspace = None if request.workspace == DEFAULT_WORKSPACE else request.workspace
        for name, asked in (("image", request.image), ("user", request.user), ("workspace", workspace)):
            if asked not in (None, getattr(self.snapshot, name)):
                fault = f"A session from a snapshot has that snapshot's {name}. Leave this field out"
                raise Problem(Code.INVALID_REQUEST, f"body.{name}: {fault}.", fields={f"body.{name}": fault})

    def applied_to(self, spec: SessionSpec, backend: Backend, caller: Caller) -> SessionSpec:
        snapshot = self.snapshot
        if Capability.LIMITS in backend.capabilities and snapshot.size_mb > spec.limits.disk_mb:
            way_out = "Take a snapshot, and start from it with" if self.is_fork else "Ask for"
            raise Problem(
                Code.INVALID_REQUEST,
                f"The files take {snapshot.size_mb} MiB, and the new session may have {spec.limits.disk_mb}. "
                f"{way_out} a higher limits.disk_mb.",
            )
        fixed = {name: getattr(snapshot, name) for name in ("image", "image_id", "workspace", "user")}
        source = {"forked_from": snapshot.session_id} if self.is_fork else {"snapshot": snapshot.id}
        policy = self._policy_for(caller, spec.policy)
        return spec.model_copy(update=fixed | source | {"snapshot_key": snapshot.key, "policy": policy})

    def _policy_for(self, caller: Caller, asked: Policy) -> Policy:
        """A key that only the policy kept from a file must not get at it by way of a snapshot."""
        original = self.snapshot.policy
        if original is None or caller.rights & {Right.SHELL, Right.RAW}:
            return asked
        if asked not in (Policy(), original):
            raise Problem(
                Code.FORBIDDEN,
                "The policy of this snapshot's session hid some of its files, and a key without the `shell` "
                "or `raw` right can't replace it. Leave `policy` out to keep it.",
            )
        return original


def hides_files(policy: Policy) -> bool:
    """Whether it may keep a file from the file tools. A rule on commands does not."""
    decisions = {policy.default_decision, *(rule.decision for rule in policy.rules or () if not rule.command)}
    has_paths = policy.roots is not None or bool(policy.blocked_paths or policy.blocked_paths_add)
    return has_paths or bool(decisions & {Decision.DENY, Decision.ASK})
