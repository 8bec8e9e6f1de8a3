"""Whole directories, in and out, as tar."""

from dataclasses import dataclass, field

from toolbay_agent.archives.pack import Packer, coalesced, gzipped
from toolbay_agent.archives.unpack import Unpacker
from toolbay_agent.call import Call
from toolbay_agent.definition import InputKind, Operation, Writes
from toolbay_agent.raw.files import MAX_UPLOAD_BYTES, PathArguments, Transferred, send_download
from toolbay_agent.raw.paths import locate
from toolbay_agent.rules.access import Access
from toolbay_agent.schema import Data

MAX_MEMBERS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class UnpackArguments(PathArguments):
    strip_components: int = 0


@dataclass(frozen=True, kw_only=True)
class Unpacked(Data):
    """An archive that was unpacked whole."""

    path: str
    """The target: absolute, with links resolved."""
    members: int
    """How many files, directories and links were written."""
    skipped: int
    """How many members were left out: devices, the target itself, and those that were stripped away."""
    size_bytes: int
    """The size of the files together."""


def _unpack(arguments: UnpackArguments, call: Call) -> Unpacked:
    root = locate(arguments.path, call, access=Access.WRITE)
    tally = Unpacker(
        root=root,
        strip_components=arguments.strip_components,
        max_members=MAX_MEMBERS,
        max_bytes=MAX_UPLOAD_BYTES,
        check=call.check,
        rules=call.rules,
    ).run(call.chunks())
    return Unpacked(path=root, members=tally.written, skipped=tally.skipped, size_bytes=tally.size_bytes)


@dataclass(frozen=True, kw_only=True)
class PackArguments(PathArguments):
    gzip: bool = False
    exclude: list[str] = field(default_factory=list)


def _pack(arguments: PackArguments, call: Call) -> Transferred:
    packing = Packer(
        root=locate(arguments.path, call), exclude=set(arguments.exclude), check=call.check, rules=call.rules
    )
    packing.survey()
    chunks = coalesced(packing.chunks())
    return send_download(packing.root, None, gzipped(chunks) if arguments.gzip else chunks, call)


UNPACK = Operation(
    name="archive.unpack",
    arguments=UnpackArguments,
    data=Unpacked,
    run=_unpack,
    access=Access.WRITE,
    walk=Access.READ | Access.WRITE,
    writes=Writes.DIRECTORY,
    input=InputKind.FILE,
)
PACK = Operation(
    name="archive.pack",
    arguments=PackArguments,
    data=Transferred,
    run=_pack,
    runs_when_journal_full=True,
    access=Access.READ,
    walk=Access.READ,
)
