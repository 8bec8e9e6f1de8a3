import os
import socket
from urllib.parse import unquote

import httpx
import pytest

from tests.support.images import busybox_image
from tests.support.parts import eventually
from tests.support.server import API_KEY

MIB = 1024 * 1024


def put(box, path, content=b"", **params):
    return box.request("PUT", "/files", params={"path": path, **params}, content=content)


def get(box, path):
    return box.request("GET", "/files", params={"path": path})


def stat(box, path, **params):
    return box.request("GET", "/files/stat", params={"path": path, **params})


def names(box, path="."):
    return [item["name"] for item in box.request("GET", "/files/list", params={"path": path}).json()["items"]]


def move(box, source, destination, **options):
    return box.request("POST", "/files/move", json={"source": source, "destination": destination, **options})


def remove(box, path, **params):
    return box.request("DELETE", "/files", params={"path": path, **params})


def refusal(response):
    assert response.headers["content-type"] == "application/problem+json"
    return response.status_code, response.json()["code"]


def test_bytes_and_an_awkward_name_survive_a_round_trip(box):
    name, content = '\u65e5 "1".bin', bytes(range(256))
    assert put(box, name, content).json() == {
        "path": f"/workspace/{name}",
        "size_bytes": 256,
        "changes": None,
    }
    response = get(box, name)
    assert response.content == content
    assert response.headers["content-length"] == "256"
    disposition = response.headers["content-disposition"]
    assert disposition.isascii()
    assert disposition.startswith('attachment; filename="_ _1_.bin"; ')
    assert unquote(disposition.partition("filename*=UTF-8''")[2]) == name


def test_a_file_of_many_windows_arrives_whole(box):
    content = os.urandom(9 * MIB + 1)
    box.put("deep/down/large", iter([content[:5], content[5:]]))
    response = get(box, "deep/down/large")
    assert response.headers["content-length"] == str(len(content))
    assert response.content == content


def test_sizes_at_the_edge_of_a_chunk_arrive_whole(quick_box):
    for size in (0, 1, MIB // 4 - 1, MIB // 4, MIB // 4 + 1, MIB // 2):
        content = os.urandom(size)
        quick_box.put("f", content)
        assert quick_box.get("f") == content


def test_a_name_cannot_add_a_header(quick_box):
    name = "a\r\nX-Injected: 1;%41\\"
    quick_box.put(name, b"x")
    response = get(quick_box, name)
    assert response.content == b"x"
    assert "x-injected" not in response.headers


def test_an_upload_keeps_the_mode_unless_it_gives_one(quick_box):
    put(quick_box, "run.sh", b"1", mode="750")
    put(quick_box, "run.sh", b"2")
    assert stat(quick_box, "run.sh").json()["mode"] == "0750"
    put(quick_box, "run.sh", b"3", mode="0600")
    assert stat(quick_box, "run.sh").json()["mode"] == "0600"
    assert refusal(put(quick_box, "run.sh", mode="rwx")) == (422, "invalid_request")


def test_an_upload_belongs_to_the_user_of_the_session(open_box, docker_server):
    box = open_box(docker_server, image=busybox_image(), user="1234")
    box.put("n/f", b"a")
    assert [stat(box, path).json()["uid"] for path in ("n", "n/f")] == [1234, 1234]
    box.sh("echo b >>n/f && rm -r n")


def test_an_upload_that_is_cut_short_changes_nothing(box, server):
    box.put("f", b"keep")
    head = f"PUT {box.url}/files?path=f HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"{head}Content-Length: {2 * MIB}\r\n\r\n".encode() + bytes(MIB))
        eventually(lambda: len(names(box)) == 2)
    eventually(lambda: names(box) == ["f"])
    assert box.get("f") == b"keep"


def test_an_upload_that_claims_too_much_is_refused_unread(quick_box, local_server):
    head = f"PUT {quick_box.url}/files?path=f HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}\r\n"
    with socket.create_connection(("127.0.0.1", local_server.port)) as connection:
        connection.sendall(f"{head}Content-Length: {2**40}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_each_fault_of_a_transfer_has_its_own_code(box):
    box.sh(
        "mkdir d; echo x >f; echo x >closed; chmod 000 closed; mkfifo p; ln -s /dev/zero z; ln -s loop loop"
    )
    for transfer in (get, put):
        assert refusal(transfer(box, "d")) == (409, "is_a_directory")
        assert refusal(transfer(box, "f/child")) == (409, "not_a_directory")
        assert refusal(transfer(box, "closed")) == (403, "permission_denied")
        assert refusal(transfer(box, "p")) == (409, "not_a_file")
        assert refusal(transfer(box, "z")) == (409, "not_a_file")
        assert refusal(transfer(box, "loop")) == (422, "invalid_argument")
        assert refusal(transfer(box, "a\0b")) == (422, "invalid_request")
        assert refusal(transfer(box, "")) == (422, "invalid_request")
    assert refusal(put(box, "x" * 300)) == (422, "invalid_argument")
    assert refusal(put(box, "new/")) == (409, "is_a_directory")
    assert refusal(put(box, "d", bytes(8 * MIB))) == (409, "is_a_directory")
    missing = get(box, "missing")
    assert refusal(missing) == (404, "not_found")
    assert "missing" in missing.json()["detail"]


def test_an_upload_goes_through_a_link(quick_box):
    quick_box.sh("echo old >target; ln -s target link")
    quick_box.put("link", b"new")
    assert quick_box.get("target") == b"new"


def test_the_path_policy_does_not_apply(quick_box):
    quick_box.put("~/.ssh/config", b"x")
    quick_box.put(".git/config", b"y")
    assert (quick_box.get("~/.ssh/config"), quick_box.get(".git/config")) == (b"x", b"y")


def test_a_file_whose_size_lies_arrives_whole(box):
    response = get(box, "/proc/version")
    assert response.text.strip() == box.sh("cat /proc/version").strip()
    assert response.headers["content-length"] == str(len(response.content))
    assert b" /proc " in box.get("/proc/mounts")


def test_a_long_file_whose_size_lies_arrives_whole(quick_box):
    script = 'v=$(printf "%0100000d" 0); a=$v b=$v c=$v d=$v sleep 60 & printf $! >pid'
    quick_box.sh(script)
    path = f"/proc/{quick_box.get('pid').decode()}/environ"
    eventually(lambda: quick_box.get(path).count(b"0" * 100_000) == 4)


def test_the_agents_own_memory_and_channel_are_out_of_reach(box):
    box.sh("ln -s /proc/self/environ link")
    threads = box.sh("ls /proc/1/task").split()
    paths = ["link", "/proc/self/mem", "/proc/thread-self/maps", "/proc/1/fd/3", "/dev/fd/4"]
    for path in [*paths, *(f"/proc/{thread}/environ" for thread in threads)]:
        assert refusal(get(box, path)) == (403, "permission_denied"), path
        assert refusal(put(box, path, b"x")) == (403, "permission_denied"), path
    for route in ("/files/list", "/archive"):
        assert box.request("GET", route, params={"path": "/proc/1/fd"}).status_code == 403
    for path in ("/proc", "/proc/1"):
        assert box.request("GET", "/archive", params={"path": path}).status_code == 403


@pytest.mark.parametrize("change", ["truncate -s 1 f", "echo x | dd of=f conv=notrunc"])
def test_a_download_of_a_file_that_is_rewritten_meanwhile_does_not_look_complete(quick_box, change):
    quick_box.sh("truncate -s 64M f; touch -d yesterday f")
    with quick_box.http.stream("GET", f"{quick_box.url}/files", params={"path": "f"}) as response:
        quick_box.sh(change)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()


def test_a_download_of_a_growing_file_gives_what_it_held_at_first(quick_box):
    quick_box.sh("truncate -s 64M f")
    with quick_box.http.stream("GET", f"{quick_box.url}/files", params={"path": "f"}) as response:
        quick_box.sh("echo more >>f")
        assert response.read() == bytes(64 * MIB)


def test_stat_describes_a_link_or_what_it_leads_to(box):
    box.sh("printf data >f; chmod 640 f; touch -d @1000000000 f; ln -s f link; ln -s nowhere dangling")
    entry = stat(box, "link").json()
    expected = {"name": "f", "path": "/workspace/f", "type": "file", "size_bytes": 4, "mode": "0640"}
    assert entry.items() >= (expected | {"mtime_ms": 10**12, "link_target": None}).items()
    link = stat(box, "link", follow=False).json()
    assert (link["type"], link["link_target"], link["target_type"]) == ("symlink", "f", "file")
    assert refusal(stat(box, "dangling")) == (404, "not_found")
    assert stat(box, "dangling", follow=False).json()["target_type"] is None


def test_realpath_resolves_links_before_dots_and_keeps_missing_names(quick_box):
    quick_box.sh("mkdir -p a/b; ln -s b a/rel; ln -s ../out a/up")
    for path, real in {"a/rel/missing": "/a/b/missing", "a/rel/..": "/a", "a/up/..": "", ".": ""}.items():
        response = quick_box.request("GET", "/files/realpath", params={"path": path})
        assert response.json() == {"path": f"/workspace{real}"}


def test_the_pages_of_a_listing_join_up_to_the_whole(box):
    box.sh(r"touch f{1..20} .hidden $'\xfe' $'\xff'; mkdir d; ln -s loop loop; mkfifo p")
    items, params = [], {"limit": 2}
    while True:
        page = box.request("GET", "/files/list", params=params).json()
        items += page["items"]
        if page["next_cursor"] is None:
            break
        params["cursor"] = page["next_cursor"]
    expected = sorted([".hidden", "d", "loop", "p", *(f"f{n}" for n in range(1, 21)), "\ufffd", "\ufffd"])
    assert [item["name"] for item in items] == expected
    types = {item["name"]: item["type"] for item in items}
    assert [types[name] for name in ("d", "f1", "loop", "p")] == ["directory", "file", "symlink", "other"]


def test_listing_names_its_faults(quick_box):
    quick_box.sh("touch f; mkdir -m 000 closed")
    codes = {"f": "not_a_directory", "missing": "not_found", "closed": "permission_denied"}
    for path, code in codes.items():
        assert refusal(quick_box.request("GET", "/files/list", params={"path": path}))[1] == code
    assert quick_box.request("GET", "/files/list", params={"cursor": "xyz"}).status_code == 422


def test_mkdir_makes_parents_and_can_be_repeated(box):
    def mkdir(path, **options):
        return box.request("POST", "/files/mkdir", json={"path": path, **options})

    assert mkdir("a/b", mode="700").json()["mode"] == "0700"
    assert mkdir("a/b").json()["type"] == "directory"
    box.put("f", b"")
    assert refusal(mkdir("a/b", exist_ok=False)) == (409, "already_exists")
    assert refusal(mkdir("f")) == (409, "already_exists")
    assert refusal(mkdir("f/child")) == (409, "not_a_directory")
    assert refusal(mkdir("a\0"))[0] == 422


def test_move_makes_parents_and_replaces_a_link_but_not_its_target(box):
    box.sh("printf a >a; printf b >b; ln -s b link; printf c >c; ln c twin")
    assert move(box, "a", "new/dir/a").json()["path"] == "/workspace/new/dir/a"
    move(box, "new/dir/a", "link").raise_for_status()
    move(box, "c", "twin").raise_for_status()
    assert names(box) == ["b", "link", "new", "twin"]
    assert [box.get(name) for name in ("b", "link", "twin")] == [b"b", b"a", b"c"]


def test_a_move_that_is_refused_changes_nothing(quick_box):
    quick_box.sh("mkdir -p d/sub empty; touch f g")
    before = quick_box.sh("find . | sort")
    for source, destination, code in [
        ("missing", "new/x", "not_found"),
        (".", "/tmp/elsewhere", "invalid_argument"),
        ("/", "elsewhere", "invalid_argument"),
        ("d", "d/sub/inner", "invalid_argument"),
        ("f", "./f", "invalid_argument"),
        ("f", "d", "is_a_directory"),
        ("f", "new/", "is_a_directory"),
        ("d", "empty", "is_a_directory"),
        ("d", "f", "not_a_directory"),
        ("f", "g/x", "not_a_directory"),
        ("f", "f/x", "invalid_argument"),
    ]:
        assert refusal(move(quick_box, source, destination))[1] == code, (source, destination)
    assert refusal(move(quick_box, "f", "g", overwrite=False)) == (409, "already_exists")
    assert quick_box.sh("find . | sort") == before


def test_a_tree_moves_to_another_file_system_whole_or_not_at_all(box):
    describe = "find . -printf '%p %y %m %T@ %l\\n' | sort"
    box.sh("mkdir -p t/empty t/d; echo x >t/d/f; chmod 750 t/d/f; ln -s . t/loop; mkfifo t/p; touch t/closed")
    before = box.sh(f"(cd t; {describe})")
    box.sh("chmod 000 t/closed")
    assert refusal(move(box, "t", "/dev/shm/new/t")) == (403, "permission_denied")
    assert names(box, "/dev/shm") == []
    box.sh("chmod 644 t/closed")
    move(box, "t", "/dev/shm/new/t").raise_for_status()
    assert box.sh(f"(cd /dev/shm/new/t; {describe})") == before
    assert names(box) == []


def test_remove_takes_a_link_and_needs_leave_for_a_tree(box):
    box.sh("mkdir -p d/sub empty; touch d/sub/f; ln -s d link")
    assert remove(box, "link/", recursive=True).status_code == 204
    assert remove(box, "empty").status_code == 204
    assert refusal(remove(box, "d")) == (409, "not_empty")
    assert names(box, "d/sub") == ["f"]
    assert remove(box, "d", recursive=True).status_code == 204
    assert refusal(remove(box, "d")) == (404, "not_found")


def test_remove_refuses_the_workspace_and_the_working_directory(quick_box):
    quick_box.sh("mkdir -p /tmp/a/b; cd /tmp/a/b")
    for path in (".", "..", "/workspace", "/tmp/a/b", "/tmp/a"):
        assert refusal(remove(quick_box, path, recursive=True)) == (422, "invalid_argument")


def test_files_and_exec_start_in_the_workspace_wherever_bash_has_gone(quick_box):
    quick_box.sh("cd /tmp")
    assert put(quick_box, "a.txt", b"here").json()["path"] == "/workspace/a.txt"
    assert (
        quick_box.request("POST", "/exec", json={"argv": ["mv", "a.txt", "b.txt"]}).json()["exit_code"] == 0
    )
    assert names(quick_box) == ["b.txt"]


def test_a_root_session_uses_files_as_any_user(open_box, docker_server):
    box = open_box(docker_server, user="root")
    box.sh(
        "cd /tmp; mkdir -m 755 d; echo secret >d/private; chmod 600 d/private; ln -s d/private link;"
        "groupadd team; usermod -aG team agent; echo ours >d/shared; chgrp team d/shared; chmod 640 d/shared;"
        "mkdir -m 700 closed; touch closed/f"
    )

    def as_agent(method, route, path):
        return box.request(method, route, params={"path": path, "user": "agent"})

    refused = [
        as_agent("GET", "/files", "/tmp/d/private"),
        as_agent("GET", "/files", "/tmp/link"),
        as_agent("PUT", "/files", "/tmp/link"),
        as_agent("PUT", "/files", "/tmp/d/new"),
        as_agent("DELETE", "/files", "/tmp/d/private"),
        as_agent("GET", "/files/list", "/tmp/closed"),
        as_agent("GET", "/files/stat", "/tmp/closed/f"),
        move(box, "/tmp/d/private", "/tmp/taken", user="agent"),
        box.request("POST", "/files/mkdir", json={"path": "/tmp/d/sub", "user": "agent"}),
    ]
    assert [refusal(each) for each in refused] == [(403, "permission_denied")] * len(refused)
    assert as_agent("GET", "/files", "/tmp/d/shared").content == b"ours\n"
    assert put(box, "/tmp/new/file", b"x", user="1234:55").status_code == 200
    assert box.sh("stat -c %u:%g /tmp/new /tmp/new/file").split() == ["1234:55"] * 2
    assert refusal(put(box, "x", user="nobody-here")) == (422, "user_unavailable")
    assert get(box, "/tmp/link").content == b"secret\n"
    assert (
        len(box.sh("grep -hE '^(Uid|Gid|Groups|CapEff)' /proc/1/task/*/status | sort -u").splitlines()) == 4
    )


def test_other_calls_stay_root_during_an_upload_as_a_user(open_box, docker_server):
    box = open_box(docker_server, user="root")

    def body():
        yield b"x" * MIB
        eventually(lambda: any(name.endswith(".tmp") for name in names(box, "/tmp")))
        put(box, "/root/meanwhile").raise_for_status()
        yield b"x"

    assert put(box, "/tmp/slow", body(), user="agent").status_code == 200
    assert box.sh("stat -c %U /tmp/slow /root/meanwhile").split() == ["agent", "root"]


def test_only_a_root_session_may_name_another_user(open_box, docker_server):
    box = open_box(docker_server)
    assert put(box, "mine", user="agent").status_code == 200
    assert refusal(put(box, "theirs", user="root")) == (422, "user_unavailable")
