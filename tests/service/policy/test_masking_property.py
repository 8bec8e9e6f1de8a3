"""However a result is paged, cut or encoded, it shows no secret, and other text is as it was."""

import base64
import json
import random
import shlex
from urllib.parse import quote

import pytest

from tests.support.commands import finish, start
from tests.support.tenants import journal
from toolbay.policy.masking import is_free_of_secrets
from toolbay_agent.text.masking import Masker

_PIECE_CHARS = 7
_LIMITS = {"max_output_bytes": 256, "max_kept_output_bytes": 64 * 1024}


class Case:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        token = f"{chance.randbytes(6).hex()}/{chance.randbytes(6).hex()}+é{chance.randbytes(4).hex()}"
        body = base64.encodebytes(chance.randbytes(114)).decode()
        self.secrets = {
            "TOKEN": token,
            "KEY": f"-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----",
        }
        encoded = [
            base64.encodebytes(bytes(n) + token.encode()).decode() for n in chance.sample(range(60), 4)
        ]
        self.forms = [token, quote(token, safe=""), json.dumps(token), body.split()[1], *encoded]
        self._pieces = {
            form[at : at + _PIECE_CHARS]
            for form in (*self.forms[:4], body, *(each.lstrip("A\n")[2:] for each in encoded))
            for at in range(len(form) - _PIECE_CHARS - 4)
        }
        self.forms += [self.secrets["KEY"].replace("\n", "\r\n"), f"{token[:9]}\x1b[31m{token[9:]}"]

    def text(self):
        forms = self.random.sample(self.forms, len(self.forms))
        return "".join("." * self.random.randrange(280) + form + self.random.choice(" \n") for form in forms)

    def assert_hidden(self, *shown):
        text = json.dumps(shown, ensure_ascii=False, default=vars)
        assert not [piece for piece in self._pieces if piece in text]


@pytest.fixture(params=range(3))
def case(request):
    return Case(request.param)


def test_the_quick_test_for_secrets_misses_none_wherever_it_stands(case):
    masker = Masker(case.secrets)
    assert is_free_of_secrets({"a": ["plain", 1, None, {"b": "text"}]}, masker)
    for form in case.forms:
        for before in ("", "[secret:TOKEN", "\x1b]0;", "x" * 100_000):
            for data in ([before, form], {before: {form: 1}}, [before, [0] * 300, form], [before, (form,)]):
                assert not is_free_of_secrets(data, masker)


def pages(box, tool, offset, **arguments):
    while offset is not None:
        yield (page := box.ok(tool, offset=offset, **arguments))
        offset = page.data["next_offset"]


def test_no_page_column_or_encoding_of_a_result_shows_a_secret(case, open_box, local_server):
    box, chance = open_box(local_server, secrets=case.secrets, policy=_LIMITS), case.random
    box.request("POST", "/checkpoints", json={}).raise_for_status()
    box.put("text", (text := case.text()).encode())
    box.put("binary", b"\0" + text.encode())
    box.put("wide", "\ufeff".join(["", case.forms[3]]).encode("utf-16-le"))

    shown = [box.ok("bash", command=f"head -c {chance.randrange(99)} /dev/zero | cat text -")]
    shown.append(written := box.ok("bash", command=f"printf %s {shlex.quote(text)}"))
    shown.append(wrapped := box.ok("bash", command="for _ in {1..99}; do dd bs=61 status=none <text; done"))
    assert wrapped.data["dropped_bytes"]
    shown.append(box.ok("output", ref=wrapped.data["output_ref"]))
    process = start(box, "cat text")
    size = finish(box, process).data["next_offset"]
    for ref in (process, written.call_id):
        shown += pages(box, "output", 1, ref=ref)
        shown.append(box.ok("output", ref=ref, pattern="[0-9a-f]{6}"))
        shown += [
            box.ok("output", ref=ref, offset=chance.randint(1, 9), column=chance.randint(2, 300))
            for _ in range(15)
        ]
    shown += [
        box.ok("process", action="poll", id=process, offset=at) for at in chance.sample(range(size), 25)
    ]
    shown += [box.ok("history", action="view"), box.ok("process", action="list")]
    shown.append(box.ok("recall", query="printf", max_tokens=chance.randint(20, 200)))
    patch = list(pages(box, "diff", 0, format="patch"))
    whole = "".join(page.data["patch"] for page in patch)
    assert (whole.count("Binary files"), "GIT binary patch" in whole) == (2, False)
    assert all(
        page.data["masked"] and "not exact" in page.output for page in patch if "[secret:" in page.output
    )
    shown += [box.ok("diff", format="patch", offset=at) for at in chance.sample(range(len(whole)), 25)]
    case.assert_hidden(shown, patch, journal(box))


def test_text_with_no_secret_in_it_is_untouched(case, open_box, local_server):
    token, key = case.secrets.values()
    text = f"{Case(99).text()}\n{token[:-1]} {token[1:]}\n{key[:40]}\n{token[:12]}"
    results = []
    for secrets in (case.secrets, {}):
        box = open_box(local_server, secrets=secrets, policy=_LIMITS)
        box.request("POST", "/checkpoints", json={}).raise_for_status()
        box.put("text", text.encode())
        box.put("binary", b"\0" + text.encode())
        ref = box.ok("bash", command="cat text").data["output_ref"]
        shown = [*pages(box, "output", 1, ref=ref), *pages(box, "diff", 0, format="patch")]
        results.append([(page.output, page.data) for page in shown])
    assert results[0] == results[1]
