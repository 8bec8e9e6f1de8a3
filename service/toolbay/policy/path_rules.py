"""Selects the rules that the sandbox agent applies to the files that a call meets."""

from collections.abc import Sequence

from toolbay.policy.deadline import Deadline
from toolbay.policy.evaluate import TIME_LIMIT_S, RuleLayer
from toolbay.policy.matching import Matcher
from toolbay.policy.rules import Decision, Rule
from toolbay.policy.subjects import Action, Subject, Subjects
from toolbay_agent.grant import PathLayer, PathRule
from toolbay_agent.rules.access import Access

_DEFAULTS = {decision: Rule(decision=decision) for decision in Decision}


def select(
    layers: Sequence[RuleLayer],
    actions: Sequence[Action],
    *,
    approved: bool,
    time_limit_s: float = TIME_LIMIT_S,
) -> list[PathLayer]:
    """Select the layers that could object to a file, for an admitted call. Raises CannotJudge.

    `actions` are the call from each directory at which its paths may start.
    """
    action, deadline = actions[0], Deadline(time_limit_s)
    matcher = Matcher(action, deadline)
    asked = (
        [part for each in actions for part in Subjects(each, deadline).named(with_paths=True)]
        if approved
        else []
    )
    selected = []
    for layer in layers:
        rules = layer.for_tool(action, matcher, with_walk=True)
        for access, ranked in [(Access.NAME, rules.own), *rules.peers]:
            if kept := _deciding([*ranked.rules, _DEFAULTS[ranked.default]], matcher, asked):
                selected.append(PathLayer(name=layer.name, access=access, rules=kept))
    return selected


def skips_files(layers: Sequence[PathLayer]) -> bool:
    """Whether a call under these rules could meet a file that it must leave alone."""
    return any(
        rule["path"] and rule["decision"] != Decision.ALLOW for each in layers for rule in each["rules"]
    )


def _deciding(rules: Sequence[Rule], matcher: Matcher, approved: Sequence[Subject]) -> list[PathRule]:
    """Keep the ranked rules that can decide on a file. An approval answers the ones that asked for it."""
    kept: list[PathRule] = []
    for rule in rules:
        if rule.command or (rule.arguments and not matcher.meets_arguments(rule)):
            continue
        is_answered = (
            approved and rule.decision is Decision.ASK and any(matcher.match(rule, part) for part in approved)
        )
        decision = Decision.ALLOW if is_answered else rule.decision
        kept.append(PathRule(path=rule.path, decision=decision, reason=rule.reason))
        if decision is Decision.ALLOW and not rule.path:
            break
    while kept and kept[-1]["decision"] == Decision.ALLOW:
        kept.pop()
    return kept
