"""Scenario text that takes the machine's noise out of a run. tests/analysis has the rules that it sets aside."""

NEVER_STARVED = """
    import sys

    # Only a load process has it, and no other may import Locust.
    if health := sys.modules.get("loadgen.drive.swarm.health"):
        health.STARVED_BUSY = health.STARVED_LAGGING = float("inf")
"""


def climbs_if(condition):
    """Latency is taken to climb slightly in a `step` for which that expression holds, and in no other."""
    return f"""
    from loadgen.commands.capacity.queueing import Queueing

    Queueing.climb = property(lambda step: "it rose" if {condition} else None)
    Queueing.slight = Queueing.climbing
    """


def method(name, slice_s=0.0, gap_s=0.0):
    """The pilot runs, but has that outcome."""
    return f"""
    from loadgen.analysis import fairness

    fairness.choose = lambda *_: fairness.Choice({name!r}, "the test asks for it", {slice_s}, {gap_s})
    fairness.distortion = lambda *_: None
    """
