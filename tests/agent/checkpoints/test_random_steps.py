"""After random steps, `undo` restores the state before the last one or names each path that it could not."""

import base64
import json
import random

import pytest

from tests.support.checkpoints import COMMIT, MANY_MODULES, REPOSITORY, left

ROUNDS = 14
PATHS = [
    *("a", "b", "d/a", "d/e/b", ".env", "d/x.log", "big.log"),
    *("build/out", "build/deep/out", "sub/main.py", ".vite/config.js"),
]
DIRECTORIES = ["d", "d/e", "build", "sub"]
OUTSIDE = ["/tmp/out/a", "/tmp/out/d/b"]

PICTURE = """
import json, os, stat, sys, zlib
picture, inodes = {}, {}
def visit(path):
    status, name = os.lstat(path), os.path.basename(path)
    content = None
    if name == ".git" and os.path.isdir(path):
        content = os.path.getsize(path + "/logs/HEAD")
    elif stat.S_ISDIR(status.st_mode):
        for inner in sorted(os.listdir(path)):
            if not inner.isdigit():
                visit(f"{path}/{inner}")
    elif stat.S_ISLNK(status.st_mode):
        content = os.readlink(path)
    else:
        content = zlib.crc32(open(path, "rb").read())
        inodes.setdefault(status.st_ino, []).append(path)
    picture[path] = [status.st_mode, content]
for top in filter(os.path.exists, sys.argv[1:]):
    visit(top)
print(json.dumps([picture, [names for names in inodes.values() if len(names) > 1]]))
"""


def by_tool(box, rng, top, text):
    """Many of these fail, on a path that is missing or of the wrong kind."""
    path = rng.choice([f"{top}/{each}" for each in (*PATHS, "node_modules/deep/er/index.js")] + OUTSIDE)
    directory = rng.choice([f"{top}/{each}" for each in DIRECTORIES] + ["/tmp/out"])
    box.call("read", path=path)
    rng.choice(
        [
            lambda: box.call("write", path=path, content=text),
            lambda: box.call("write", path=path, content=text, append=True),
            lambda: box.call("edit", path=path, old_string="step", new_string=text, replace_all=True),
            lambda: box.call("patch", patch=f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"),
            lambda: box.call("delete", path=path),
            lambda: box.call("delete", path=directory, recursive=True),
            lambda: box.request("PUT", "/files", params={"path": path}, content=text),
            lambda: box.request(
                "POST", "/files/move", json={"source": path, "destination": f"{top}/build/b"}
            ),
        ]
    )()


def by_shell(box, rng, top, text):
    path, other = rng.sample(PATHS, 2)
    command = rng.choice(
        [
            *[f"mkdir -p $(dirname {path}); echo {text} >>{path}"] * 3,
            f"test -f {path} && sed -i '1i {text}' {path}",
            f"rm -f {path}",
            f"echo patched >>node_modules/deep/er/{text}",
            f"mv {other} {path}",
            f"rm -rf {rng.choice(DIRECTORIES)}",
            f"mkdir -p d; chmod {rng.choice([700, 750, 755])} {rng.choice(['.', 'd'])}",
            f"ln -f {rng.choice(['a', '.env'])} {rng.choice(['b', 'd/a'])}",
            f"ln -sfn {text} link.log",
            f"{{ echo {text}; head -c 1100000 /dev/zero; }} >big.log",
            "git clean -Xfdq -e '!node_modules/'",
            "git clone -q /workspace sub",
            f"test -d .git && {COMMIT} --allow-empty",
            f"test -d sub/.git && cd sub && {COMMIT} --allow-empty",
        ]
    )
    box.call("bash", command=f"(cd {top}; {command})")


@pytest.mark.parametrize("seed", range(3))
def test_undo_restores_the_state_before_the_last_step_or_names_each_path(open_box, local_server, seed):
    box, rng = open_box(local_server, checkpoints="auto"), random.Random(seed)
    box.sh(f"{REPOSITORY}; {MANY_MODULES}; echo step >a; mkdir build; echo step >build/out")
    box.sh(f"touch node_modules/deep/er/step{{0..{ROUNDS}}}x{{0..4}}")
    tops = ["/workspace", box.ok("worktree", action="enter").data["path"]]

    def picture():
        argv = ["python3", "-c", PICTURE, *tops, "/tmp/out"]
        result = box.request("POST", "/exec", json={"argv": argv}).json()
        assert result["exit_code"] == 0, base64.b64decode(result["stderr_base64"])
        return json.loads(base64.b64decode(result["stdout_base64"]))

    def differing(old, new):
        return {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}

    steps, (now, links), undone = [], picture(), 0
    for round_ in range(ROUNDS):
        for number in range(rng.randrange(1, 5)):
            rng.choice([by_tool, by_shell])(box, rng, rng.choice(tops), f"step{round_}x{number}")
            before, (now, links) = (now, links), picture()
            if before != (now, links):
                steps.append((*before, differing(before[0], now)))
        for _ in range(min(rng.randrange(3), len(steps))):
            (wanted, wanted_links, changed), at_first = steps.pop(), now
            result = box.call("undo")
            now, links = picture()
            named = [f"/workspace/{path}" if path[0] != "/" else path for path in left(result)]
            assert all(path in result.output for path in left(result))

            def is_named(path, named=named):
                """Itself, or by a directory around it. A directory also has to stay for what is in it."""
                return any(
                    f"{path}/".startswith(f"{n.rstrip('/')}/") or n.startswith(f"{path}/") for n in named
                )

            assert [path for path in differing(wanted, now) & changed if not is_named(path)] == [], (
                result.output
            )
            assert differing(at_first, now) <= changed | differing(wanted, at_first), result.output
            assert all(
                now.get(path) == wanted.get(path) for path in differing(at_first, now) if not is_named(path)
            )
            for names in wanted_links:
                assert names in links or any(map(is_named, names)), result.output
            undone += 1
    assert undone >= ROUNDS // 3
