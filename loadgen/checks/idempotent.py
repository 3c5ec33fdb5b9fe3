"""Idempotent: a request that is sent again has one effect and gets one answer."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from loadgen.checks.answer import Answer, Pick, comparable
from loadgen.checks.base import Check, Names
from loadgen.checks.exactly_once import ExactlyOnce
from loadgen.checks.observation import Identity, Observation, Read, identity
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, failed, inconclusive, passed

if TYPE_CHECKING:
    from loadgen.stage.state import State


def differing_answers(tries: Iterable[Operation], answer: Answer) -> list[Operation]:
    """One ok operation for each answer that was given. The status may differ, as 201 and then 200 often do."""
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
        sql: str | None = None,
        path: str | None = None,
        redis: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        answer: Pick = None,
        name: str | None = None,
    ) -> None:
        super().__init__(operations, name=name)
        self.source = str(Observation(owner=self, sql=sql, path=path, redis=redis, read=read, field=field))
        self._effects = ExactlyOnce(operations, sql=sql, path=path, redis=redis, read=read, field=field)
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
                tries[identity(operation.all_keys)].append(operation)
        repeated = {key: sent for key, sent in tries.items() if len(sent) > 1}
        answers = {key: differing_answers(sent, self._answer) for key, sent in repeated.items()}
        if split := [key for key in answers if len(answers[key]) > 1]:
            given = answers[split[0]]
            return failed(
                f"{len(split):,} of {len(repeated):,} repeated keys got different answers, such as {split[0]!r}",
                expected=f"one answer for {split[0]!r}",
                observed=" and ".join(f"{self._answer.of(operation)!r:.80}" for operation in given[:2]),
                operations=given,
            )
        if effects.verdict != "pass":
            return effects
        if not any(answers.values()):
            return inconclusive("no acknowledged key was sent twice in the round; give several users the same key=")
        return passed(f"{len(repeated):,} repeated keys each had one effect and one answer")
