"""What the sandbox's processes use now."""

from dataclasses import dataclass, field

from toolbay_agent.call import Call
from toolbay_agent.definition import Operation
from toolbay_agent.processes import usage
from toolbay_agent.raw.control import NoArguments
from toolbay_agent.schema import Data

_COUNT = {"ge": 0, "le": 2**53 - 1}


@dataclass(frozen=True, kw_only=True)
class ProcessUse(Data):
    cpu_ms: int | None = field(default=None, metadata=_COUNT)
    memory_bytes: int | None = field(default=None, metadata=_COUNT)
    pids: int | None = field(default=None, metadata=_COUNT)


def _measure(arguments: NoArguments, call: Call) -> ProcessUse:
    try:
        # Without limits the sandbox has no cgroup of its own.
        found = usage.of_cgroup() if call.session.setup.memory_mb else None
        return ProcessUse(**(found or usage.of_processes())._asdict())
    except (OSError, MemoryError):
        # The service takes a failure of its own request for a broken agent.
        return ProcessUse()


MEASURE = Operation(name="resources.measure", arguments=NoArguments, data=ProcessUse, run=_measure)
