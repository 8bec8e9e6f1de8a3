"""One JSON object for each log line, on standard error."""

import json
import logging
import os
import time
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_STDERR = 2
_LEVEL_NAMES = {number: name for name, number in logging.getLevelNamesMapping().items()}
_encode = json.JSONEncoder(default=str).encode
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonFormatter(logging.Formatter):
    """Formats a record as JSON. Whatever is passed as `extra` becomes a field."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return _line(record.created, record.levelname, record.name, record.getMessage(), fields)


def log_directly(logger: logging.Logger, level: int, message: str, fields: dict[str, Any]) -> None:
    """Write the line that `logger.log` would, at a third of its cost. For the line of each request."""
    if logger.isEnabledFor(level):
        line = _line(time.time(), _LEVEL_NAMES[level], logger.name, message, fields)
        try:  # noqa: SIM105
            os.write(_STDERR, f"{line}\n".encode())
        except OSError:
            pass  # A log that is full or closed must not fail the request.


def _line(created: float, level: str, logger: str, message: str, fields: dict[str, Any]) -> str:
    line = {
        "time": datetime.fromtimestamp(created, UTC).isoformat(timespec="milliseconds"),
        "level": level.lower(),
        "logger": logger,
        "message": message,
    }
    if current := request_id.get():
        line["request_id"] = current
    return _encode(line | fields)


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("toolbay").setLevel(level.upper())
    # Leaving a response unfinished is how a failed download is kept from looking whole.
    logging.getLogger("uvicorn.error").addFilter(
        lambda record: "without completing response" not in str(record.msg)
    )
    logging.captureWarnings(True)


def new_request_id() -> str:
    return f"req_{os.urandom(10).hex()}"
