import math
import random
from collections import Counter

from loadgen.checks.register import TimedAccess, find_stale, find_unorderable


def initial(value):
    """The write that stands for what the key held before any access."""
    return TimedAccess(value, -math.inf, -math.inf, -1)


def brute_force(reads, writes):
    """Try every order that respects real time. A write that never ends may also be left out."""

    def search(left, value):
        if all(access.end_s == math.inf for access in left):
            return True
        for access in left:
            if any(other.end_s < access.start_s for other in left):
                continue
            if (access in writes or access.value == value) and search(left - {access}, access.value):
                return True
        return False

    return search(frozenset([*reads, *writes]), object())


def random_history(rng):
    """Whole-number times, so that ties are common."""
    reads, writes = [], [initial("start")]
    spans = [(start := rng.randint(0, 9), start + rng.randint(0, 4)) for _ in range(rng.randint(1, 8))]
    for index, (start, end) in enumerate(sorted(spans)):
        if rng.random() < 0.45:
            writes.append(TimedAccess(index, start, math.inf if rng.random() < 0.25 else end, index))
        else:
            value = rng.choice(writes[-3:]).value if rng.random() < 0.9 else index + 1
            reads.append(TimedAccess(value, start, end, index))
    return reads, writes


def test_agrees_with_brute_force_and_gives_minimal_counterexamples():
    rng = random.Random(4)
    kinds = Counter()
    for _ in range(10_000):
        reads, writes = random_history(rng)
        anomaly = find_unorderable(reads, writes)
        assert (anomaly is None) == brute_force(reads, writes), (reads, writes)
        kinds[anomaly and anomaly.kind] += 1
        if anomaly:
            assert not brute_force(anomaly.reads, anomaly.writes)
            assert all(brute_force(set(anomaly.reads) - {read}, anomaly.writes) for read in anomaly.reads)
    assert min(kinds[kind] for kind in (None, "cycle", "early", "unwritten")) > 50


def test_a_stale_read_is_never_linearizable():
    rng = random.Random(5)
    found = [anomaly for _ in range(2000) for anomaly in find_stale(*random_history(rng))]
    assert sum(anomaly.kind == "stale" for anomaly in found) > 100
    assert not any(brute_force(anomaly.reads, anomaly.writes) for anomaly in found)


def test_new_then_old_during_one_write_is_not_stale_but_cannot_be_ordered():
    writes = [initial("old"), TimedAccess("new", 0, 10, 0)]
    reads = [TimedAccess("new", 1, 2, 1), TimedAccess("old", 3, 4, 2)]
    assert find_stale(reads, writes) == []
    assert set(find_unorderable(reads, writes).reads) == set(reads)
    assert find_unorderable([TimedAccess("old", 1, 2, 1), TimedAccess("new", 3, 4, 2)], writes) is None


def test_grace_allows_a_recently_replaced_value():
    writes = [initial("old"), TimedAccess("new", 0, 1, 0)]
    reads = [TimedAccess("old", 3, 4, 1)]
    assert [anomaly.kind for anomaly in find_stale(reads, writes, grace_s=1.5)] == ["stale"]
    assert find_stale(reads, writes, grace_s=2.5) == []
