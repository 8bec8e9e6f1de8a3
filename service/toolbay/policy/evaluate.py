"""Decides, from layers of rules, whether a call runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from toolbay.policy.deadline import CannotJudge, Deadline
from toolbay.policy.matching import Match, Matcher
from toolbay.policy.rule_layer import RankedRules, RuleLayer, objects_to_part
from toolbay.policy.rule_sets import objection
from toolbay.policy.rules import Decision, Rule
from toolbay.policy.subjects import Action, Subject, Subjects

__all__ = ["Action", "RuleLayer", "Verdict", "judge"]

TIME_LIMIT_S = 2.0

_VERBS = {Decision.ASK: "needs approval under", Decision.DENY: "is denied by"}


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    reason: str
    """For the model: what was objected to, by whose policy, and why."""
    layer: str | None
    """The first layer that gave this decision. None if the call is allowed."""


_ALLOWED = Verdict(Decision.ALLOW, "The policy allows this call.", None)


def judge(layers: Sequence[RuleLayer], action: Action, *, time_limit_s: float = TIME_LIMIT_S) -> Verdict:
    """Return the strictest verdict of any layer on any part of a call. If it can't be judged, deny it."""
    deadline = Deadline(time_limit_s)
    subjects = Subjects(action, deadline)
    matcher = Matcher(action, deadline)
    verdict = _ALLOWED
    for layer in layers:
        try:
            rules = layer.for_tool(action, matcher)
            verdict = _stricter(verdict, _LayerJudge(rules.own, action, matcher, deadline).judge(subjects))
            for access, ranked in rules.peers:
                peer = _LayerJudge(ranked, action, matcher, deadline)
                verdict = _stricter(verdict, peer.judge_all(subjects.paths_for(access)))
        except CannotJudge as error:
            reason = (
                f"This call is denied by the {layer.name}'s policy, which can't judge it because {error}. "
                "Try it in smaller, simpler steps."
            )
            verdict = Verdict(Decision.DENY, reason, layer.name)
        if verdict.decision is Decision.DENY:
            break
    return verdict


def _stricter(first: Verdict, second: Verdict) -> Verdict:
    if second is _ALLOWED:
        return first
    return second if second.decision.strictness > first.decision.strictness else first


@dataclass(frozen=True)
class _Finding:
    """A rule that matches a subject, or may."""

    decision: Decision
    reason: str | None
    match: Match


class _LayerJudge:
    """Judges by one layer, which has only the rules that apply to the call's tool."""

    def __init__(self, layer: RankedRules, action: Action, matcher: Matcher, deadline: Deadline) -> None:
        self._layer = layer
        self._action = action
        self._matcher = matcher
        self._deadline = deadline

    def judge(self, subjects: Subjects) -> Verdict:
        if not self._layer.on_parts:
            return self.judge_all([subjects.whole])

        verdict = self.judge_all(subjects.named(with_paths=self._layer.on_paths))
        typed_line = subjects.typed_line() if verdict.decision is not Decision.ALLOW else None
        if typed_line and not any(self._findings(subjects.whole)):
            # No rule speaks of the call as such, so rules that allow its commands can stand in.
            verdict = min(verdict, self.judge_all(typed_line), key=lambda one: one.decision.strictness)
        if subjects.has_input and self._layer.object_to_parts and verdict.decision is not Decision.DENY:
            verdict = _stricter(verdict, self.judge_all(subjects.suspected))
        return verdict

    def judge_all(self, subjects: Sequence[Subject]) -> Verdict:
        """Return the strictest verdict on any subject. Of equally strict ones, the first is kept."""
        verdict = _ALLOWED
        for subject in subjects:
            verdict = _stricter(verdict, self._judge_one(subject))
            if verdict.decision is Decision.DENY:
                break
        return verdict

    def _judge_one(self, subject: Subject) -> Verdict:
        """Judge one subject. A rule that only may match leaves the lower ones in play, since it may not."""
        verdict = _ALLOWED
        for finding in self._findings(subject):
            doubt = subject.doubt if finding.match is Match.POSSIBLE else None
            verdict = _stricter(verdict, self._verdict(finding.decision, subject, finding.reason, doubt))
            if finding.match is Match.CERTAIN:
                return verdict
        if not subject.needs_allowing or self._layer.default is Decision.ALLOW:
            return verdict
        doubt = subject.command.doubt if subject.command else None
        return _stricter(verdict, self._verdict(self._layer.default, subject, "no rule allows it", doubt))

    def _findings(self, subject: Subject) -> Iterator[_Finding]:
        """Yield the rules and rule sets that match a subject, or may, in order of rank."""
        yield from self._matching(subject, self._layer.above_sets)
        for rule_set in self._layer.rule_sets:
            self._deadline.check()
            if found := objection(rule_set, self._action, subject):
                # Never certain, so that turning a set on can't soften a denial into a question.
                yield _Finding(Decision.ASK, found.reason, Match.LIKELY if found.evident else Match.POSSIBLE)
        yield from self._matching(subject, self._layer.below_sets)

    def _matching(self, subject: Subject, rules: Sequence[Rule]) -> Iterator[_Finding]:
        for rule in rules:
            # A rule against the call as such leaves alone a wrapper or a guess, as the default does.
            applies = subject.needs_allowing or rule.decision is Decision.ALLOW or objects_to_part(rule)
            if applies and (match := self._matcher.match(rule, subject)):
                yield _Finding(rule.decision, rule.reason or _describe(rule), match)

    def _verdict(self, decision: Decision, subject: Subject, why: str | None, doubt: str | None) -> Verdict:
        if decision is Decision.ALLOW:
            return _ALLOWED
        reason = f"{subject.label} {_VERBS[decision]} the {self._layer.name}'s policy"
        reason += f": {why}" if why else ""
        reason += "" if reason.endswith((".", "!", "?")) else "."
        if doubt:
            reason += f" The rules assume the worst because {doubt}. Write it out plainly."
        return Verdict(decision, reason, self._layer.name)


def _describe(rule: Rule) -> str | None:
    globs = " and ".join(f"`{glob}`" for glob in (rule.command, rule.path) if glob)
    if globs:
        return f"there is a rule on {globs}"
    return f"there is a rule on its {' and '.join(rule.arguments)}" if rule.arguments else None
