"""Runs in a sandbox. Changes files under some directories at random if given a seed, and describes them."""

import contextlib
import hashlib
import json
import os
import random
import shutil
import socket
import stat
import sys


def entries(tops):
    for top in tops:
        yield top
        for parent, directories, files in os.walk(top):
            yield from (os.path.join(parent, name) for name in directories + files)


def keeping_times(path, change):
    before = os.stat(path)
    change()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def step(chance, tops):
    found = sorted(entries(tops))
    files = [it for it in found if stat.S_ISREG(os.lstat(it).st_mode) and os.path.getsize(it) < 2**20]
    directories = [it for it in found if stat.S_ISDIR(os.lstat(it).st_mode)]
    inner = [it for it in directories if it not in tops]
    name = chance.choice(["n", "é ", "\udcff", "-"]) + chance.randbytes(3).hex()
    new = os.path.join(chance.choice(directories), name)
    file, other = chance.choice(files or [new]), chance.choice(files or [new])
    beside = f"{file}.{chance.randbytes(2).hex()}"

    def write(path, size, mode="wb"):
        with open(path, mode) as opened:
            opened.write(chance.randbytes(size))

    def replace_alike():
        write(beside, os.path.getsize(file))
        shutil.copystat(file, beside)
        os.rename(beside, file)

    def make_socket():
        os.chdir(os.path.dirname(new))
        socket.socket(socket.AF_UNIX).bind(f"s{chance.randbytes(3).hex()}")

    def make_sparse():
        write(new, 10)
        os.truncate(new, 3 << 20)
        write(new, 10, "ab")

    def directory_to_file(path):
        shutil.rmtree(path)
        write(path, 5)

    chance.choice(
        [
            *[lambda: write(new, chance.choice([0, 5, 70_000])), lambda: os.mkdir(new), replace_alike] * 3,
            lambda: keeping_times(file, lambda: write(file, os.path.getsize(file), "r+b")),
            lambda: shutil.move(file, other),
            lambda: os.unlink(file),
            lambda: os.link(file, beside),
            lambda: os.symlink(chance.choice([file, "nowhere", "/"]), new),
            lambda: os.chmod(file, chance.choice([0o400, 0o4755, 0o2711, 0o666])),
            lambda: os.chmod(chance.choice(inner), chance.choice([0o700, 0o2775, 0o1777])),
            lambda: os.lchown(chance.choice(found), chance.randrange(5000), chance.randrange(5000)),
            lambda: os.utime(chance.choice(found), ns=(0, chance.getrandbits(60)), follow_symlinks=False),
            lambda: os.setxattr(file, "user.note", chance.randbytes(4)),
            lambda: os.rename(chance.choice(inner), new),
            lambda: shutil.rmtree(chance.choice(inner)),
            lambda: directory_to_file(chance.choice(inner)),
            lambda: (os.unlink(file), os.mkdir(file)),
            lambda: os.mkfifo(new),
            make_socket,
            make_sparse,
        ]
    )()


def describe(tops):
    described, first_names = {}, {}
    for path in sorted(entries(tops)):
        found = os.lstat(path)
        facts = [stat.filemode(found.st_mode), found.st_uid, found.st_gid, found.st_mtime_ns]
        if stat.S_ISLNK(found.st_mode):
            facts.append(os.readlink(path))
        elif stat.S_ISREG(found.st_mode):
            facts += [found.st_size, first_names.setdefault((found.st_dev, found.st_ino), path)]
            with contextlib.suppress(PermissionError), open(path, "rb") as file:
                facts.append(hashlib.sha256(file.read()).hexdigest())
                facts.append([os.getxattr(path, it).hex() for it in os.listxattr(path) if it == "user.note"])
        described[path] = facts
    return described


if __name__ == "__main__":
    seed, *given = sys.argv[1:]
    chosen = random.Random(seed)
    for _ in range(120 if seed else 0):
        with contextlib.suppress(OSError, IndexError):
            step(chosen, given)
    print(json.dumps(describe(given)))
