import base64
import json
import random
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbay_agent.text.masking import Masker
from toolbay_agent.text.needles import Needles

TOKEN = "s3cret/välue+0123 456789"


def pem(seed):
    body = base64.encodebytes(random.Random(seed).randbytes(300)).decode()
    return f"-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n"


@pytest.fixture(scope="module", params=[0, 20], ids=["few", "many"])
def masker(request):
    return Masker({"T": TOKEN} | {f"K{seed}": pem(seed) for seed in range(request.param)})


@given(st.sets(st.text("ab", min_size=1, max_size=20).map(str.encode), max_size=60), st.data())
def test_every_occurrence_of_every_needle_is_found_in_order(needles, data):
    text = b"".join(data.draw(st.lists(st.sampled_from([b"a", b"b", *sorted(needles)]), max_size=12)))
    longest_first = sorted(needles, key=len, reverse=True)
    expected = [(at, n) for at in range(len(text)) for n in longest_first if text.startswith(n, at)]
    assert list(Needles(needles).find(text)) == expected


@pytest.mark.parametrize(
    "form",
    [
        TOKEN,
        quote(TOKEN, safe=""),
        quote(TOKEN),
        quote_plus(TOKEN),
        json.dumps(TOKEN)[1:-1],
        base64.b64encode(TOKEN.encode()).decode(),
        f"{TOKEN[:4]}\x1b[01;31m\x1b[K{TOKEN[4:9]}\x1b[m{TOKEN[9:]}",
    ],
)
def test_each_form_of_a_secret_becomes_its_placeholder(masker, form):
    assert masker.text(f"é\r\n{form}\udc80\n") == "é\r\n[secret:T]\udc80\n"
    assert list(masker.spans(f"é\r\n{form}.")) == [(3, 3 + len(form), "T")]
    assert any(fragment in form.encode() for fragment in masker.fragments)
    assert masker.data(b"\xff" + form.encode()) == b"\xff[secret:T]"


@pytest.mark.parametrize("before", range(30, 60))
def test_base64_is_masked_at_any_alignment_and_across_lines(masker, before):
    encoded = base64.encodebytes(bytes(before) + TOKEN.encode() + bytes(9)).decode()
    masked = masker.text(encoded)
    assert any(fragment in encoded.encode() for fragment in masker.fragments)
    assert masked.count("\n") == encoded.count("\n")
    assert len(masked.replace("[secret:T]", "").replace("A", "").strip("=\n")) <= 3


def test_a_secret_inside_an_escape_or_in_utf_16_is_masked():
    masker = Masker({"T": "hunter2"})
    assert masker.text("\x1b]8;;http://a:hunter2@b\x07") == "\x1b]8;;http://a:[secret:T]@b\x07"
    assert masker.data("=hunter2".encode("utf-16-le")) == b"=\0[secret:T]\0"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_value_of_several_lines_is_masked_line_by_line(newline):
    masker = Masker({"K": pem(1), "S": "ab\ncd\nef"})
    assert masker.text(pem(1).replace("\n", newline)) == f"[secret:K]{newline}" * pem(1).count("\n")
    assert masker.text(f"3\t{pem(1).splitlines()[2]}") == "3\t[secret:K]"
    assert masker.text(f"ab{newline}cd{newline}ef cd") == f"[secret:S]{newline}" * 2 + "[secret:S] cd"


def test_text_that_only_resembles_a_secret_is_untouched(masker):
    text = f"{TOKEN[:-1]} {TOKEN[1:]} {TOKEN[:9]}\n{TOKEN[9:]} {pem(99)}"
    assert masker.text(text) == text


def test_overlapping_secrets_are_both_hidden():
    masker = Masker({"A": "abcdefgh", "B": "efghijkl", "C": "abcdef"})
    assert masker.text("abcdefghijkl abcdef abcdefabcdef") == (
        "[secret:A][secret:B] [secret:C] [secret:C][secret:C]"
    )


@given(st.lists(st.sampled_from(["secret", "PASSWORD", "[", ":", "]", "A]tail", "tail", "\n", "[secret:A]"])))
def test_masking_twice_changes_nothing_more(pieces):
    masker = Masker({"A": "secret", "DB_PASSWORD": "PASSWORD", "C": "A]tail"})
    once = masker.text("".join(pieces))
    assert masker.text(once) == once
    assert once.count("\n") == pieces.count("\n")


def test_a_masker_with_no_secrets_is_false():
    assert not Masker({})
    assert Masker({}).text("text") == "text"


@given(st.sets(st.text("ab", min_size=1, max_size=24).map(str.encode), min_size=1, max_size=40), st.data())
def test_every_needle_that_a_text_ends_in_the_middle_of_is_found(needles, data):
    text = b"ab" + data.draw(st.sampled_from(sorted(needles)))[: data.draw(st.integers(0, 24))]
    ends = [(at, text[at:]) for at in range(len(text))]
    expected = [(at, n) for at, end in ends for n in sorted(needles) if n.startswith(end) and n != end]
    assert list(Needles(needles).unfinished(text)) == expected


def test_a_cut_leaves_no_part_of_a_secret(masker):
    text = f"{TOKEN} {TOKEN} and more"
    cuts = {masker.shortened(text, chars) for chars in range(1, 2 * len(TOKEN))}
    assert cuts == {"[secret:T]…", "[secret:T] …", "[secret:T] [secret:T]…"}
