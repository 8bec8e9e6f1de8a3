import pytest

from toolbay_agent.layout import Kit
from toolbay_agent.processes.cgroup import Cgroup
from toolbay_agent.session import Session
from toolbay_agent.session_setup import Setup

V1 = {
    "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n",
    "pids/pids.events": "max 7\n",
}
V2 = {"memory.events": "max 90\noom 5\noom_kill 3\noom_group_kill 0\n", "pids.events": "max 7\n"}


@pytest.mark.parametrize(("files", "limit_hits"), [(V1, (3, 7)), (V2, (3, 7)), ({}, (0, 0))])
def test_counts_are_read_from_either_version_of_cgroups(tmp_path, files, limit_hits):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    session = Session(kit=Kit([], []), state_dir=str(tmp_path), image_env={})
    cgroup = Cgroup(session, str(tmp_path))
    assert cgroup.limit_hits() == (0, 0)
    session.setup = Setup(memory_mb=128, pids=64)
    assert cgroup.limit_hits() == limit_hits
