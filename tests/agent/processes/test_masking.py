import base64
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import run_without_service
from toolbay_agent.processes.masking import StreamMasker
from toolbay_agent.text.masking import Masker


@given(
    st.lists(st.sampled_from([b"abab-key", b"ab", b"a", b"-key", b"x"])).map(b"".join),
    st.lists(st.integers(0, 60)),
)
def test_a_secret_is_masked_however_the_stream_is_split(data, cuts):
    masker = StreamMasker(Masker({"K": "abab-key"}), keeps_size=True)
    pieces = [masker.feed(data[start:end]) for start, end in pairwise([0, *sorted(cuts), None])]
    assert b"".join(pieces) + masker.flush() == data.replace(b"abab-key", b"********")


@given(st.integers(0, 120), st.lists(st.integers(0, 400)))
def test_encoded_and_coloured_forms_are_masked_however_the_stream_is_split(before, cuts):
    masker = Masker({"K": "s3cret/value-0123", "PEM": "first line of it\nend"})
    encoded = base64.encodebytes(bytes(before) + b"s3cret/value-0123 and more")
    data = encoded + b"s3c\x1b[1mret/value-0123 first line of it\r\nend s3cret%2Fvalue-0123."
    stream = StreamMasker(masker, keeps_size=False)
    pieces = [stream.feed(data[start:end]) for start, end in pairwise([0, *sorted(cuts), None])]
    rest = b"*" * 21 + b" ****************\r\n*** [secret:K]."
    assert b"".join(pieces) + stream.flush() == masker.data(encoded) + rest


def test_output_that_only_ends_like_the_start_of_a_secret_is_not_kept_waiting():
    stream = StreamMasker(Masker({"K": "yellow-key"}), keeps_size=True)
    assert stream.feed(b"ready\nyellow\n") == b"ready\nyellow\n"
    assert stream.feed(b"Go on? y") == b"Go on? "
    assert stream.due
    assert stream.flush() == b"y"
    assert stream.feed(b"ellow-key yellow") == b"********* "
    assert stream.due is None


def test_a_secret_carries_over_but_never_reaches_the_state_directory(tmp_path):
    commands = [
        "export PLAIN=plain-value TOKEN=old-value",
        "export TOKEN='Bearer s3cret-value'",
        "seq 100000; printf s3cr; sleep 0.05; echo et-value $TOKEN; echo length ${#TOKEN}",
    ]
    assert "length 19" in run_without_service(tmp_path, commands, secrets=["s3cret-value"])[-1]
    saved = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"plain-value" in saved
    assert b"100000\n************ Bearer ************\n" in saved
    assert b"s3cret" not in saved
