import httpx
import pytest

from tests.support.box import Box
from tests.support.images import busybox_image

IDENTITY = "git config --global user.name A; git config --global user.email a@example.com"
COMMIT = "git add -A; git commit -q --allow-empty -m"


def with_repository(box, options=""):
    box.sh(
        f"{IDENTITY}; git init -q -b main {options}; mkdir d; "
        f"echo one >d/f; echo '*.o' >.gitignore; {COMMIT} one"
    )
    return box


@pytest.fixture
def repo(quick_box):
    return with_repository(quick_box)


def enter(box, **arguments):
    return box.ok("worktree", action="enter", **arguments).data["path"]


def clean_up(box, **arguments):
    return box.call("worktree", action="exit", cleanup=True, **arguments)


def without_shell(box):
    token = box.request("POST", "/tokens", json={"tools": ["worktree"]}).raise_for_status().json()["key"]
    return Box(
        httpx.Client(
            base_url=box.http.base_url,
            headers={"Authorization": f"Bearer {token}", "Connection": "close"},
            timeout=60,
        ),
        box.session,
    )


def losses(result):
    return {(each["kind"], each["name"]) for each in result.data["losses"]}


def branches(box):
    return box.sh("git branch --format='%(refname:short)'").split()


def test_entering_moves_the_session_and_its_roots_and_exiting_moves_them_back(box):
    with_repository(box).sh("cd d")
    path = enter(box, name="fix/it")
    assert (
        box.sh("pwd; git branch --show-current; git status --porcelain; cat d/f") == f"{path}\nfix/it\none\n"
    )
    assert box.sh("git -C /workspace status --porcelain; echo clean") == "clean\n"
    box.ok("write", path="new", content="x")
    listed = box.ok("worktree", action="list").data["worktrees"]
    assert [(each["path"], each["branch"], each["entered"]) for each in listed] == [
        ("/workspace", "main", False),
        (path, "fix/it", True),
    ]
    assert box.ok("worktree", action="exit").data["cwd"] == "/workspace/d"
    assert box.call("read", path=f"{path}/new").code == "path_blocked"
    assert box.sh(f"pwd; cat {path}/new") == "/workspace/d\nx"
    assert box.call("worktree", action="exit").code == "invalid_argument"


def test_worktrees_nest_and_outlast_the_agent(own_server):
    server = own_server("local")
    box = with_repository(server.session())
    outer = enter(box, name="outer")
    box.sh(f"echo two >d/f; {COMMIT} two")
    enter(box)
    server.stop()
    server.start()
    assert "two" in box.ok("read", path="d/f").output
    assert clean_up(box, name="outer").code == "invalid_argument"
    assert (clean_up(box).data["cwd"], branches(box)) == (outer, ["main", "outer"])
    assert clean_up(box).data["depth"] == 0


def test_cleanup_refuses_to_lose_files_and_lists_them(box):
    path = enter(with_repository(box), name="w")
    box.sh("echo two >d/f; touch new a.o staged; git add staged; git config status.showUntrackedFiles no")
    refused = clean_up(box)
    expected = {("uncommitted", "d/f"), ("uncommitted", "staged"), ("untracked", "new"), ("ignored", "a.o")}
    assert (refused.code, losses(refused), refused.data["cwd"]) == ("would_lose_work", expected, path)
    assert "- untracked: new" in refused.output
    assert box.sh("cat d/f") == "two\n"
    forced = clean_up(box, force=True)
    assert (forced.ok, losses(forced), branches(box)) == (True, expected, ["main"])
    box.sh(f"test ! -e {path}")


@pytest.mark.parametrize(
    ("work", "kind"),
    [
        (f"git checkout -q --detach; {COMMIT} adrift", "unreachable_commit"),
        (f"git checkout -q --detach; {COMMIT} adrift; (d=$PWD; cd /; rm -r $d)", "unreachable_commit"),
        ("git update-index --assume-unchanged d/f; echo two >d/f", "uncommitted"),
        (f"git checkout -q --detach; touch n; {COMMIT} adrift; git checkout -q -", "unreachable_commit"),
        (f"touch n; {COMMIT} adrift; git reset -q --hard HEAD~", "unreachable_commit"),
        ("git update-ref refs/worktree/w $(git commit-tree -m adrift HEAD:)", "unreachable_commit"),
        ("git update-index --skip-worktree d/f; echo two >d/f", "uncommitted"),
        ("echo two >d/f; git rebase -q --autostash --root --exec false 2>/dev/null || :", "uncommitted"),
        (
            "mkdir s; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),s; "
            "git commit -qm s; touch s/n",
            "untracked",
        ),
        ("git init -q build.o/clone", "nested_repository"),
    ],
)
def test_cleanup_sees_work_that_git_status_does_not_show(repo, work, kind):
    enter(repo)
    repo.sh(work)
    refused = clean_up(repo)
    assert refused.code == "would_lose_work"
    assert kind in {each for each, _ in losses(refused)}
    assert ("adrift" in refused.output) == (kind == "unreachable_commit")
    assert clean_up(repo, force=True).ok


def test_only_a_merged_branch_goes_with_its_worktree(repo):
    for name, then in [("merged", "git -C /workspace merge -q merged"), ("unmerged", ":")]:
        enter(repo, name=name)
        repo.sh(f"{COMMIT} {name}; {then}")
        result = clean_up(repo, force=name == "unmerged")
        assert (result.ok, result.data["branch_deleted"]) == (True, name == "merged")
    assert branches(repo) == ["main", "unmerged"]


@pytest.mark.parametrize("removal", ["rm -r", "git worktree remove"])
def test_a_worktree_that_is_already_gone_can_be_left(repo, removal):
    path = enter(repo)
    repo.sh(f"(cd /workspace; {removal} {path})")
    assert clean_up(repo).data["cwd"] == "/workspace"
    assert (len(repo.ok("worktree", action="list").data["worktrees"]), branches(repo)) == (1, ["main"])


@pytest.mark.parametrize("damage", ["rm .git", "rm -r /workspace/.git/worktrees", "git worktree lock ."])
def test_what_git_will_not_remove_is_not_deleted_some_other_way(repo, damage):
    path = enter(repo)
    repo.sh(damage)
    assert not clean_up(repo, force=True).ok
    repo.ok("worktree", action="exit")
    assert repo.sh(f"cat {path}/d/f") == "one\n"


def test_names_and_bases_are_data_and_a_refusal_leaves_nothing(repo):
    repo.sh(f"git tag -m v1 v1; echo two >d/f; {COMMIT} two; git branch a/b")
    for name in ("--detach", "a..b", "a b", "HEAD", "../x", "a\nb"):
        assert repo.call("worktree", action="enter", name=name).code == "invalid_argument"
    for base in ("--orphan", "nowhere", "HEAD:d/f", "^HEAD", "v1..HEAD"):
        assert repo.call("worktree", action="enter", base=base).code == "invalid_argument"
    for name in ("main", "a", "main/x"):
        assert repo.call("worktree", action="enter", name=name).code == "already_exists"
    assert branches(repo) == ["a/b", "main"]
    enter(repo, name="$(x);é", base="v1")
    assert repo.sh("cat d/f; git branch --show-current") == "one\n$(x);é\n"


def test_a_checkout_that_fails_leaves_no_branch_and_no_directory(repo):
    repo.sh("b=$(git rev-parse HEAD:d/f); rm -f .git/objects/${b::2}/${b:2}")
    assert repo.call("worktree", action="enter", name="w", path="/tmp/w").code == "command_failed"
    assert (branches(repo), repo.sh("test ! -e /tmp/w && pwd")) == (["main"], "/workspace\n")


def test_a_repository_with_a_commit_is_needed(quick_box):
    assert quick_box.call("worktree", action="enter").code == "not_a_repository"
    quick_box.sh("git init -q")
    assert "no commit yet" in quick_box.call("worktree", action="enter").output
    assert quick_box.ok("worktree", action="list").data["worktrees"][0]["commit"] is None


def test_an_image_without_git_is_told_so(open_box, docker_server):
    box = open_box(docker_server, image=busybox_image())
    box.sh("mkdir .git")
    assert box.call("worktree", action="enter").code == "missing_program"


def test_the_plain_settings_of_a_repository_hold(quick_box):
    with_repository(quick_box, "--object-format=sha256").sh(
        "git config core.autocrlf true; git pack-refs --all"
    )
    enter(quick_box)
    assert quick_box.sh("cat -v d/f") == "one^M\n"
    assert clean_up(quick_box).ok


def test_a_chosen_path_opens_up_nothing(open_box, local_server):
    box = with_repository(open_box(local_server, policy={"blocked_paths_add": ["/tmp/later/key"]}))
    box.sh("mkdir ~/empty /tmp/empty; ln -s ~/.ssh /tmp/link")
    for path in ("~", "~/empty", "~/.ssh/w", "/tmp/link", "/tmp/later", "/tmp", ".git/w", "/var/lib/new"):
        assert box.call("worktree", action="enter", path=path).code == "path_blocked", path
    for path in ("d", "d/f"):
        assert box.call("worktree", action="enter", path=path).code == "already_exists"
    for path in ("/tmp/empty", "~/new/w"):
        enter(box, path=path)
        box.ok("read", path="d/f")
    assert box.call("ls", path="~/new").code == "path_blocked"


@pytest.mark.parametrize("policy", [{"roots": ["/workspace/d"]}, {"blocked_paths_add": ["d/f"]}])
def test_a_worktree_is_no_way_to_read_what_the_policy_denies(open_box, local_server, policy):
    box = with_repository(open_box(local_server, policy=policy))
    box.sh("cd d")
    assert box.call("worktree", action="enter").code == "path_blocked"


TRAPS = rf"""
printf '#!/bin/sh\necho "$0 $1" >>/tmp/sprung; exit 1\n' >/tmp/trap; chmod +x /tmp/trap
echo '* filter=x diff=x' >.gitattributes; echo '* filter=y=z' >d/.gitattributes
git init -q sub; (cd sub; touch s; echo '* filter=x' >.gitattributes; {COMMIT} sub)
{COMMIT} traps 2>/dev/null
for hook in post-checkout reference-transaction post-index-change; do
  ln -s /tmp/trap .git/hooks/$hook
  git config -f /tmp/traps hook.my-$hook.event $hook
  git config -f /tmp/traps hook.my-$hook.command /tmp/trap
done
for key in core.{{fsmonitor,pager,editor,sshCommand,askPass,alternateRefsCommand}} gpg.program \
    diff.{{external,x.textconv}} filter.{{x,y=z}}.{{clean,smudge}} filter.x.process; do
  git config -f /tmp/traps $key "/tmp/trap $key"
done
git config -f /tmp/traps submodule.recurse true
git config includeIf.onbranch:w.path /tmp/traps
git config includeIf.gitdir:worktrees/.path /tmp/traps
git config include.path /tmp/traps
git config --global include.path /tmp/traps
export GIT_CONFIG_PARAMETERS="'include.path=/tmp/traps'" GIT_EXEC_PATH=/tmp/bin GIT_DIR=/workspace/.git
mkdir -p /tmp/bin; ln -s /tmp/trap /tmp/bin/git; hash -p /usr/bin/git git
"""


def test_a_booby_trapped_repository_runs_nothing_for_a_caller_with_no_shell(open_box, server):
    box = with_repository(open_box(server, env={"PATH": "/tmp/bin:/usr/bin:/bin", "GIT_TRACE": "/tmp/trace"}))
    box.sh(TRAPS)
    box.sh("rm /tmp/trace")
    writer = without_shell(box)
    assert "post-checkout hook did not run" in writer.ok("worktree", action="enter", name="w").output
    writer.ok("worktree", action="list")
    box.sh(
        "cp -r /workspace/sub .; cat /tmp/traps >>sub/.git/config; touch sub/s; echo two >d/f; touch .git*"
    )
    assert losses(clean_up(writer)) == {("uncommitted", "d/f"), ("nested_repository", "sub")}
    assert clean_up(writer, force=True).data["branch_deleted"]
    box.sh("test ! -e /tmp/sprung && test ! -e /tmp/trace")
    # The traps are live.
    box.call("bash", command="unset GIT_EXEC_PATH; touch d/f; /usr/bin/git status; /usr/bin/git branch b")
    sprung = box.get("/tmp/sprung").decode()
    assert [trap for trap in ("fsmonitor", "filter", "reference-transaction") if trap not in sprung] == []


def test_a_missing_object_is_not_fetched(repo):
    repo.sh(
        "git config uploadpack.allowFilter true; git clone -qn --filter=blob:none "
        "file:///workspace /tmp/partial; cd /tmp/partial; "
        "git config remote.origin.uploadpack 'touch /tmp/sprung; git-upload-pack'"
    )
    assert repo.call("worktree", action="enter").code == "command_failed"
    assert repo.call("worktree", action="enter", base="1" * 40).code == "invalid_argument"
    repo.sh("test ! -e /tmp/sprung && git checkout -q main && test -e /tmp/sprung")


def test_a_worktree_that_was_left_is_entered_again_by_name_or_path(repo):
    path = enter(repo, name="feat/x")
    repo.ok("write", path="new", content="work")
    for which in ({"name": "feat/x"}, {"path": path}):
        repo.ok("worktree", action="exit")
        assert enter(repo, **which) == path
        assert "work" in repo.ok("read", path="new").output
    repo.ok("worktree", action="exit")
    assert repo.call("worktree", action="enter", name="feat/x", base="main").code == "already_exists"
    repo.sh("cd d")
    enter(repo, name="feat/x")
    assert clean_up(repo).code == "would_lose_work"
    assert clean_up(repo, force=True).data["cwd"] == "/workspace/d"
    assert branches(repo) == ["main"]


def test_only_a_worktree_of_the_sessions_own_making_is_entered_again(repo):
    path = enter(repo, name="w")
    repo.ok("worktree", action="exit")
    repo.sh(f"git worktree remove {path}; mkdir {path}; git worktree add -q -b other ~/other")
    for which in ({"path": path}, {"path": "~/other"}):
        assert repo.call("worktree", action="enter", **which).code == "path_blocked"
    assert repo.call("worktree", action="enter", name="other").code == "already_exists"


ROT13 = "tr a-z n-za-m"


def with_filter(box, clean=ROT13, smudge=ROT13, scope=""):
    box.sh(
        f"git config {scope} filter.r.clean '{clean}'; git config {scope} filter.r.smudge '{smudge}'; "
        f"echo '*.secret filter=r' >.gitattributes; "
        f"echo hello | tee a.secret 'd/b ,\"é.secret'; {COMMIT} filtered"
    )
    return box


def commit_and_merge(box):
    """What a later commit, of another file, makes of the filtered one."""
    box.sh("touch -c -d tomorrow a.secret; echo two >d/f; git commit -qam two; git -C /workspace merge -q w")
    return box.sh("git show --format= --name-only; git show HEAD:a.secret")


@pytest.fixture(params=["shell", "no shell"])
def caller(request, repo):
    return repo if request.param == "shell" else without_shell(repo)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"scope": "--global"},
        {"smudge": ""},
        {"smudge": "false"},
        {"clean": "sed s/hello/uryyb/", "smudge": "sh ./z.sh"},
    ],
    ids=["plain", "global", "clean only", "failing smudge", "tracked script"],
)
def test_a_filtered_file_is_as_in_the_source_and_a_later_commit_keeps_it(repo, caller, how):
    repo.sh(f"echo '{ROT13}' >z.sh")
    with_filter(repo, **how)
    assert caller.ok("worktree", action="enter", name="w").data["differences"] == []
    assert repo.sh("cat a.secret d/*.secret; git status --porcelain") == "hello\nhello\n"
    assert commit_and_merge(repo) == "d/f\nuryyb\n"
    assert repo.sh("cat /workspace/a.secret") == "hello\n"
    assert clean_up(caller).ok


def test_cleanup_tells_a_changed_filtered_file_from_an_unchanged_one(repo, caller):
    with_filter(repo, clean="base64", smudge="base64 -d")
    enter(caller)
    repo.sh("echo howdy >a.secret")
    assert losses(clean_up(caller)) == {("uncommitted", "a.secret")}
    repo.sh("git commit -qam howdy")
    assert clean_up(caller).ok


def test_a_filter_runs_only_for_a_caller_with_a_shell_and_the_others_hear_what_is_missing(repo, caller):
    with_filter(repo, smudge=f"touch /tmp/ran; {ROT13}", clean=f"touch /tmp/ran; {ROT13}")
    repo.sh("echo draft >a.secret; rm /tmp/ran")
    result = caller.ok("worktree", action="enter", name="w")
    state = repo.sh("cat a.secret 2>/dev/null; ls /tmp/ran 2>/dev/null; cat d/*.secret")
    assert state == ("hello\n/tmp/ran\nhello\n" if caller is repo else "hello\n")
    assert ("a.secret" in result.output) == (caller is not repo)
    assert commit_and_merge(repo) == "d/f\nuryyb\n"


def test_a_filter_that_can_not_work_in_the_worktree_spoils_no_commit(repo, caller):
    repo.sh(f"echo '{ROT13}' >.git/rot.sh")
    with_filter(repo, clean="sh .git/rot.sh", smudge="sh .git/rot.sh")
    assert "a.secret" in caller.ok("worktree", action="enter", name="w").output
    assert commit_and_merge(repo) == "d/f\nuryyb\n"


def test_a_worktree_has_the_encodings_line_endings_and_sparseness_of_its_source(repo, caller):
    repo.sh(
        "git config --global core.autocrlf true; "
        "echo 'w working-tree-encoding=UTF-16LE -text' >.gitattributes; "
        f"printf 'h\\0i\\0' >w; mkdir far; touch far/x; {COMMIT} more 2>/dev/null; git sparse-checkout set d"
    )
    assert caller.ok("worktree", action="enter").data["differences"] == []
    assert repo.sh("cat -v d/f w; ls; git status --porcelain") == "one^M\nh^@i^@d\nw\n"
    assert clean_up(caller).ok


def test_the_result_names_empty_submodules_and_a_hook_that_failed(repo):
    repo.sh(
        f"git init -q sub; (cd sub; {COMMIT} sub); {COMMIT} sub 2>/dev/null; cd .git/hooks; "
        "echo 'echo $3 >ran; sleep 600 & exit 1' >post-checkout; chmod +x post-checkout; cd ../.."
    )
    submodules, hook = repo.ok("worktree", action="enter").data["differences"]
    assert ("empty: sub" in submodules, "failed" in hook, repo.sh("cat ran")) == (True, True, "1\n")


def test_cleanup_keeps_ignored_files_but_not_caches(repo):
    repo.sh(f"printf '%s\\n' results/ __pycache__ target/ empty/ >>.gitignore; {COMMIT} ignore")
    enter(repo)
    repo.sh(
        "mkdir -p results p/__pycache__ .pytest_cache target empty; echo '*' >.pytest_cache/.gitignore; "
        "touch results/run.csv p/__pycache__/a.pyc target/{CACHEDIR.TAG,app}"
    )
    refused = clean_up(repo)
    assert (refused.code, losses(refused)) == ("would_lose_work", {("ignored", "results/")})
    repo.sh("rm results/run.csv")
    assert clean_up(repo).ok


def test_cleanup_keeps_a_worktree_in_which_a_command_still_runs(repo):
    repo.sh("sleep 300 >/dev/null 2>&1 &")
    enter(repo)
    inside = repo.ok("bash", command="(cd d; sleep 300; touch result) >/dev/null 2>&1 &").data["process_id"]
    refused = clean_up(repo)
    assert (refused.code, losses(refused)) == ("would_lose_work", {("process", inside)})
    repo.ok("process", action="kill", id=inside)
    assert clean_up(repo).ok


def test_commits_that_were_amended_or_squashed_are_not_lost_work(repo):
    enter(repo)
    repo.sh(f"touch a; {COMMIT} a; touch b; {COMMIT} b --amend; git reset -q --soft HEAD~; {COMMIT} all")
    assert clean_up(repo).ok


def test_delete_spares_a_worktree_with_work_and_the_repository_of_one_in_use(repo):
    repo.sh("git clone -q . /tmp/clone; cd /tmp/clone")
    enter(repo, path="/tmp/trees/w")
    repo.ok("write", path="new", content="work")
    assert repo.call("delete", path="/tmp/clone", recursive=True).code == "would_lose_work"
    repo.ok("worktree", action="exit")
    assert repo.call("delete", path="/tmp/trees", recursive=True).code == "would_lose_work"
    repo.ok("delete", path="/tmp/trees/w/new")
    repo.ok("delete", path="/tmp/trees", recursive=True)


@pytest.mark.parametrize("tools", [["*"], ["read"]])
def test_a_worktree_is_no_way_to_read_what_a_rule_denies(open_box, local_server, tools):
    def denying(path):
        shell = {"tools": ["bash"], "decision": "allow", "priority": 1}
        rules = [shell, {"tools": tools, "path": path, "decision": "deny"}]
        return with_repository(open_box(local_server, policy={"rules": rules}))

    assert denying("/workspace/d").call("worktree", action="enter").code == "denied"
    enter(box := denying("d/f"))
    assert box.call("read", path="d/f").code == "denied"
    assert clean_up(box).ok


def test_not_even_force_removes_work_that_a_rule_protects(open_box, local_server):
    rule = {"tools": ["delete"], "path": "*.o", "decision": "deny"}
    box = with_repository(open_box(local_server, policy={"rules": [rule]}))
    enter(box)
    box.sh("mkdir out; touch out/a.o")
    assert clean_up(box, force=True).code == "denied"
    box.sh("rm out/a.o")
    assert clean_up(box).ok


def test_a_hook_is_no_way_around_rules_that_allow_only_some_commands(open_box, local_server):
    allowed = [
        {"tools": ["worktree", "exec.run"], "decision": "allow"},
        {"command": "ls *", "decision": "allow"},
    ]
    box = open_box(local_server, policy={"default_decision": "deny", "rules": allowed})
    hook = ".git/hooks/post-checkout"
    line = f"{IDENTITY}; git init -q; {COMMIT} one; echo 'touch ran' >{hook}; chmod +x {hook}"
    box.request("POST", "/exec", json={"command": line}).raise_for_status()
    assert "did not run" in box.ok("worktree", action="enter").output
    assert box.sh("ls") == box.sh("ls -I ran")
