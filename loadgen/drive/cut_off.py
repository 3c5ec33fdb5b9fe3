"""Tells a task that was ended in its closing think time from one that was ended halfway."""

import dis
import itertools

from loadgen.drive.stream import LoadEnded


class SleepOutlastsLoad(LoadEnded):
    """Ends a task whose sleep would last well past the end of the load."""


def had_more_to_do(ended: SleepOutlastsLoad) -> bool:
    """Says whether the user's code would have called anything between that sleep and its return.

    The call that ends a `with` block stands at the block's start in the source, and so does not count.
    """
    traceback = ended.__traceback__
    while traceback:
        frame, at, traceback = traceback.tb_frame, traceback.tb_lasti, traceback.tb_next
        if frame.f_globals.get("__name__", "").startswith("loadgen."):
            continue
        steps = list(dis.get_instructions(frame.f_code))
        sleep = [step for step in steps if step.offset <= at][-1].positions
        later = (step for step in steps if step.offset > at)
        for step in itertools.takewhile(lambda step: not step.opname.startswith("RETURN"), later):
            if step.opname.startswith("CALL") and _start(step.positions) > _start(sleep):
                return True
    return False


def _start(positions: dis.Positions | None) -> tuple[int, int]:
    return (positions.lineno or 0, positions.col_offset or 0) if positions else (0, 0)
