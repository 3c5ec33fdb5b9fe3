import json
import subprocess
import sys

# Each case has the seconds that passed, were spent computing, waiting for a core and behind, and whether that starves.
CASES = [
    ([1, 0.91, 0, 0], True),
    ([1, 0.89, 0, 0], False),
    ([1, 0.5, 0.41, 0], True),
    ([1, 0.5, 0.39, 0], False),
    ([1, 0.1, 0, 0.26], True),
    ([1, 0.1, 0, 0.24], False),
    ([0.51, 0.51, 0, 0], True),
    ([0.49, 0.49, 0, 0], False),
]


def test_a_load_process_is_starved_if_it_is_busy_or_behind_for_long_enough():
    """It runs in a process of its own, since Locust patches whichever process imports it."""
    code = f"""if True:
        import json
        from loadgen.drive.swarm.health import HealthTotals

        before = HealthTotals(100, 20, 5, 3)
        after = [HealthTotals(*map(sum, zip(before, seconds))) for seconds, _ in {CASES}]
        print(json.dumps([each.starved_since(before, 0.5) for each in after]))
    """
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout
    assert json.loads(printed) == [starved for _, starved in CASES]
