"""Idempotent: a request that is sent again has one effect and gets one answer."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from loadgen.checks.answer import Answer, Pick
from loadgen.checks.base import Check, Names
from loadgen.checks.exactly_once import ExactlyOnce
from loadgen.checks.source import Source, Where
from loadgen.checks.spelling import Identity, comparable, identity
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, failed, passed, untested

if TYPE_CHECKING:
    from loadgen.stage.state import State


def differing_answers(tries: Iterable[Operation], answer: Answer) -> list[Operation]:
    """Gives one ok operation for each answer. The status is ignored, since 201 is often followed by 200."""
    return list({comparable(answer.of(op)): op for op in tries if op.outcome == "ok"}.values())


class Idempotent(Check):
    """The source gives the key of each effect. Each acknowledged key has one, and its ok answers in a round agree.

    A refusal of a repeat, such as 409, is no second answer. Where answers differ by design, say by a timestamp, pick
    the part that must not with `answer`. It cannot see an effect that the source does not list, such as an email.
    """

    rule = "However often a key is sent, it has one effect and gets one answer."

    def __init__(
        self,
        operations: Names = None,
        *,
        answer: Pick = None,
        name: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        super().__init__(operations, name=name)
        self.source = str(Source.of(self, where))
        self._effects = ExactlyOnce(operations, **where)
        self._answer = Answer(self, answer)

    def reset(self) -> None:
        self._effects = self._effects.fresh()

    async def before(self, state: State) -> None:
        await self._effects.before(state)

    async def judge(self, state: State) -> Judgement:
        effects = await self._effects.judge(state)
        if effects.verdict == "fail":
            return replace(effects, message=f"effects by key: {effects.message}")
        tries: dict[Identity, list[Operation]] = collections.defaultdict(list)
        for operation in self.select(state.history):
            if operation.status or operation.outcome != "failed":
                tries[identity(list(map(self._effects.stored.key, operation.all_keys)))].append(operation)
        repeated = {key: sent for key, sent in tries.items() if len(sent) > 1}
        answers = {key: differing_answers(sent, self._answer) for key, sent in repeated.items()}
        if split := [key for key in answers if len(answers[key]) > 1]:
            given = answers[split[0]]
            return failed(
                f"{len(split):,} of {len(repeated):,} repeated keys got different answers, such as {split[0]!r}",
                expected=f"one answer for {split[0]!r}",
                observed=" and ".join(f"{self._answer.of(operation)!r:.80}" for operation in given[:2]),
                operations=given,
            ).blaming(lambda key: "several answers")
        if effects.verdict != "pass":
            return effects
        if not (examined := sum(map(bool, answers.values()))):
            return untested("no acknowledged key was sent twice in a round; give several users the same key=")
        message = f"{examined:,} repeated keys each had one effect and one answer"
        return passed(message, examined=examined, change=effects.change)
