"""What the service is told of kept output that was deleted."""

import subprocess
import sys

_PROGRAM = """
import sys
from toolbay_agent.call import Call
from toolbay_agent.layout import Kit
from toolbay_agent.processes.jobs import Jobs
from toolbay_agent.raw.control import SHED, ShedArguments
from toolbay_agent.session import Session, Setup
from toolbay_agent.tools.bash import TOOL

session = Session(kit=Kit(["bash"], ["rg"]), state_dir=sys.argv[1], image_env={})
session.setup = Setup(workspace=sys.argv[1])
call = Call(bytes(16), session, print)
TOOL.run(TOOL.arguments(command="yes | head -c 4000000"), call)
kept = session.part(Jobs).output_bytes()
session.part(Jobs).shed_output(kept)
print(kept, *(SHED.run(ShedArguments(size_bytes=kept), call).size_bytes for _ in range(2)))
"""


def test_output_that_the_disk_guard_shed_first_is_reported_once(tmp_path):
    # In a process of its own, since the agent reaps every child of the process that it is in.
    printed = subprocess.check_output([sys.executable, "-c", _PROGRAM, tmp_path])
    kept, first, second = map(int, printed.split())
    assert kept > 1_000_000
    assert (first, second) == (kept, 0)
