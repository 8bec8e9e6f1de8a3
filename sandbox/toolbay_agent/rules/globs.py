"""The globs of rules, for the service and the sandbox agent alike.

A glob is a row of steps for each alternative. The steps that a text has reached are the bits of one integer,
so matching takes linear time.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

MAX_ALTERNATIVES = 32

_PART = re.compile(r"\\.|\*+|\[[!^]?+\]?+[^\]]*\]|.", re.DOTALL)
_BRACES = re.compile(r"\\.|\{((?:\\.|[^\\{},])*(?:,(?:\\.|[^\\{},])*)+)\}", re.DOTALL)


class Step(NamedTuple):
    ranges: tuple[str, ...]
    """Each has a first and a last character."""
    negated: bool = False
    repeats: bool = False

    def takes(self, char: str) -> bool:
        return any(span[0] <= char <= span[-1] for span in self.ranges) != self.negated


ANYTHING = Step((), negated=True, repeats=True)
_SLASH = Step(("/",))


class Automaton:
    """Matches a character at a time. A text matches if the steps that it reaches include one of `ends`."""

    def __init__(self, alternatives: Iterable[Sequence[Step]]) -> None:
        self.steps: dict[Step, int] = {}
        """The bits of all the places at which each step stands."""
        starts = self.ends = 0
        bit = 1
        for steps in alternatives:
            starts |= bit
            for step in steps:
                self.steps[step] = self.steps.get(step, 0) | bit
                bit <<= 1
            self.ends |= bit
            bit <<= 1
        self._repeating = sum(bits for step, bits in self.steps.items() if step.repeats)
        self._takers: dict[str, int] = {}
        self.start = skip(starts, self._repeating)

    def advance(self, reached: int, char: str) -> int:
        """Return the steps that are reached after one more character."""
        takers = self._takers.get(char)
        if takers is None:
            takers = sum(bits for step, bits in self.steps.items() if self._takes(step, char))
            if self.remembers(char):
                self._takers[char] = takers
        taken = reached & takers
        return skip(taken & self._repeating | (taken & ~self._repeating) << 1, self._repeating)

    def remembers(self, char: str) -> bool:
        """Whether a character's matching steps are cached. There are too many characters to cache all."""
        return char.isascii()

    def _takes(self, step: Step, char: str) -> bool:
        return step.takes(char)


def skip(reached: int, skippable: int) -> int:
    """Add the steps that lie past a run of skippable ones. The addition carries each bit along its run."""
    return reached | ((reached & skippable) + skippable) ^ skippable


def path_steps(pattern: str, home: str, *, below: bool = False) -> list[list[Step]]:
    """Parse a glob over a normalised absolute path with a last slash. `below` adds all under a match."""
    alternatives = []
    for choice in choices(pattern):
        names = [name for name in choice.split("/") if name]
        if (not names and not choice.startswith("/")) or "." in names or ".." in names:
            raise ValueError("a path glob starts with `/`, `~/` or a name, and has no `.` or `..` in it")
        steps = [_SLASH]
        if choice.partition("/")[0] == "~":
            steps = [Step((char,)) for char in home.rstrip("/") + "/"]
            del names[0]
        elif not choice.startswith("/"):
            names.insert(0, "**")
        alternatives += _path_alternatives(steps, names)
    if below:
        alternatives = [[*steps, ANYTHING] for steps in alternatives]
    return _bounded(alternatives)


def _path_alternatives(start: list[Step], names: list[str]) -> list[list[Step]]:
    alternatives = [start]
    for index, name in enumerate(names):
        if name != "**":
            alternatives = [[*steps, *steps_of(name, stop=("/",)), _SLASH] for steps in alternatives]
        elif index == len(names) - 1:
            alternatives = [[*steps, ANYTHING] for steps in alternatives]
        elif names[index + 1] != "**":
            alternatives = _bounded(alternatives + [[*steps, ANYTHING, _SLASH] for steps in alternatives])
    return alternatives


def _bounded(alternatives: list[list[Step]]) -> list[list[Step]]:
    if len(alternatives) > 2 * MAX_ALTERNATIVES:
        raise ValueError("the glob has too many `**` and `{a,b}` parts: split it into several rules")
    return alternatives


def choices(pattern: str) -> list[str]:
    """Expand each `{a,b}` in a pattern."""
    done, pending = [], [pattern]
    while pending:
        choice = pending.pop()
        braces = next((found for found in _BRACES.finditer(choice) if found[1]), None)
        if braces is None:
            done.append(choice)
        else:
            options = re.split(r"(?<!\\),", braces[1])
            pending += [choice[: braces.start()] + option + choice[braces.end() :] for option in options]
        if len(done) + len(pending) > MAX_ALTERNATIVES:
            raise ValueError(
                f"the glob has more than {MAX_ALTERNATIVES} alternatives: split it into several rules"
            )
    return done


def steps_of(pattern: str, *, stop: tuple[str, ...], gap: tuple[str, ...] = ()) -> Iterator[Step]:
    """Yield the steps of one word or name, whose wildcards match anything but the characters of `stop`.

    Those of `gap` are matched by `*` alone.
    """
    for part in _PART.findall(pattern):
        if part[0] == "*":
            yield Step(stop, negated=True, repeats=True)
        elif part == "?":
            yield Step((*stop, *gap), negated=True)
        elif part[0] == "[" and len(part) > 1:
            negated = part[1] in "!^"
            ranges = tuple(re.findall(r".-.|.", part[1 + negated : -1], re.DOTALL))
            yield Step((*ranges, *stop, *gap) if negated else ranges, negated)
        else:
            yield Step((part[-1],))
