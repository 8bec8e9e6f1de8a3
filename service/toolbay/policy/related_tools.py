"""Extends a rule on a path from the tool that it names to the others that do the same with a file."""

from collections.abc import Iterator, Sequence

from toolbay.policy.matching import Matcher
from toolbay.policy.rules import Decision, Rule
from toolbay_agent.rules.access import Access

_TOOLS = {Access.READ: ("read",), Access.WRITE: ("write", "edit"), Access.DELETE: ("delete",)}
_OPERATIONS = {
    Access.READ: ("files.download",),
    Access.WRITE: ("files.upload",),
    Access.DELETE: ("files.remove",),
}
"""Apart from the tools, so that a program can still fetch or place a file that its model may not."""


def peer_rules(
    rules: Sequence[Rule], tool: str, access: Access, matcher: Matcher
) -> Iterator[tuple[Access, list[Rule]]]:
    """Yield the access and the rules of each other tool whose rules apply to this one.

    An allow rule on either tool is among them, so that it can outrank the others.
    """
    for kind, peers in (_OPERATIONS if "." in tool else _TOOLS).items():
        for peer in peers if kind & access and tool not in peers else ():
            on_peer = [rule for rule in rules if not rule.command and matcher.covers(rule, peer)]
            objecting = [rule for rule in on_peer if rule.path and rule.decision is not Decision.ALLOW]
            if not all(map(matcher.covers_call, objecting)):
                on_either = [*on_peer, *filter(matcher.covers_call, rules)]
                yield kind, objecting + [rule for rule in on_either if rule.decision is Decision.ALLOW]
