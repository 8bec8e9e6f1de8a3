import math
import os
import time

import pytest

from toolbay_agent import disk_meter
from toolbay_agent.disk_meter import DiskMeter, mark_empty
from toolbay_agent.layout import Storage
from toolbay_agent.records import Record

MIB = 2**20


class SharedDisk:
    """A directory whose free space the test sets, since other tests write to the real disk."""

    def __init__(self, directory):
        self.files = directory / "files"
        self.files.mkdir()
        self.record = str(directory / "disk.jsonl")
        self.free_mb = 10_000

    def statvfs(self, path):
        return os.statvfs_result((MIB, MIB, 20_000, self.free_mb, self.free_mb, 0, 0, 0, 0, 255))

    def meter(self, **storage):
        fields = {"volumes": [str(self.files)], "layer": [], "since_ns": 0, "offset_bytes": 0}
        return DiskMeter(Storage(**fields | storage), Record(self.record))


@pytest.fixture
def disk(tmp_path, monkeypatch):
    disk = SharedDisk(tmp_path)
    monkeypatch.setattr(os, "statvfs", disk.statvfs)
    return disk


def test_the_bound_takes_each_fall_once_and_only_a_measurement_lowers_it(disk):
    mark_empty(Record(disk.record))
    meter = disk.meter(layer=[str(disk.files / "same disk")])
    for disk.free_mb in (9990, 10_000, 9995):
        meter.update()
    assert meter.upper_bytes == 15 * MIB
    (disk.files / "file").write_bytes(os.urandom(MIB))
    meter.measure(64 * MIB)
    assert meter.upper_bytes == meter.size_bytes == pytest.approx(MIB, rel=0.1)


def test_known_writes_raise_the_bound_though_free_space_stays_level(disk):
    mark_empty(Record(disk.record))
    (meter := disk.meter()).update(3 * MIB)
    disk.free_mb -= 2
    meter.update()
    assert meter.upper_bytes == 3 * MIB


def test_the_next_agent_starts_from_a_bound_that_covers_what_this_one_missed(disk):
    assert disk.meter().upper_bytes == math.inf
    mark_empty(Record(disk.record))
    meter = disk.meter()
    disk.free_mb -= 500
    meter.update()
    assert disk.meter().upper_bytes == 500 * MIB + disk_meter.UNSEEN_BYTES


def test_the_images_own_files_do_not_count(disk):
    (disk.files / "image").write_bytes(os.urandom(MIB))
    since_ns = (disk.files / "image").stat().st_ctime_ns + 1
    in_layer, in_volume = (
        disk.meter(volumes=[], layer=[str(disk.files)], since_ns=since_ns),
        disk.meter(offset_bytes=-2 * MIB),
    )
    for meter in (in_layer, in_volume):
        meter.measure(MIB)
        assert meter.size_bytes == 0


def test_a_tree_too_deep_to_walk_counts_as_over_the_limit(disk, monkeypatch):
    monkeypatch.setattr(disk_meter, "MAX_DEPTH", 3)
    (disk.files / "a/b/c/d").mkdir(parents=True)
    (meter := disk.meter()).measure(64 * MIB)
    assert meter.is_too_deep
    assert meter.size_bytes > 64 * MIB


def test_only_walks_that_find_little_growth_are_rationed(disk, monkeypatch):
    now_s, sizes = 0, iter([40 * MIB, 41 * MIB])

    def slow_walk(tops, *_, **__):
        nonlocal now_s
        now_s += 2 if tops else 0
        return next(sizes) if tops else 0

    monkeypatch.setattr(time, "monotonic", lambda: now_s)
    monkeypatch.setattr(disk_meter.disk_usage, "used_bytes", slow_walk)
    (meter := disk.meter()).measure(64 * MIB)
    assert meter.may_walk
    meter.measure(64 * MIB)
    assert not meter.may_walk
    now_s += 20
    assert meter.may_walk


@pytest.mark.parametrize(("limit_mb", "is_over"), [(1, True), (8, False)])
def test_volumes_over_the_limit_are_reported_before_the_layer_is_walked(disk, tmp_path, limit_mb, is_over):
    (disk.files / "file").write_bytes(os.urandom(2 * MIB))
    (layer := tmp_path / "layer").mkdir()
    meter = disk.meter(layer=[str(layer)])
    meter.measure(limit_mb * MIB, on_over=lambda: (layer / "late").write_bytes(os.urandom(MIB)))
    assert (meter.size_bytes >= 3 * MIB) == is_over
