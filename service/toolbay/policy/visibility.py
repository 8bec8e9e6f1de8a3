"""Which calls a caller could make, and so whose contents it may see."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from toolbay.core.errors import Code, Problem
from toolbay.core.rights import Caller, Right, Role
from toolbay.policy.layers import Layers
from toolbay_agent import registry
from toolbay_agent.definition import Operation, Risk, Tool

_RIGHTS = {risk: Right(risk) for risk in Risk}


def require_tool(caller: Caller, policy: Layers, tool: Tool[Any, Any]) -> None:
    """Refuse a caller whose key may not call this tool."""
    if caller.tools is not None and tool.name not in caller.tools:
        raise Problem(Code.FORBIDDEN, f"This session token may not call `{tool.name}`.")
    if tool.name not in policy.tools_by_role:
        caller.require(_RIGHTS[tool.risk])
    for access in policy.access(tool.name):
        if access.least_role and not caller.role.includes(access.least_role):
            raise Problem(Code.FORBIDDEN, f"Here `{tool.name}` needs at least the role {access.least_role}.")


def right_for(operation: Operation[Any, Any]) -> Right:
    return Right(operation.risk or Right.RAW)


@dataclass(frozen=True)
class Visibility:
    """What one caller may see of the calls in one session, under the policy as it is now.

    Presets, contexts and rules are the same for every caller, so they play no part. An approval is not.
    """

    caller: Caller
    tools: frozenset[str]
    """The tools of which it sees every call, whoever made it."""
    own_tools: frozenset[str]
    """The tools that it may call, but whose results for another caller may repeat what it can't see."""
    barred_tools: frozenset[str]

    @classmethod
    def of(cls, caller: Caller, policy: Layers, tools: Iterable[Tool[Any, Any]]) -> Self:
        allowed, repeating, barred = set[str](), set[str](), set[str]()
        for tool in tools:
            try:
                require_tool(caller, policy, tool)
            except Problem:
                barred.add(tool.name)
            else:
                (repeating if tool.repeats_calls else allowed).add(tool.name)
        if not barred:
            allowed, repeating = allowed | repeating, set()
        return cls(caller, frozenset(allowed), frozenset(repeating), frozenset(barred))

    @property
    def is_total(self) -> bool:
        """Whether nothing can be withheld: an owner has every right and every least role."""
        return self.caller.role is Role.OWNER

    def may_see(self, name: str, made_by: str | None = None) -> bool:
        """Whether the caller could have made a call of this tool or raw operation, with the same result.

        `made_by` is the id of the key that did make it.
        """
        if self.is_total or name in self.tools:
            return True
        if name in self.barred_tools:
            return False
        if "." in name:
            return _right_for_name(name) in self.caller.rights
        # Besides `own_tools`, this is a custom tool that is gone, of which nobody knows what it needed.
        return made_by == self.caller.key_id

    @property
    def sees_commands(self) -> bool:
        """Whether it may see what commands do, such as their output and their connections."""
        return self.may_see("bash") or self.may_see("exec.run")

    @property
    def sees_approved_results(self) -> bool:
        """Whether it may see what another key was approved to get, which the rules would keep from it."""
        return Right.APPROVE in self.caller.rights or self.sees_commands

    def may_see_approval(self, name: str, made_by: str | None) -> bool:
        """An approver sees what it is asked to decide on."""
        return Right.APPROVE in self.caller.rights or self.may_see(name, made_by)


@functools.cache
def _right_for_name(name: str) -> Right:
    try:
        definition = registry.find(name)
    except LookupError:
        return Right.RAW
    return right_for(definition) if isinstance(definition, Operation) else Right.RAW
