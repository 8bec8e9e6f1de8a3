import math

import pytest

from toolbay_agent.processes.disk_guard import pause_s

GIB = 2**30


@pytest.mark.parametrize(
    ("room_bytes", "expected_s"),
    [(-math.inf, 0.1), (0, 0.1), (GIB / 16, 0.1), (2 * GIB, 0.5), (10 * GIB, 1)],
)
def test_the_timer_checks_more_often_as_the_room_shrinks(room_bytes, expected_s):
    assert pause_s(room_bytes) == expected_s
