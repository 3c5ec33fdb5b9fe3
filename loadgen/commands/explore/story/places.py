"""Finds the line that tells a step from the others, where they all pass through one helper."""

import collections
from collections.abc import Iterable

from loadgen.commands.explore.outcome import Step
from loadgen.probe.code import Code, Frame, Stack, above_loop, caller


class Places:
    """`steps` are all that the two tasks were seen to send."""

    def __init__(self, steps: Iterable[Step], code: Code) -> None:
        self._code = code
        self._by_stack: dict[Stack, list[Step]] = collections.defaultdict(list)
        for step in steps:
            self._by_stack[self.stack(step)].append(step)

    def stack(self, step: Step) -> Stack:
        """Gives the user's own frames, innermost first."""
        sender = step.seen.sender
        if not (sender and sender.user):
            return ()
        return tuple(filter(self._code.is_users, above_loop(sender.stack[sender.stack.index(sender.user) :])))

    def frame(self, step: Step) -> Frame | None:
        """Gives the innermost frame that no other statement passes through, or an outer one that spells it out."""
        if not step.seen.sender:
            return None
        if step.in_memory:  # The line that reads or writes it is the one to change, unless Python ships it.
            return caller(step.seen.sender.stack) or step.seen.sender.frame
        stack = self.stack(step)
        # A stack that only lacks some outer frames is the same call, handed to a thread or a task.
        apart = (each for each in self._by_stack.items() if each[0][: len(stack)] != stack[: len(each[0])])
        others = (other for other, steps in apart if _are_others(steps, step))
        shared = {frame for other in others for frame in other}
        own = [frame for frame in stack if frame not in shared]
        words = step.meaning.shown().lower().split()
        spelling = (frame for frame in own if len(words) > 2 and " ".join(words[:3]) in frame.source.lower())
        return next(spelling, own[0] if own else step.seen.sender.frame)

    def name(self, step: Step) -> str:
        """Names a step by its line, or else as in "the UPDATE of stock"."""
        if frame := self.frame(step):
            return frame.place
        verb = step.point.label.removeprefix("worker ").split()[1].upper()
        names = sorted(each.name for each in step.access.writes or step.access.reads if each.name)
        return f"the {verb} of {', '.join(names)}" if names and not step.ends else f"the {verb}"


def _are_others(steps: list[Step], step: Step) -> bool:
    """Whether a stack's steps are other statements, or this one as another line of the same request sends it."""
    if alike := [each for each in steps if each.meaning.shape == step.meaning.shape]:
        return any((each.actor, each.request) == (step.actor, step.request) for each in alike)
    return any(each.access.touched and not each.ends for each in steps)
