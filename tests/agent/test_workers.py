"""The pool of threads, in a process whose input is a byte for each job."""

import contextlib
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys, threading
from toolbay_agent.workers import Workers

spare_threads, start, released = iter(range(int(sys.argv[1]))), threading.Thread.start, threading.Semaphore(0)

def limited_start(thread):
    if next(spare_threads, None) is None:
        raise RuntimeError("can't start new thread")
    start(thread)

def wait():
    os.write(1, b"w")
    released.acquire()

def read():
    for order in os.read(0, 100).decode():
        if order == "w":
            workers.submit(wait)
        elif order == "f":
            workers.submit(lambda: 1 / 0)
        elif order == "r":
            released.release()
        elif order == "p":
            os.write(1, b"p")
        else:
            raise ValueError(order)

threading.Thread.start = limited_start
workers = Workers(0, read)
workers.run()
"""


@contextlib.contextmanager
def pool(spare_threads):
    command = [sys.executable, "-c", PROGRAM, str(spare_threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process, orders, answers):
    process.stdin.write(orders)
    process.stdin.flush()
    return process.stdout.read(answers)


def test_jobs_that_arrive_together_all_run_at_once():
    with pool(1000) as process:
        for _ in range(3):
            assert ask(process, b"w" * 20, 20) == b"w" * 20
            assert ask(process, b"r" * 20 + b"p", 1) == b"p"


def test_at_the_process_limit_input_is_still_read_and_jobs_wait_their_turn():
    with pool(2) as process:
        assert ask(process, b"wwww", 2) == b"ww"
        for _ in range(2):
            assert ask(process, b"p", 1) == b"p"
            assert ask(process, b"r", 1) == b"w"


def test_a_job_that_fails_costs_no_thread():
    with pool(2) as process:
        assert ask(process, b"fffww", 2) == b"ww"


@pytest.mark.parametrize("busy", [0, 2])
def test_a_failure_to_read_ends_the_process(busy):
    with pool(2) as process:
        assert ask(process, b"w" * busy, busy) == b"w" * busy
        assert ask(process, b"?", 1) == b""
        assert process.wait() == 1
