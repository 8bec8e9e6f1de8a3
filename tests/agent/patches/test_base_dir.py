import pytest


def update(path):
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-old\n+new\n"


def create(path):
    return f"diff --git a/{path} b/{path}\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+new\n"


@pytest.fixture
def below(desk):
    """In the directory src of a repository."""
    for path in (".git/HEAD", "both", "top", "src/both", "src/f"):
        desk.put(path, b"old\n")
    desk.session.cwd = str(desk.root / "src")
    return desk


def changed(desk):
    return {name for name, entry in desk.tree().items() if entry == (b"new\n", False)}


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        (create("src/n"), {"src/n"}),
        (update("src/f") + update("top"), {"src/f", "top"}),
        (update("both"), {"both"}),
        (update("f") + update("both") + create("n"), {"src/f", "src/both", "src/n"}),
        (create("top"), {"src/top"}),
        (update("both").partition("\n")[2], {"src/both"}),
    ],
)
def test_a_git_diff_starts_at_the_top_unless_only_the_working_directory_fits(below, patch, expected):
    below.ok("patch", patch=patch)
    assert changed(below) == expected


def test_a_new_file_sent_twice_is_not_put_in_a_second_place(below):
    below.ok("patch", patch=create("src/n"))
    assert below.call("patch", patch=create("src/n")).code == "already_exists"


def test_a_repository_above_the_roots_opens_up_nothing(below):
    below.set_policy(roots=[str(below.root / "src")])
    assert below.call("patch", patch=update("top")).code == "path_blocked"
    below.ok("patch", patch=update("both"))
    assert changed(below) == {"src/both"}
