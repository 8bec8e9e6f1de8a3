"""Through a real PTY."""

import contextlib
import fcntl
import multiprocessing.connection
import os
import re
import termios

import pytest

from tests.support.parts import eventually
from tests.support.proxy import Proxy


class Screen:
    def __init__(self, spawn):
        self._spawn = spawn
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.modes = termios.tcgetattr(self.slave)
        self._unread = b""

    def start(self, *arguments):
        return self._spawn(
            *arguments,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, rows, cols):
        termios.tcsetwinsize(self.master, (rows, cols))

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, pattern):
        while not (found := re.search(pattern, self._unread)):
            assert multiprocessing.connection.wait([self.master], 60), f"no {pattern} in {self._unread}"
            self._unread += os.read(self.master, 65536)
        self._unread = self._unread[found.end() :]
        return found


@pytest.fixture
def screen(spawn, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = Screen(spawn)
    yield screen
    for end in (screen.master, screen.slave):
        with contextlib.suppress(OSError):
            os.close(end)


def test_the_shell_takes_ctrl_c_and_a_resize_and_restores_the_terminal(screen, session):
    process = screen.start("shell", session.id)
    screen.expect(rb"[$#] ")
    screen.type(b"stty size\r")
    screen.expect(rb"30 100\r\n")

    screen.type(b"sh -c 'echo up$((1+1)); exec sleep 600'\r")
    screen.expect(rb"up2")
    screen.type(b"\x03")
    screen.expect(rb"[$#] ")
    screen.type(b"echo status=$?\r")
    screen.expect(rb"status=130")

    screen.resize(41, 132)
    eventually(lambda: session.list_terminals()[0].cols == 132)
    screen.type(b"stty size; exit 9\r")
    screen.expect(rb"41 132\r\n")
    assert process.wait() == 9
    assert termios.tcgetattr(screen.slave) == screen.modes


def test_a_terminal_outlasts_a_lost_connection_and_can_be_left_and_rejoined(
    screen, session, local_server, monkeypatch
):
    with Proxy(local_server.port) as proxy:
        monkeypatch.setenv("TOOLBAY_URL", f"http://127.0.0.1:{proxy.port}")
        process = screen.start(
            "shell",
            session.id,
            "-c",
            "echo one; until [ -e go ]; do sleep 0.02; done; echo two; read n; exit $n",
        )
        screen.expect(rb"one\r\n")
        proxy.cut()
        session.upload_file("go", "")
        assert screen.expect(rb"(?s)(.*)two\r\n")[1] == b""
        screen.type(b"\x1d")
        terminal_id = screen.expect(rb"--rejoin (\S+)\r\n")[1].decode()
        assert process.wait() == 0

        process = screen.start("shell", session.id, "--rejoin", terminal_id)
        screen.expect(rb"two")
        screen.type(b"4\r")
        assert process.wait() == 4


def test_leaving_a_throwaway_terminal_keeps_its_session_for_a_day(screen, bay):
    process = screen.start("shell", "-c", "echo work > f; echo one; sleep 600")
    screen.expect(rb"one\r\n")
    screen.type(b"\x1d")
    session_id = screen.expect(rb"deleted in (?:23 h|1 d).* toolbay shell (\S+) --rejoin")[1].decode()
    assert process.wait() == 0
    with bay.get_session(session_id) as session:
        assert (session.download_file("f"), session.list_terminals()[0].running) == (b"work\n", True)


def test_a_refused_terminal_is_one_line(screen, session):
    process = screen.start("shell", session.id, "--rejoin", "none")
    assert re.fullmatch(rb"toolbay: .*none.*\r", screen.expect(rb"(.*)\n")[1])
    assert process.wait() == 125


def test_each_copy_of_a_session_shows_a_bar_on_a_terminal(screen, bay, session):
    def made_by(*arguments):
        process = screen.start("sessions", *arguments)
        screen.expect(rb"41\.9/41\.9 MB")
        made = screen.expect(rb"([a-z]+_\w+)\r\n")[1].decode()
        assert process.wait() == 0
        return made

    session.bash("yes | head -c 40M > big")
    snapshot = made_by("snapshot", session.id, "--name", "big")
    assert bay.get_snapshot(snapshot).name == "big"
    for made in (made_by("create", "--set", f"snapshot={snapshot}"), made_by("fork", session.id)):
        with bay.get_session(made) as copy:
            assert copy.bash("wc -c < big").output.strip() == str(40 << 20)
            copy.destroy()
    bay.delete_snapshot(snapshot)
