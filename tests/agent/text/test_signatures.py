import pytest

from toolbay_agent.text.signatures import binary_format_of


@pytest.mark.parametrize(
    ("head", "name"),
    [
        (b"%PDF-1.4\n1 0 obj\n", "a PDF"),
        (b"\xef\xbb\xbf%PDF-1.4\n", "a PDF"),
        (b"%PDF-1.7\r%\xe2\xe3\xcf\xd3\r\n", "a PDF"),
        (b"%PDF-1.4 is how such a file starts\n", None),
        (b"P6\n# by hand\n2 2\n255\nabcdefghijkl", "a Netpbm image"),
        (b"P6 is a bus line\n", None),
        (b"# v2 git bundle\n" + b"a" * 40 + b" HEAD\n", "a git bundle"),
        (b"# v2 git bundle\nNotes on the format.\n", None),
        (b"ply\nformat binary_little_endian 1.0\n", "a binary PLY model"),
        (b"ply\nformat ascii 1.0\n", None),
    ],
)
def test_a_format_is_told_by_its_signature_and_not_by_its_first_letters(head, name):
    assert binary_format_of(head) == name
