import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbay_agent.errors import ErrorCode, ToolError
from toolbay_agent.paths import Paths
from toolbay_agent.policy import ToolPolicy
from toolbay_agent.realpath_cache import RealpathCache


@pytest.fixture
def top(tmp_path):
    for name in ("work/src", "work-other", "home", "outside"):
        (tmp_path / name).mkdir(parents=True)
    return tmp_path.resolve()


def paths(top, **policy):
    work = str(top / "work")
    policy = ToolPolicy(**{"roots": [work, "~"], "blocked_paths": ["~/.ssh", "private"]} | policy)
    return Paths(cwd=f"{work}/src", home=str(top / "home"), workspace=work, policy=policy, added_roots=[])


def refusal(paths, path, **options):
    with pytest.raises(ToolError) as caught:
        paths.resolve(path, **options)
    assert caught.value.code is ErrorCode.PATH_BLOCKED
    return caught.value.message


def test_a_path_is_relative_to_the_working_directory_or_home(top):
    assert paths(top).resolve("../a") == str(top / "work/a")
    assert paths(top).resolve("~/a") == str(top / "home/a")
    assert paths(top).resolve("~draft") == str(top / "work/src/~draft")


def test_a_root_does_not_cover_a_sibling_with_a_longer_name(top):
    assert "outside the session's roots" in refusal(paths(top), "../../work-other/a")


def test_a_blocked_path_wins_over_a_root(top):
    assert ".ssh is a blocked path" in refusal(paths(top), "~/.ssh/id")
    assert "private is a blocked path" in refusal(paths(top), "../private/a")


def test_links_are_resolved_also_for_a_file_that_does_not_exist(top):
    (top / "work/src/out").symlink_to(top / "outside")
    (top / "work/src/dangling").symlink_to(top / "outside/new")
    assert str(top / "outside/new/file") in refusal(paths(top), "out/new/file")
    refusal(paths(top), "dangling")
    refusal(paths(top), "out/../outside/a")
    assert paths(top).resolve("dangling", follow=False) == str(top / "work/src/dangling")


def test_the_target_of_a_blocked_link_is_blocked_too(top):
    (top / "home/.ssh").symlink_to(top / "work/keys")
    refusal(paths(top), "../keys/id")


def test_git_internals_can_be_read_but_not_written(top):
    assert paths(top).resolve("../.git/config")
    assert paths(top).resolve("../.gitignore", writing=True)
    assert ".git" in refusal(paths(top), "../.git/hooks/pre-commit", writing=True)


def test_a_root_counts_only_inside_the_roots_of_the_policy_above(top):
    (top / "work/door").symlink_to(top / "outside")
    narrowed = paths(top, roots=["/", "door"], outer_roots=[[str(top / "work")]])
    assert narrowed.roots == [str(top / "work")]
    refusal(narrowed, "../door/a")


def test_a_relative_path_is_refused_once_the_working_directory_has_gone(top):
    (top / "work/src").rmdir()
    with pytest.raises(ToolError, match="no longer exists"):
        paths(top).resolve("a", writing=True)
    assert paths(top).resolve(str(top / "work/a"))


def settle():
    """Long enough for what is resolved next to be remembered."""
    time.sleep(0.06)


@pytest.mark.parametrize(
    "change",
    [
        "ln -s ../work/keys home/.ssh",
        "ln -s keys work/private",
        "mv home old && mkdir home && ln -s ../work/keys home/.ssh",
        "ln -sfn ../work/keys outside/hop",
        "mkdir -p outside/later/on && ln -s ../../../work/keys outside/later/on/key",
    ],
)
def test_a_link_that_is_made_between_calls_is_judged_at_once(top, change):
    (top / "home/.aws").symlink_to("../outside/hop")
    policy = {"blocked_paths": ["~/.ssh", "~/.aws", "private", "../outside/later/on/key"]}
    settle()
    for _ in range(2):
        assert paths(top, **policy).resolve("../keys/id")
    subprocess.run(change, shell=True, cwd=top, check=True)
    refusal(paths(top, **policy), "../keys/id")


def test_the_realpath_cache_is_valid_until_a_directory_on_its_way_changes(top):
    quiet = RealpathCache()
    quiet.real_path("/usr/bin")
    assert quiet.is_valid()

    settle()
    cache = RealpathCache()
    cache.real_path(f"{top}/work/src")
    (top / "work/new").touch()
    assert not cache.is_valid()


_PATHS = st.lists(st.sampled_from(["a", "b", "c", "..", ".", "file"]), min_size=1, max_size=4).map("/".join)


@given(st.dictionaries(st.sampled_from(["b", "c", "a/b", "a/c"]), st.tuples(st.booleans(), _PATHS)), _PATHS)
def test_the_realpath_cache_resolves_as_realpath_does(links, path):
    with tempfile.TemporaryDirectory() as top:
        os.mkdir(f"{top}/a")
        Path(top, "file").touch()
        for name, (is_absolute, target) in links.items():
            os.symlink(f"{top}/{target}" if is_absolute else target, f"{top}/{name}")
        assert RealpathCache().real_path(f"{top}/{path}") == os.path.realpath(f"{top}/{path}")
