import hashlib
import os
import subprocess
import sys
import tarfile

from tests.support import ROOT
from tests.support.server import API_KEY, free_port

EXAMPLE = ROOT / "examples" / "fix_a_bug.py"
MENDED_FILE = "src/cachetools/__init__.py"
RELEASED_SHA256 = "72eb5453a7c1d5b20c8a1d2ba3f4d508f2894cfc0cfaa3f87d2fcfc8d7d0956b"


def run_example(directory, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("TOOLBAY_")}
    env |= {"NO_PROXY": "127.0.0.1", "TOOLBAY_DATA_DIR": str(directory / "data")} | variables
    return subprocess.run([sys.executable, EXAMPLE], cwd=directory, env=env, capture_output=True, text=True)


def test_the_bug_is_found_and_mended(server, tmp_path):
    before = server.http.get("/v1/sessions").json()["items"]

    done = run_example(tmp_path, TOOLBAY_URL=server.url, TOOLBAY_API_KEY=API_KEY)

    assert done.returncode == 0, done.stdout + done.stderr
    broken, mended = done.stdout.split("Mend it")
    assert "FAILED" in broken
    assert "key = next(reversed(self.__order))" in broken
    assert "Ran 216 tests" in mended
    [result] = tmp_path.iterdir()
    with tarfile.open(result) as archive:
        assert "tests/test_lru.py" in archive.getnames()
        assert hashlib.sha256(archive.extractfile(MENDED_FILE).read()).hexdigest() == RELEASED_SHA256
    assert {item["id"] for item in server.http.get("/v1/sessions").json()["items"]} <= {
        item["id"] for item in before
    }


def test_the_key_that_the_first_start_saved_is_used(own_server, tmp_path):
    defaults = {"TOOLBAY_DATA_DIR": "", "XDG_DATA_HOME": str(tmp_path)}
    server = own_server("local", api_key=None, env=defaults)

    # The session, which takes the key, comes before the fetch, which is made to fail at once.
    done = run_example(tmp_path, TOOLBAY_URL=server.url, PIP_NO_INDEX="1", PIP_FIND_LINKS="", **defaults)

    assert done.stderr.endswith("pip could not fetch cachetools.\n")
    assert done.stdout.endswith("Deleted the session\n")


def test_a_wrong_key_is_explained(local_server, tmp_path):
    done = run_example(tmp_path, TOOLBAY_URL=local_server.url, TOOLBAY_API_KEY="wrong")
    [line] = done.stderr.splitlines()
    assert "answered 401" in line


def test_a_service_that_is_not_running_is_explained(tmp_path):
    done = run_example(tmp_path, TOOLBAY_URL=f"http://127.0.0.1:{free_port()}", TOOLBAY_API_KEY=API_KEY)
    [line] = done.stderr.splitlines()
    assert "make run" in line
