"""Keeps background work to a share of the time."""

import time
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K")


class TimeBudget(Generic[K]):
    """Lets several kinds of work take `share` of the time together, after a burst for each.

    Each kind runs up a debt of its own, and those in debt are paid off evenly, so none can starve another.
    """

    def __init__(
        self, share: float, bursts_s: Mapping[K, float], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._share = share
        self._bursts_s = bursts_s
        self._clock = clock
        self._debts_s = dict.fromkeys(bursts_s, 0.0)
        self._paid_at = clock()

    def allows(self, kind: K) -> bool:
        self._pay_off()
        return self._debts_s[kind] <= self._bursts_s[kind]

    def charge(self, kind: K, seconds: float) -> None:
        self._pay_off()
        self._debts_s[kind] += seconds

    def _pay_off(self) -> None:
        before, self._paid_at = self._paid_at, self._clock()
        income_s = (self._paid_at - before) * self._share
        # The smallest debt first, so that the others get what it leaves.
        kinds = sorted(self._debts_s, key=self._debts_s.__getitem__)
        for index, kind in enumerate(kinds):
            paid_s = min(self._debts_s[kind], income_s / (len(kinds) - index))
            self._debts_s[kind] -= paid_s
            income_s -= paid_s
