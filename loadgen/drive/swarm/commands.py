"""Runs single tasks for single users, as the coordinator commands, outside any round."""

import contextlib
import copy
import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any, cast

import gevent
import msgspec
from gevent.queue import SimpleQueue

from loadgen.drive.messages import LONGEST_KEPT_REQUEST, AnswerHead, Command, Obeyed, Problem, Reply
from loadgen.drive.swarm import sleeps
from loadgen.drive.swarm.user_group import Member, UserGroup
from loadgen.drive.user import RequestOptions, User
from loadgen.drive.user_sockets import judge_open_sockets
from loadgen.scenario.model import name_of
from loadgen.wire.body import pairs

_CANCEL_S = 5
# The state of an open socket cannot be put back, nor can what it is sent be compared between runs.
_NO_SOCKETS = "explore cannot race a WebSocket's messages; race them with `loadgen run` and a Burst"


@dataclass(frozen=True)
class _SavedUser:
    """A saved copy of what a user remembers. `stem` begins each of its unique texts from here on."""

    vars: dict[str, Any]
    cookies: dict[str, str]
    headers: dict[str, str]
    random: tuple[Any, ...]
    stem: str

    @classmethod
    def of(cls, user: User, stem: str) -> "_SavedUser":
        return cls(_copied(user.vars), dict(user.cookies), dict(user.headers), user.random.getstate(), stem)

    def put_back(self, user: User) -> None:
        user.vars, user.cookies, user.headers = _copied(self.vars), dict(self.cookies), dict(self.headers)
        user.random.setstate(self.random)
        # Each user has its own count, or what one gets would depend on whether the other ran first.
        vars(user)["unique"] = map(f"{self.stem}-{{}}".format, itertools.count()).__next__


class _SentRequest:
    """A request as its task gave it, with the cookies and the headers that its user had then."""

    def __init__(self, user: User, method: str, path: str | bytes, options: dict[str, Any]) -> None:
        further = (each for each in user._further.values() if each._encoder is user._encoder)
        self._sender, self._method, self._path, self._options = next(further, user), method, path, dict(options)
        self._cookies, self._headers = dict(user.cookies), dict(user.headers)

    @property
    def header_names(self) -> list[str]:
        return [*self._headers, *(name for name, _ in pairs(self._options.get("headers") or ()))]

    @property
    def text(self) -> str:
        return str([self._path, self._headers, self._options])[:LONGEST_KEPT_REQUEST]

    def options(self) -> dict[str, Any]:
        """A body that is a generator can be read only once, so each sending gets a copy."""
        given = dict(self._options)
        for name in (name for name, value in given.items() if isinstance(value, Iterator)):
            given[name], self._options[name] = itertools.tee(given[name])
        return given

    def send_again(self, user: User) -> None:
        user.cookies, user.headers = dict(self._cookies), dict(self._headers)
        self._sender.request(self._method, self._path, **self.options())


class Commands:
    """Carries out each Command.

    A task gets a greenlet of its own, so that it can be cancelled and leave its user fit for another.
    """

    def __init__(
        self, group: UserGroup, reply: Callable[[Reply], None], guarded: Callable[[Callable[[], None]], None]
    ) -> None:
        self._group, self._reply, self._guarded = group, reply, guarded
        self._members = {member.user.index: member for member in group.members}
        self._running: dict[int, tuple[Any, SimpleQueue[None]]] = {}
        self._points: dict[tuple[int, str], _SavedUser] = {}
        self._stems: dict[int, str] = {}
        self._heads: dict[int, list[AnswerHead]] = {}
        self._problems: dict[int, list[Problem]] = {}
        self._last_sent: dict[int, _SentRequest] = {}

    def obey(self, command: Command) -> None:
        if command.action == "copy" and 0 in self._members:
            self._copy_first_user(command.user, anew=bool(command.name))
        if (member := self._members.get(command.user)) is None:
            return
        user, running = member.user, self._running.get(command.ticket)
        match command.action:
            case "prepare" | "run" | "again":
                self._start(member, command)
            case "go_on" if running:
                running[1].put(None)
            case "cancel" if running:
                running[0].kill(timeout=_CANCEL_S)  # It waits, so that the user's next command finds it free.
            case "save":
                self._points[command.user, command.name] = point = _SavedUser.of(user, self._group.unique())
                point.put_back(user)
                self._answer(command)
            case "restore":
                self._points[command.user, command.name].put_back(user)
            case "hang_up":
                member.caller.hang_up()
            case "headers":
                headers = user._encoder.standing(user.headers, user.cookies)
                self._group.recorder.flush()
                self._reply(Obeyed(self._group.process_index, command.ticket, headers=headers))

    def _copy_first_user(self, number: int, anew: bool) -> None:
        """Makes user `number` a copy of user 0.

        The copy has user 0's index, but a connection, unique texts and a number in the history of its own.
        """
        if number not in self._members:
            self._members[number] = self._group._member(0)
            self._group.members.append(self._members[number])
        if anew or number not in self._stems:
            self._stems[number] = self._group.unique()
        _SavedUser.of(self._members[0].user, self._stems[number]).put_back(self._members[number].user)

    def _start(self, member: Member, command: Command) -> None:
        group = self._group
        group.round_ends, group.hang_ups = math.inf, []
        work = functools.partial(self._prepare if command.action == "prepare" else self._run, member, command)

        def serve() -> None:
            sleeps.replace_in_this_greenlet(functools.partial(group.sleep_in_task, member))
            self._guarded(work)

        def ended(greenlet: Any) -> None:
            del self._running[command.ticket], group.users_by_greenlet[greenlet]
            self._answer(command)

        greenlet = group.runner.user_greenlets.spawn(serve)
        group.users_by_greenlet[greenlet] = member.user
        self._running[command.ticket] = greenlet, SimpleQueue()
        # Another greenlet answers, since one that is killed in the middle of a write would tear the message.
        greenlet.link(ended)

    def _prepare(self, member: Member, command: Command) -> None:
        group = self._group
        group.round, group.data, group.phase = command.round, msgspec.json.decode(command.data_json), "prepare"
        try:
            for hook in group.scenario.prepares:
                group.run(member, name_of(hook), hook)
        finally:
            group.phase = "task"
            self._keep_problems(command)

    def _run(self, member: Member, command: Command) -> None:
        user, group = member.user, self._group
        task = next(task for task in group.scenario.tasks if task.name == command.name)
        send, sent = user._send, itertools.count()

        wakes, heads = 0.0, self._heads.setdefault(command.ticket, [])

        def put_off_sleep(seconds: float) -> None:
            """Puts a sleep off until the next request, so that think time after the last one costs nothing."""
            nonlocal wakes
            sleeps.sleep_until(wakes)
            wakes = monotonic() + seconds

        def seed() -> None:
            """Other users' tasks have drawn from the same generator while this one waited."""
            if command.seeded:
                random.seed(f"{user.index} {task.name} {len(heads)}")

        def pause() -> None:
            if next(sent):
                gevent.spawn(self._reply, Obeyed(group.process_index, command.ticket, paused=True))
                self._running[command.ticket][1].get()
                sleeps.sleep_until(wakes)

        def pause_then_send(method: str, path: str | bytes, options: dict[str, Any]) -> Any:
            pause()
            before = dict(user.cookies)
            self._last_sent[command.user] = request = _SentRequest(user, method, path, options)
            response = send(method, path, cast(RequestOptions, request.options()))
            cookies = {
                name: now for name in before | user.cookies if (now := user.cookies.get(name)) != before.get(name)
            }
            headers = {name.lower(): value for name, value in response.headers.items()}
            location = response.landed or headers.get("location", "")
            heads.append(AnswerHead(location, cookies, headers, response.redirected_at, request.text))
            if response.operation.truncated:
                heads[-1].keep_long_body(response.content, response.codec)
            seed()
            return response

        def run_task(user: User) -> object:
            try:
                seed()
                return (self._last_sent[command.user].send_again if command.action == "again" else task.function)(user)
            finally:
                for response in user._held:
                    response.operation.user = command.user

        if command.pausing:
            vars(user)["_send"] = pause_then_send
            user._sockets.before_send = pause
            sleeps.replace_in_this_greenlet(put_off_sleep)
        user._sockets.ban = _NO_SOCKETS if command.seeded else ""
        try:
            group.run(member, task.name, run_task)
            if not command.seeded:
                judge_open_sockets([user])
        finally:
            user._sockets.before_send, user._sockets.ban = None, ""
            vars(user).pop("_send", None)
            self._keep_problems(command)

    def _keep_problems(self, command: Command) -> None:
        """Takes this command's problems before another greenlet runs: the recorder does not know whose they are."""
        self._problems[command.ticket] = self._group.recorder.take_problems()

    def _answer(self, command: Command) -> None:
        self._group.recorder.flush()
        problems, heads = self._problems.pop(command.ticket, []), self._heads.pop(command.ticket, [])
        names = self._last_sent[command.user].header_names if command.action == "again" else []
        self._reply(
            Obeyed(self._group.process_index, command.ticket, problems, headers=dict.fromkeys(names, ""), heads=heads)
        )


def _copied(values: dict[str, Any]) -> dict[str, Any]:
    """Copies each value deeply. What cannot be copied, such as a socket, is shared."""
    copies = dict(values)
    for name, value in values.items():
        with contextlib.suppress(TypeError, copy.Error):
            copies[name] = copy.deepcopy(value)
    return copies
