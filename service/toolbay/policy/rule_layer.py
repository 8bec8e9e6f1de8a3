"""One owner's rules, and those among them that apply to a tool."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from toolbay.policy.matching import Matcher
from toolbay.policy.related_tools import peer_rules
from toolbay.policy.rule_sets import RULE_SET_PRIORITY
from toolbay.policy.rules import Decision, Rule, RuleSet
from toolbay.policy.subjects import Action
from toolbay_agent.rules.access import Access

_RULE_SET_RANK = (RULE_SET_PRIORITY, Decision.ASK.strictness)


def objects_to_part(rule: Rule) -> bool:
    return rule.decision is not Decision.ALLOW and bool(rule.command or rule.path)


class RankedRules:
    """Rules that are judged together, the highest first."""

    def __init__(
        self,
        name: str,
        rules: Iterable[Rule],
        rule_sets: Iterable[RuleSet] = (),
        default: Decision = Decision.ALLOW,
    ) -> None:
        self.name = name
        self.rule_sets = list(dict.fromkeys(rule_sets))
        self.default = default
        self.rules = ranked = sorted(rules, key=lambda rule: rule.rank, reverse=True)
        if default is Decision.ALLOW and not self.rule_sets:
            while ranked and ranked[-1].decision is Decision.ALLOW:
                ranked.pop()  # It overrules nothing, so it is no reason to parse or to search.
        self.above_sets = [rule for rule in ranked if rule.rank >= _RULE_SET_RANK]
        self.below_sets = ranked[len(self.above_sets) :]
        self.on_paths = any(rule.path for rule in ranked)
        self.on_parts = self.on_paths or bool(self.rule_sets) or any(rule.command for rule in ranked)
        self.object_to_parts = bool(self.rule_sets) or any(map(objects_to_part, ranked))


@dataclass(frozen=True)
class ToolRules:
    own: RankedRules
    peers: list[tuple[Access, RankedRules]]
    """The rules of other tools that do the same with a file."""


@dataclass(frozen=True)
class RuleLayer:
    name: str
    """Whose rules they are: operator, tenant or session."""
    rules: Sequence[Rule] = ()
    rule_sets: Sequence[RuleSet] = ()
    default: Decision = Decision.ALLOW
    _by_tool: dict[tuple[str, Access, Access], ToolRules] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def for_tool(self, action: Action, matcher: Matcher, *, with_walk: bool = False) -> ToolRules:
        """Select the rules for a call's tool, once for each tool. Raises CannotJudge."""
        tool, access, walk = key = action.tool, action.access, action.walk if with_walk else Access.NONE
        if (found := self._by_tool.get(key)) is None:
            own = RankedRules(
                self.name, filter(matcher.covers_call, self.rules), self.rule_sets, self.default
            )
            peers = peer_rules(self.rules, tool, access | walk, matcher)
            found = ToolRules(own, [(kind, RankedRules(self.name, rules)) for kind, rules in peers])
            self._by_tool[key] = found
        return found
