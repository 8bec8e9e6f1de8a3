"""Routes that carry a whole directory in or out, as tar."""

from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import StreamingResponse

from toolbay.server.dependencies import Raw, RawOnce
from toolbay.server.routes import transfers
from toolbay.server.routes.transfers import OCTET_STREAM, ExcludeQuery, PathQuery, UploadedArchive
from toolbay.server.routing import session_router
from toolbay_agent.models.files import MAX_ARCHIVE_DEPTH
from toolbay_agent.raw import archive

router = session_router("files")

StripComponents = Annotated[
    int, Query(description="How many leading directories to take off each name.", ge=0, le=MAX_ARCHIVE_DEPTH)
]


@router.put(
    "/archive",
    operation_id="upload_archive",
    summary="Unpack an archive into a directory",
    openapi_extra=transfers.binary_body("A tar archive: plain, or compressed with gzip, bzip2 or xz."),
)
async def upload_archive(
    raw: RawOnce, request: Request, path: PathQuery = ".", strip_components: StripComponents = 0
) -> UploadedArchive:
    """Adds the members to a directory, which is made if need be. None can land outside it.

    Each member is written whole or not at all. After a failure the earlier ones stay, and the error says so.
    """
    arguments = archive.UnpackArguments(path=path, strip_components=strip_components)
    unpacked = await transfers.upload(raw, archive.UNPACK, arguments, request)
    return UploadedArchive(**vars(unpacked), changes=raw.changes)


@router.get(
    "/archive",
    operation_id="download_archive",
    summary="Download a directory as an archive",
    response_class=StreamingResponse,
    responses={200: transfers.binary("A tar archive.", OCTET_STREAM)},
)
async def download_archive(
    raw: Raw,
    path: PathQuery = ".",
    gzip: Annotated[bool, Query(description="Whether to compress the archive.")] = False,
    exclude: ExcludeQuery = None,
) -> StreamingResponse:
    """Packs what is in a directory, with names relative to it, or else one file.

    What can't be packed is an error. After the first byte, that cuts the connection before the body's end.
    """
    stream = await raw.open(archive.PACK, archive.PackArguments(path=path, gzip=gzip, exclude=exclude or []))
    name = transfers.name_of(path, "archive") + (".tar.gz" if gzip else ".tar")
    return await transfers.download(stream, OCTET_STREAM, name)
