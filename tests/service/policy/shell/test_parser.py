import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.judging import PATIENCE_S, allow, decide, deny, layer
from tests.support.shell_lines import EVERYDAY, MENTION_ZAP, RUN_ZAP
from toolbay.policy.deadline import Deadline
from toolbay.policy.globs import readable
from toolbay.policy.shell.parser import read_line

NO_ZAP = layer(deny("zap *"))
ONLY_HARMLESS = layer(allow("{ok,cat,echo,printf} *"), default="deny")
HARMLESS_PROGRAMS = "bash sh cat env nohup nice timeout stdbuf setsid flock xargs find touch"


@pytest.fixture(scope="module")
def runs_zap(tmp_path_factory):
    """Runs a line in real bash, with only harmless programs and two stubs on its PATH."""
    root = tmp_path_factory.mktemp("bash")
    programs, work, mark = root / "bin", root / "work", root / "ran"
    programs.mkdir()
    work.mkdir()
    for name in HARMLESS_PROGRAMS.split():
        (programs / name).symlink_to(shutil.which(name))
    (programs / "ok").symlink_to(shutil.which("true"))
    (programs / "zap").write_text(f"#!/bin/sh\n: > {mark}\n")
    (programs / "zap").chmod(0o755)

    def run(line):
        mark.unlink(missing_ok=True)
        env = {"PATH": str(programs), "HOME": str(work), "FUNCNEST": "3"}
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 30}
        subprocess.run([programs / "bash", "-c", "--", line], cwd=work, env=env, check=False, **options)
        return os.path.exists(mark)

    return run


def commands_of(line):
    return read_line(line, Deadline(PATIENCE_S)).commands


@pytest.mark.parametrize("line", RUN_ZAP)
def test_a_command_that_bash_runs_is_seen(line, runs_zap):
    assert runs_zap(line)
    assert decide(NO_ZAP, command=line) == "deny"
    assert decide(ONLY_HARMLESS, command=line) == "deny"


@pytest.mark.parametrize("line", MENTION_ZAP)
def test_text_that_bash_does_not_run_is_no_command(line, runs_zap):
    assert not runs_zap(line)
    assert decide(NO_ZAP, command=line) == "allow"
    assert decide(ONLY_HARMLESS, command=line) == "allow"


@pytest.mark.parametrize("line", EVERYDAY)
def test_everyday_lines_pass_rules_about_other_things(line):
    guarded = layer(deny("rm *"), deny("git push *"), deny(path=".env"), sets=["destructive"])
    assert decide(guarded, command=line) == "allow"


@pytest.mark.parametrize(
    "line",
    [
        "sudo -u root -E zap",
        "sudo A=1 /usr/bin/zap",
        "doas -u root zap",
        "busybox zap",
        "busybox sh -c zap",
        "su root -c zap",
        "echo zap | sudo -s",
        "watch -n 1 'ok; zap'",
        "chroot /mnt zap",
        "/usr/bin/time -o f zap",
        "/usr/bin/env zap",
        "parallel -j 2 zap ::: a b",
        "uv run --with x zap",
        "hash -p /bin/zap ok; ok",
        "z\0ap",
    ],
)
def test_other_ways_to_start_a_command_are_seen_through(line):
    assert decide(NO_ZAP, command=line) == "deny"
    assert decide(NO_ZAP, command=line.replace("z", "y")) == "allow"


@pytest.mark.parametrize(
    "line",
    ["echo 'open", "ok $(", "if ok; then", "ok &&", "ok ) ok", "| ok", "ok; done", "ok >", "ok <<", "{ ok }"],
)
def test_a_line_that_does_not_parse_could_be_anything(line):
    assert decide(NO_ZAP, command=line) == "deny"
    assert decide(layer(allow("*"), default="deny"), command=line) == "deny"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("""a 'b c' "d\\"\\e" f\\ g ''""", ["a", "b c", 'd"\\e', "f g", ""]),
        ("a > f -r 2>&1 x", ["a", "-r", "x"]),
        ("a x{1,2}y{3,4} '{5,6}' {7}", ["a", "x1y3", "x1y4", "x2y3", "x2y4", "{5,6}", "{7}"]),
        ("a $'\\t\\'' \"$x\".txt *.py '*'", ["a", "\t'", "….txt", "….py", "*"]),
        ("a \"$(cat <<'E'\n$b\nE\n)\"", ["a", "$b"]),
        ('a ~/b "$HOME/c" ~root/d', ["a", "~/b", "~/c", "…/d"]),
    ],
)
def test_words_are_what_the_program_would_get(line, words):
    assert [readable(word) for word in commands_of(line)[0].words] == words


# No piece writes a file or names a path, and FUNCNEST stops recursion, so any sum of them is harmless to run.
PIECES = [
    *(
        "zap",
        " zap ",
        "; zap",
        "\nzap",
        "ok ",
        "ok ",
        "echo ",
        "cat ",
        "eval ",
        "bash -c ",
        "| bash",
        " ",
        "\n",
    ),
    *(
        "'",
        '"',
        "`",
        "\\",
        "\\\n",
        "$",
        "$(",
        "$((",
        "${x:-",
        "${x#",
        "$'",
        "(",
        ")",
        "))",
        "{ ",
        "}",
        "; }",
        "#",
    ),
    *(
        ";",
        "&&",
        "||",
        "|",
        "<<E",
        "<<'E'",
        "<<-E",
        "\nE\n",
        "E",
        "<<<",
        "<(",
        "x=",
        "x=(",
        "a[",
        "]",
        "[[ ",
        " ]]",
    ),
    *("case a in ", "a) ", ";; ", "esac", "if ", "; then ", "; fi", "! ", "time ", "{a,", " =~ ", "$x", "\t"),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8), st.lists(st.sampled_from(PIECES), max_size=4))
def test_no_jumble_of_syntax_hides_a_command_from_the_rules(runs_zap, before, after):
    line = "".join([*before, "zap", *after])
    if decide(NO_ZAP, command=line) == "allow":
        assert not runs_zap(line)
