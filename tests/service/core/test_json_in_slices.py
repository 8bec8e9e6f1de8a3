"""JSON that is parsed or written in slices is the same as in one go."""

import asyncio
import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import from_json, to_json

from toolbay.core import json_parsing, json_writing, pacing
from toolbay.core.json_parsing import MAX_JSON_VALUES, TooManyValues, parse_stream

TEXT = st.text('a"\\/\n\x00ué汉😀,:[]{} ', max_size=30)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=20)


def parsed(body, step, hold=lambda size: None):
    async def chunks():
        for start in range(0, len(body), step):
            yield body[start : start + step]

    return asyncio.run(parse_stream(chunks(), hold))


def outcome(parse):
    try:
        return repr(parse())
    except ValueError:
        return "refused"


@given(VALUES, st.integers(1, 40), st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_value_is_the_same_wherever_the_text_is_cut(value, step, is_ascii, encoding):
    body = (" " * 20 + json.dumps(value, ensure_ascii=is_ascii, indent=step % 2 or None)).encode(encoding)
    with patch.object(json_parsing, "SLICE", 16):
        assert repr(parsed(body, step)) == repr(value)


@given(VALUES, st.integers(1, 40), st.data())
def test_damaged_text_is_refused_as_in_one_go(value, step, data):
    text = json.dumps([value, value])
    at = data.draw(st.integers(0, len(text) - 1))
    damage = data.draw(st.sampled_from(["", *'",:\\[]{}x\n\x0c', "NaN", r"\ud83d", r"\ude00"]))
    body = (" " * 20 + text[:at] + damage + text[at + data.draw(st.integers(0, 1)) :]).encode()
    with patch.object(json_parsing, "SLICE", 16):
        assert outcome(lambda: parsed(body, step)) == outcome(lambda: from_json(body, allow_inf_nan=False))


@pytest.mark.parametrize("depth", [199, 200, 201, 202, 5000])
@pytest.mark.parametrize("inner", [b"", b"1"])
def test_depth_has_the_same_limit_at_any_size(depth, inner):
    body = b"[" * depth + inner + b"]" * depth
    assert outcome(lambda: parsed(b" " * 300_000 + body, 65536)) == outcome(lambda: from_json(body))


def test_values_are_limited_and_their_memory_is_counted():
    held = []
    assert len(parsed(to_json(["a,["] * MAX_JSON_VALUES), 65536, held.append)) == MAX_JSON_VALUES
    assert sum(held) > 50 * MAX_JSON_VALUES
    with pytest.raises(TooManyValues):
        parsed(to_json([0] * (MAX_JSON_VALUES + 1)), 65536)


def test_text_is_counted_at_its_width_in_memory():
    held = []
    parsed(to_json("a" * 1_000_000 + "😀"), 65536, held.append)
    assert sum(held) > 4_000_000


@given(VALUES, st.sampled_from([64, 70, 300]))
def test_pieces_join_to_the_whole(value, size):
    with patch.object(json_writing, "SLICE", size), patch.object(pacing, "SLICE", 3):
        assert b"".join(json_writing.json_pieces(value)) == to_json(value)
        canonical = b"".join(json_writing.json_pieces(value, is_canonical=True))
        assert canonical == json.dumps(value, sort_keys=True).encode()
