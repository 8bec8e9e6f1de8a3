import pytest

from toolbay.sessions.time_budget import TimeBudget


@pytest.mark.parametrize("kinds", [["slow"], ["slow", "quick"]])
def test_endless_work_gets_its_burst_and_then_an_even_part_of_the_share(kinds):
    costs_s, second = {"slow": 4, "quick": 0.1}, 0
    budget = TimeBudget(0.015, {"slow": 10, "quick": 0, "unused": 10}, clock=lambda: second)
    spent_s = dict.fromkeys(kinds, 0)
    for second in range(20_000):  # noqa: B007
        for kind in kinds:
            if budget.allows(kind):
                budget.charge(kind, costs_s[kind])
                spent_s[kind] += costs_s[kind]
    assert 290 < sum(spent_s.values()) < 300 + 10 + 5
    assert min(spent_s.values()) > 140
    assert budget.allows("unused")


def test_idle_time_is_not_saved_up():
    second = 0
    budget = TimeBudget(0.015, {"work": 1}, clock=lambda: second)
    second = 10**6
    budget.charge("work", 2)
    assert not budget.allows("work")
