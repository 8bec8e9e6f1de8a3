"""The console's terminal: with real programs, and its emulator sequence by sequence."""

# ruff: noqa: F811

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, page  # noqa: F401
from tests.support.console import console  # noqa: F401
from tests.support.proxy import Proxy

CSI = "\x1b["
FULL = "1\r\n2\r\n3\r\n4"
# On a screen of 10 columns and 4 rows.
SCREENS = {
    "wraps only when the next character comes": (
        "0123456789\r\nab0123456789",
        ["0123456789", "ab01234567", "89"],
    ),
    "does not wrap when told so": (f"{CSI}?7l0123456789abc", ["012345678c"]),
    "scrolls": (f"{FULL}\r\n5", ["2", "3", "4", "5"]),
    "scrolls between margins": (f"{FULL}{CSI}2;3r{CSI}3Hx\ny", ["1", "x", " y", "4"]),
    "scrolls back at the top": (f"{FULL}{CSI}H\x1bMx", ["x", "1", "2", "3"]),
    "inserts and deletes lines": (f"{FULL}{CSI}2H{CSI}2L{CSI}H{CSI}M", ["", "", "2"]),
    "inserts, deletes and erases cells": (f"abcdef\r{CSI}2P{CSI}@{CSI}2C{CSI}X", [" c ef"]),
    "erases above": (f"{FULL}{CSI}3;1H{CSI}1J", ["", "", "", "4"]),
    "erases below": (f"ab\r\ncd\r\nef{CSI}2;2H{CSI}J", ["ab", "c"]),
    "keeps the usual screen under a full one": (f"ab{CSI}?1049h{CSI}Hfull{CSI}?1049lc", ["abc"]),
    "saves the cursor": (f"a\x1b7{CSI}3;3Hx\x1b8b", ["ab", "", "  x"]),
    "has tabs and backspace": ("a\tb\b\bc", ["a      cb"]),
    "gives a wide character two cells": (f"日本{CSI}5Gx\r\n012345678語", ["日本x", "012345678", "語"]),
    "loses a wide character that is half overwritten": (f"日本{CSI}2Gx", [" x本"]),
    "joins an accent to its letter": (f"e\u0301x{CSI}2Gy", ["e\u0301y"]),
    "draws lines": ("\x1b(0lqk\x1b(Bq", ["┌─┐q"]),
    "repeats": (f"a{CSI}3b", ["aaaa"]),
    "drops titles, links and the clipboard": ("\x1b]0;title\x07a\x1b]52;c;eA==\x1b\\b\x1bPq\x1b\\c", ["abc"]),
    "ignores what it does not know": (f"a{CSI}>4;2m{CSI}?2026$p{CSI}2 q{CSI}{'1;' * 500}Hb", ["ab"]),
    "holds huge counts to the screen": (
        f"{CSI}{10**30}L{CSI}{10**9}@{CSI}{10**9};{10**9}Hx",
        ["", "", "", " " * 9 + "x"],
    ),
}
RENDER = """async (pieces) => {
  const { Emulator } = await import("/console/terminal/emulator.js");
  const emulator = new Emulator(10, 4);
  const answers = [];
  emulator.onAnswer = (text) => answers.push(text);
  pieces.forEach((piece) => emulator.write(piece));
  const { lines } = emulator.screen;
  const text = lines.map(({ chars }) => chars.join("").trimEnd()).join("\\n").trimEnd();
  return { rows: text.split("\\n"), styles: lines[0].styles, answers };
}"""


@pytest.fixture(scope="module")
def render(chromium, shared_server):
    with chromium.new_context() as context:
        tab = context.new_page()
        tab.goto(f"{shared_server('local').url}/console")
        yield lambda *pieces: tab.evaluate(RENDER, pieces)


@pytest.mark.parametrize("name", SCREENS)
def test_the_emulator(render, name):
    output, rows = SCREENS[name]
    assert render(output)["rows"] == render(*output)["rows"] == rows


def test_colours_of_every_kind(render):
    styles = render(f"{CSI}1;31ma{CSI}22;38;5;196;104mb{CSI}0;38:2::1:2:3mc{CSI}39;48;2;4;5;6;4md{CSI}me")[
        "styles"
    ]
    assert [{name: value for name, value in style.items() if value} for style in styles[:5]] == [
        {"bold": True, "fore": "var(--ansi-1)"},
        {"fore": "rgb(255 0 0)", "back": "var(--ansi-12)"},
        {"fore": "rgb(1 2 3)"},
        {"back": "rgb(4 5 6)", "underline": True},
        {},
    ]


def test_it_says_where_the_cursor_is(render):
    assert render(f"\r\nab{CSI}6n")["answers"] == [f"{CSI}2;3R"]


def test_less_top_ctrl_c_and_a_resize(console, page, docker_server, open_box):
    box = open_box(docker_server)
    console.sign_in(docker_server.url, f"sessions/{box.id}/terminal")
    terminal = console.open_terminal()
    rows = terminal.locator(".screen .cells")

    page.keyboard.type("seq -f 'line %g' 500 | less\n")
    expect(rows.first).to_have_text("line 1")
    page.keyboard.type("/line 250\n")
    expect(rows.first).to_have_text("line 250")
    page.keyboard.press("ArrowUp")
    expect(rows.first).to_have_text("line 249")
    expect(rows.nth(1)).to_have_text("line 250")
    page.keyboard.type("q")
    expect(rows.first).to_contain_text("| less")

    page.keyboard.type("top\n")
    expect(rows.first).to_contain_text("load average")
    page.keyboard.type("q")
    expect(rows.last).to_contain_text("$")
    page.keyboard.type("clear; echo asleep$?; sleep 600\n")
    expect(rows.first).to_have_text("asleep0")
    page.keyboard.press("Control+c")
    expect(terminal).to_contain_text("^C")

    before = rows.count()
    page.set_viewport_size({"width": 1280, "height": 1000})
    expect(rows).not_to_have_count(before)
    page.keyboard.type("echo status $? size $(stty size)\n")
    expect(terminal).to_contain_text(f"status 130 size {rows.count()} ")

    page.keyboard.press("Control+.")
    expect(console.button("End")).to_be_focused()


def test_a_terminal_is_rejoined_after_a_break_and_a_reload(console, page, local_server, quick_box):
    with Proxy(local_server.port) as proxy:
        console.sign_in(f"http://127.0.0.1:{proxy.port}", f"sessions/{quick_box.id}/terminal")
        terminal = console.open_terminal()
        results = terminal.locator(".cells").filter(has_text=re.compile(r"^=\d+$"))
        page.keyboard.type("n=41; echo =$n; until [ -e go ]; do sleep 0.05; done; echo =$((++n))\n")
        expect(results).to_have_text(["=41"])
        proxy.down()
        expect(page.get_by_text("reconnecting")).to_be_visible()
        quick_box.put("go", b"")
        proxy.up()
        expect(results).to_have_text(["=41", "=42"])

        page.reload()
        expect(results).to_have_text(["=41", "=42"])
        page.keyboard.type("seq 5000; exit $n\n")
        expect(page.get_by_text("It exited with 42.")).to_be_visible()
        expect(terminal.locator(".screen")).to_contain_text("5000")
        expect(terminal.locator(".scrollback .cells")).to_have_count(2000)
