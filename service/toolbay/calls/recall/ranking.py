"""Orders a session's calls by how well they match a query.

A word's rarity is counted within the session. The database would count it over all tenants, whose work
would then show in the order.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Container
from dataclasses import dataclass, field

from toolbay.calls.recall.history import PASSAGE_CHARS
from toolbay.calls.recall.index import Coverage, Index, Place
from toolbay.calls.recall.tokenizer import Clause, Phrase

MAX_MATCHES = 2000
"""How many of the latest passages are considered for each word."""

_PREFIX_STRENGTH = 0.5
_DENSITY_SHARE = 0.3


@dataclass
class Match:
    """How well one call matches."""

    by_clause: dict[Clause, float] = field(default_factory=dict)
    by_place: defaultdict[Place, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def score(self) -> float:
        """The call's score. Words count anywhere in it, and again where they are together."""
        return sum(self.by_clause.values()) + max(self.by_place.values()) / 2

    def best_places(self) -> list[Place]:
        return sorted(self.by_place, key=lambda place: (-self.by_place[place], place))


@dataclass(frozen=True)
class Ranking:
    matches: dict[int, Match]
    """By seq, best first. In a tie, the later comes first."""
    weights: dict[Clause, float]


async def rank(
    index: Index,
    session_id: str,
    coverage: Coverage,
    clauses: list[Clause],
    tools: Collection[str] | None,
    hidden: Container[int] = (),
) -> Ranking:
    """Rank a session's calls. Only calls of `tools` count, and none whose seq is `hidden`."""

    async def find(phrase: Phrase, *, is_prefix: bool = False) -> dict[Place, float]:
        found = await index.find(session_id, [phrase], tools, MAX_MATCHES, is_prefix=is_prefix)
        return {place: density for place, density in found.items() if place.seq not in hidden}

    matches: defaultdict[int, Match] = defaultdict(Match)
    weights = {}
    passages = coverage.last - coverage.after + coverage.chars / PASSAGE_CHARS
    for clause in clauses:
        strengths: dict[Place, float] = {}
        # One at a time: SQLite would weigh phrases by how rare they are in calls that this caller can't see.
        for phrase in clause.phrases:
            found = _strengths(await find(phrase), 1)
            strengths |= {place: max(strength, strengths.get(place, 0)) for place, strength in found.items()}
        if clause.prefix:
            begun = await find((clause.prefix,), is_prefix=True)
            strengths = _strengths(begun, _PREFIX_STRENGTH) | strengths
        if strengths:
            weights[clause] = weight = math.log(1 + passages / len(strengths))
            for place, strength in strengths.items():
                match = matches[place.seq]
                match.by_place[place] += weight * strength
                match.by_clause[clause] = max(match.by_clause.get(clause, 0), weight * strength)
    return Ranking(dict(sorted(matches.items(), key=lambda it: (-it[1].score, -it[0]))), weights)


def _strengths(densities: dict[Place, float], most: float) -> dict[Place, float]:
    """Scale densities in coarse steps, so that a line more or less does not outweigh being later."""
    best = max(densities.values(), default=1)
    return {
        place: most * (1 - _DENSITY_SHARE * (1 - round(density / best, 1)))
        for place, density in densities.items()
    }
