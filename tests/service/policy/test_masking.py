import base64
import secrets
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.support.commands import finish, start
from tests.support.models import Speaker
from tests.support.parts import eventually
from tests.support.pictures import png
from tests.support.tenants import journal
from toolbay_agent.text.masking import Masker

# New for each run: the test that replays this repository puts its source into the same database.
SECRET = f"{secrets.token_hex(3)}/value+{secrets.token_hex(5)}"


def test_encoded_forms_and_single_lines_of_a_secret_are_masked():
    masker = Masker({"A": SECRET, "PEM": "first line of it\nsecond line of it"})
    assert masker.text(f"x{SECRET}y {quote(SECRET, safe='')}") == "x[secret:A]y [secret:A]"
    assert masker.text(base64.b64encode(f"{SECRET}\n".encode()).decode()).startswith("[secret:A]")
    assert masker.text("1\tfirst line of it\n2\tsecond line of it") == "1\t[secret:PEM]\n2\t[secret:PEM]"


def test_a_secret_reaches_commands_but_no_result_journal_log_or_disk(server, open_box):
    box = open_box(server, secrets={"TOKEN": SECRET})
    assert box.session["secrets"] == ["TOKEN"]
    assert box.sh('export COPY=$TOKEN; echo "$TOKEN" | tee f; echo ${#TOKEN}') == "*" * 23 + "\n23\n"
    results = [box.ok("read", path="f"), box.ok("grep", pattern="value"), box.call("read", path=SECRET)]
    results.append(box.ok("bash", command=f"seq 5000; printf {SECRET} | base64"))
    assert all("[secret:TOKEN]" in result.output and SECRET not in str(result) for result in results)
    assert box.get("f") == f"{SECRET}\n".encode()
    assert SECRET not in str(journal(box)) + server.log() + box.request("GET").text
    assert SECRET.encode() not in server.stored_bytes()
    assert box.sh('grep -rlF "$TOKEN" /.toolbay/state /workspace') == "/workspace/f\n"


def test_a_secret_too_short_to_mask_is_refused(local_server):
    assert local_server.http.post("/v1/sessions", json={"secrets": {"PIN": "123"}}).status_code == 422


@pytest.fixture
def secret_box(open_box, local_server):
    return lambda **body: open_box(local_server, secrets={"TOKEN": SECRET}, **body)


def test_text_that_only_starts_like_a_secret_is_untouched_in_a_cut_result(open_box, local_server):
    box = open_box(local_server, secrets={"HOOK": "https://hooks.example.com/T0/zzzz"})
    box.put("f", b"https://docs.example.com/\n" * 2500)
    for result in (box.ok("read", path="f"), box.ok("bash", command="cat f")):
        assert (result.truncated, "[secret" in result.output) == (True, False)


def test_a_secret_that_spells_a_name_a_choice_or_base64_leaves_the_structure_whole(open_box, local_server):
    image = base64.b64encode(png(9, 9)).decode()
    words = ["content", "output", "running", "directory", "message", "command", "image/png", image[60:70]]
    box = open_box(local_server, secrets={f"S{number}": word for number, word in enumerate(words)})
    box.put("directory/image", png(9, 9))
    assert box.ok("read", path="directory/image").data["image"] == {
        "media_type": "image/png",
        "base64": image,
    }
    [entry] = box.ok("ls").data["entries"]
    assert (entry["name"], entry["kind"]) == ("[secret:S3]", "directory")
    process = start(box, "sleep 60")
    assert box.ok("process", action="poll", id=process).data["process"]["state"] == "running"
    box.ok("write", path="f", content="content")
    box.ok("grep", pattern="c", output_mode="content")
    assert box.call("bash", command="false").code == "command_failed"

    started = {event["tool"]: event["data"]["arguments"] for event in journal(box, "call.started")}
    finished = {event["tool"]: event["data"] for event in journal(box, "call.finished")}
    assert (started["write"]["content"], started["grep"]["output_mode"]) == ("[secret:S0]", "content")
    assert finished["process"]["data"]["process"]["state"] == "running"
    assert finished["bash"]["error"]["code"] == "command_failed"
    assert {"output", "output_ref", "message"} <= {
        *finished["bash"],
        *finished["bash"]["data"],
        *finished["bash"]["error"],
    }
    assert box.ok("recall", query="sleep").data["hits"]


def test_no_cut_of_a_reason_an_argument_or_a_name_leaves_part_of_a_secret(secret_box):
    rules = [{"command": "touch *", "decision": "deny"}, {"command": "mkdir *", "decision": "ask"}]
    box = secret_box(policy={"rules": rules, "max_output_bytes": 256})
    box.put(f"{'n' * 240}{SECRET}", b"")
    commands = ["true", f": {'x' * 185}{SECRET}"]
    shown = [
        box.call("bash", command=f"touch {'x' * 180}{SECRET}"),
        box.call("bash", command=f": {'x' * 1984}{SECRET}"),
        box.call("write", path="f", content="x" * (64 * 1024 - 18) + SECRET),
        box.call("read", path=f"{'x' * 242}{SECRET}"),
        box.call("glob", pattern=f"{'x' * 186}{SECRET}["),
        box.ok("glob", pattern="n*/*"),
        box.ok("history", action="view"),
        Speaker(box, "openai").call("shell", {"commands": commands}),
    ]
    with ThreadPoolExecutor() as pool:
        held = pool.submit(box.call, "bash", command=f"mkdir {'x' * 180}{SECRET}")
        shown.append(eventually(lambda: box.request("GET", "/approvals").json()["items"]))
        shown.append(journal(box))
        box.delete()
        held.exception()
    assert shown[0].code == "denied"
    assert not [each for each in shown if SECRET[:8] in str(each)]


def test_a_command_or_input_with_a_placeholder_is_refused(secret_box):
    box = secret_box()
    result = box.call("bash", command="cat >.env <<'END'\nTOKEN=[secret:TOKEN]\nEND")
    assert (result.code, '"$TOKEN"' in result.output, box.sh("ls -A")) == ("invalid_argument", True, "")
    process = start(box, "cat")
    assert box.call("process", action="write", id=process, input="[secret:TOKEN]").code == "invalid_argument"
    assert box.sh("echo '[secret:OTHER]'") == "[secret:OTHER]\n"


def test_a_prompt_that_ends_like_the_start_of_a_secret_is_shown(secret_box):
    box = secret_box()
    process = start(box, 'printf "key? ${TOKEN:0:2}"; read; echo "${TOKEN:2}"')
    poll = box.ok("process", action="poll", id=process, wait_for_pattern=r"key\? ..")
    assert poll.data["wait_result"] == "pattern"
    box.ok("process", action="write", id=process, input="\n")
    assert finish(box, process).output.startswith("*" * 21 + "\n")


def test_a_program_gets_a_process_s_output_with_its_true_size(secret_box):
    box = secret_box()
    process = box.request("POST", "/processes", json={"command": 'printf "$TOKEN" | base64'}).json()["id"]
    assert finish(box, process).output.startswith("*" * len(base64.b64encode(SECRET.encode())) + "\n")


def test_a_checkpoint_is_found_by_a_label_with_a_secret_in_it(secret_box):
    box = secret_box()
    taken = box.request("POST", "/checkpoints", json={"label": f"before {SECRET}"}).json()
    assert taken["label"] == "before [secret:TOKEN]"
    assert box.ok("diff", checkpoint=f"before {SECRET}").data["checkpoint"] == taken["id"]


def test_a_command_with_a_secrets_asterisks_is_refused(open_box, local_server):
    box = open_box(local_server, secrets={"DB": "postgres"})
    box.sh('echo "url=${DB}ql://a" >.env; touch $DB other')
    for command in (f"cat >.env <<'END'\n{box.sh('cat .env')}END", f"rm {box.sh('ls p*')}"):
        result = box.call("bash", command=command)
        assert (result.code, '"$DB"' in result.output) == ("invalid_argument", True)
    assert (box.get(".env"), box.get("other")) == (b"url=postgresql://a\n", b"")
    banner = "echo '********'; printf '\\n********\\n'; cat <<END # ********\n********\nEND"
    assert box.sh(banner).split() == ["*" * 8] * 3


def test_a_secret_is_masked_as_shells_python_and_xml_quote_it(open_box, local_server):
    box = open_box(local_server, secrets={"PW": "Zq7$K\"w<9'&\\ Xv3"})
    for command in (
        "export -p | grep PW=",
        'set -x; : "$PW"',
        'printf %q "$PW"',
        "python3 -c \"import os; print({'PW': os.environ['PW']})\"",
        "sed 's/&/\\&amp;/; s/</\\&lt;/' <<<$PW",
    ):
        assert "[secret:PW]" in (output := box.sh(command))
        assert "Zq7" not in output
