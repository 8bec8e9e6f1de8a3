import pytest

from tests.chaos.run import run
from tests.support.parts import need_backend

pytestmark = pytest.mark.e2e


def test_under_every_fault_no_call_is_lost_or_run_twice_and_no_container_is_left(tmp_path):
    need_backend("docker")
    report = run(tmp_path, seed=1, sessions=4, kills=3)
    assert not report.breaches, str(report)
