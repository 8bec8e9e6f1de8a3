"""Turns the JSON arguments of a call into what its tool takes."""

import itertools
from typing import Any

from pydantic import ValidationError

from toolbay.json_writing import is_small
from toolbay.problems import Code, Problem, invalid
from toolbay.sessions.replies import adapter
from toolbay.toolbox.definitions import CustomTool
from toolbay_agent.definition import Tool

_SAMPLE_VALUES = 2000
_CAUSED_BY_SAMPLING = ("missing", "too_short", "too_long", "value_error")


def parse_arguments(tool: Tool[Any, Any], given: Any) -> Any:
    """Raises the Problem `invalid_request`, which names the first faults."""
    if not (is_small(given) or isinstance(tool, CustomTool)):
        return check_large(tool.arguments, given)
    return _validated(tool.arguments, given, ())


def check_large(kind: Any, given: Any, place: tuple[str, ...] = ()) -> Any:
    """Validate data with many values. Its start is tried first, since pydantic lists every fault."""
    try:
        adapter(kind).validate_python(_sample(given, [_SAMPLE_VALUES]))
    except ValidationError as error:
        if faults := [fault for fault in _faults(error, place) if fault["type"] not in _CAUSED_BY_SAMPLING]:
            raise invalid(faults) from None
    return _validated(kind, given, place)


def _validated(kind: Any, given: Any, place: tuple[str, ...]) -> Any:
    try:
        return adapter(kind).validate_python(given)
    except ValidationError as error:
        if error.error_count() > 3 * _SAMPLE_VALUES:
            detail = f"{error.error_count()} values are unknown or invalid, which is too many to name."
            raise Problem(Code.INVALID_REQUEST, detail) from None
        raise invalid(_faults(error, place)) from None


def _faults(error: ValidationError, place: tuple[str, ...]) -> list[dict[str, Any]]:
    return [{**fault, "loc": (*place, *fault["loc"])} for fault in error.errors(include_url=False)]


def _sample(value: Any, left: list[int]) -> Any:
    """The first values, in the order of the text. `left` holds how many may still be taken."""
    left[0] -= 1
    if isinstance(value, dict):
        return {
            name: _sample(value[name], left) for name in itertools.takewhile(lambda _: left[0] > 0, value)
        }
    if isinstance(value, list):
        return [_sample(item, left) for item in itertools.takewhile(lambda _: left[0] > 0, value)]
    return value
