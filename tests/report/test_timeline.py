import math
import random
import tracemalloc

import msgspec
import pytest

from loadgen.analysis.timeline import MOST_SLICES, Timeline
from loadgen.history.operation import FaultRecord, Operation


def operation(finished, latency=0.01, round=0, outcome="ok", **fields):
    return Operation("op", 0, round, "GET", "/", outcome, None, finished - latency, finished, **fields)


@pytest.fixture
def save(tmp_path):
    def save(records):
        path = tmp_path / "history.jsonl"
        path.write_bytes(msgspec.json.Encoder().encode_lines(records))
        return path

    return save


def series(path, starts, **options):
    timeline = Timeline()
    timeline.read(path, "v", starts, **options)
    return timeline.series()


def test_each_slice_agrees_with_the_raw_operations(save):
    chance = random.Random(1)
    operations = [operation(10 + chance.uniform(0, 7.3), chance.lognormvariate(-5, 1)) for _ in range(20_000)]
    (round,) = series(save(sorted(operations, key=lambda each: each.finished)), {0: 10.0})
    assert MOST_SLICES / 2 <= len(round.slices) <= MOST_SLICES
    assert sum(each.duration_s for each in round.slices) == pytest.approx(round.duration_s)
    for each in round.slices:
        start, end = each.start_s, each.start_s + each.duration_s + 1e-9
        raw = sorted(op.latency for op in operations if start <= op.finished - 10 < end)
        assert each.ok == len(raw)
        assert each.p50_s == pytest.approx(raw[math.ceil(len(raw) / 2) - 1], rel=0.0101)
        assert each.p99_s == pytest.approx(raw[math.ceil(len(raw) * 99 / 100) - 1], rel=0.0101)


def test_short_bursts_keep_their_shape_however_long_the_pause(save):
    operations = [operation(600 * round + step / 5000, round=round) for round in (0, 1) for step in range(1000)]
    rounds = series(save(operations), {0: 0.0, 1: 600.0})
    assert [len(round.slices) > 20 for round in rounds] == [True, True]
    assert [sum(each.ok for each in round.slices) for round in rounds] == [1000, 1000]


def test_what_counts_as_what(save):
    fault = FaultRecord(fault="Kill", round=0, started=1, finished=2, excused_until=2, explains=(), detail="killed")
    records = [
        operation(5, phase="prepare"),
        operation(1, incidental=True),
        operation(1, due=0.5),
        operation(1, outcome="unknown", error="timeout", due=0.5),
        fault,
        operation(1, latency=0.9, outcome="unknown", abandoned=True),
        operation(9, round=1),
    ]
    listed, unlisted = series(save(records), {0: 0.0})
    last = listed.slices[-1]
    assert (listed.duration_s, listed.faults) == (1, [fault])
    assert (last.ok, last.errors, last.others, last.p99_s) == (1, 1, 1, pytest.approx(0.5, rel=0.011))
    assert unlisted.started_s == pytest.approx(8.99)
    assert [round.index for round in series(save(records), {0: 0.0}, listed_only=True)] == [0]


def test_memory_does_not_grow_with_the_history(save):
    def peak(count):
        path = save([operation(step / 100) for step in range(count)])
        tracemalloc.start()
        try:
            series(path, {})
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(80_000) < 1.5 * peak(20_000)
