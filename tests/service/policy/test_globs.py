from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.judging import PATIENCE_S
from toolbay.policy.deadline import Deadline
from toolbay.policy.globs import SOME_TEXT, name_glob, path_glob

PATTERNS = st.lists(st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]", "[b-c]"]), max_size=6).map("".join)
TEXTS = st.text("abc", max_size=4)


@given(PATTERNS, TEXTS)
def test_a_glob_matches_what_fnmatch_does(pattern, text):
    assert name_glob(pattern).matches(text, Deadline(PATIENCE_S)) == fnmatchcase(text, pattern)


@given(PATTERNS, TEXTS, TEXTS, TEXTS)
def test_what_is_said_of_an_unknown_part_holds_for_any_value(pattern, before, value, after):
    glob, deadline = name_glob(pattern), Deadline(PATIENCE_S)
    marked = before + SOME_TEXT + after
    really = fnmatchcase(before + value + after, pattern)
    assert glob.matches(marked, deadline) <= really <= glob.could_match(marked, deadline)


@given(st.lists(PATTERNS.filter(bool), min_size=1, max_size=3).map("/".join), st.lists(TEXTS.filter(bool)))
def test_the_quick_test_of_a_path_glob_misses_no_match(pattern, names):
    path = "/" + "/".join(names)
    # `could_match` runs the automaton on any text.
    matches = path_glob(pattern, "/", below=True).could_match(f"{path.rstrip('/')}/", Deadline(PATIENCE_S))
    assert matches <= path_glob(pattern, "/").could_be_among([path])


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        (".env", ["/.env", "/a/b/.env"], ["/a.env", "/.envrc"]),
        ("*.{pem,key}", ["/a/b.pem", "/.key"], ["/a.pem/b"]),
        ("/a/*", ["/a/b", "/a/.b"], ["/a", "/a/b/c", "/x/a/b"]),
        ("/a/**", ["/a", "/a/b/c"], ["/ab"]),
        ("/a/**/b", ["/a/b", "/a/x/y/b"], ["/a/xb"]),
        ("src/*.py", ["/w/src/a.py"], ["/w/mysrc/a.py"]),
        ("~/a", ["/home/[u]/a"], ["/home/u/a"]),
        (r"/a\*", ["/a*"], ["/ab"]),
    ],
)
def test_a_path_glob_goes_name_by_name(pattern, hits, misses):
    glob = path_glob(pattern, "/home/[u]")
    assert [path for path in hits + misses if glob.matches(path + "/", Deadline(PATIENCE_S))] == hits
