"""Notes each exception on which a runtime, a server or a queue gives up, in a file that the coordinator judges.

A log cannot say whether the answer had gone out or a job will be tried again, and some exceptions are never logged.
Nearly all of this runs only once something has been raised, so it is also there when speed is measured.

Each line is one write of JSON, as `Raised` in probe/raised.py reads it.
"""

from __future__ import annotations

import os
import sys
from time import monotonic

from . import MAILBOX, PROCESS, stacks
from .imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

_PATH = os.path.join(MAILBOX, "raised")
_MOST_FRAMES, _MOST_CAUSES = 40, 4
# These libraries have a hook of their own, which knows more than what they log.
_HOOKED = ("asyncio", "celery", "dramatiq", "huey", "rq")


def install() -> None:
    from . import jobs

    # A module that is imported at the start would hide the service's own of that name, so json must wait.
    _append(f'{{"kind": "watched", "process": "{PROCESS}"}}')
    _wrap(sys, "excepthook", lambda kind, error, trace: note("process", error))
    after_import(
        {
            "logging": _logging,
            "threading": _threads,
            "asyncio.base_events": lambda module: _wrap(module.BaseEventLoop, "call_exception_handler", _in_loop),
            "uvloop": lambda module: _wrap(module.Loop, "call_exception_handler", _in_loop),
            "concurrent.futures._base": _futures,
            "gevent.hub": lambda module: _wrap(module.Hub, "print_exception", _in_greenlet),
            "multiprocessing.process": lambda module: _wrap(module.BaseProcess, "_bootstrap", _watch_run),
            "multiprocessing.popen_fork": _crashes,
            "gunicorn.arbiter": _crashes,
            "socketserver": lambda module: _wrap(module.BaseServer, "handle_error", _in_handler),
            **jobs.PATCHES,
        }
    )


def note(kind: str, error: object, **more: object) -> None:
    """A cancellation or an exit is no Exception, and is left out."""
    if not isinstance(error, Exception):
        return
    try:
        message = str(error)[:4000]
    except Exception:
        message = ""
    chain: list[BaseException] = [error]
    while len(chain) <= _MOST_CAUSES and (cause := _cause(chain[-1])) is not None:
        chain.append(cause)
    types = [cls.__name__ for cls in type(error).__mro__]
    write({"kind": kind, "types": types, "message": message, "stacks": list(map(_stack, chain)), **more})


def write(record: dict[str, object]) -> None:
    import json

    _append(json.dumps({"process": PROCESS, "time": monotonic(), **record}))


def _append(line: str) -> None:
    try:
        descriptor = os.open(_PATH, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, f"{line}\n".encode())
        finally:
            os.close(descriptor)
    except OSError:
        pass  # The service must go on regardless.


def note_kept(task: Any) -> None:
    """Notes a task that failed and was never awaited. asyncio is silent about it while a variable keeps it."""
    if task._log_traceback:
        note("kept task", task._exception, job=f"{os.getpid()} {id(task)}", is_late=True)


def _wrap(owner: Any, name: str, before: Any) -> Any:
    """Has `before` look at each call's arguments. Whatever goes wrong in it stays out of the service."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:  # noqa: SIM105
            before(*args, **kwargs)
        except Exception:
            pass
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)
    return wrapper


def _cause(error: BaseException) -> BaseException | None:
    members: Any = getattr(error, "exceptions", None)
    return members[0] if isinstance(members, tuple) and members else error.__cause__ or error.__context__


def _frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Lists the frames through which it passed, from the one that raised it to the one that caught it."""
    found, trace = [], error.__traceback__
    while trace is not None:
        if not trace.tb_frame.f_code.co_filename.startswith(stacks.FOLDER):
            found.append((trace.tb_frame, trace.tb_lineno or 0))
        trace = trace.tb_next
    return found[::-1]


def _stack(error: BaseException) -> list[tuple[str, int, str]]:
    lines = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in _frames(error)]
    del lines[2 * _MOST_FRAMES : -_MOST_FRAMES]
    return lines


def _threads(module: Any) -> None:
    """The service may set a `threading.excepthook` of its own, so the function that calls the hook is wrapped."""
    make = module._make_invoke_excepthook

    def make_noting() -> Any:
        invoke, made = make(), monotonic()

        def noting(thread: Any) -> None:
            note("thread", sys.exc_info()[1], thread_made=made)
            invoke(thread)

        return noting

    module._make_invoke_excepthook = make_noting


def _in_loop(loop: Any, context: dict[str, Any]) -> None:
    is_task = hasattr(context.get("future"), "get_coro")
    note("task" if is_task else "callback", context.get("exception"))


def _in_greenlet(hub: Any, greenlet: Any, kind: type, error: BaseException, trace: Any) -> None:
    """gevent also prints an exception that goes on to a greenlet that waits for the result."""
    if not greenlet.has_links():
        note("greenlet", error)


def _in_handler(server: Any, *_: Any) -> None:
    note("handler", sys.exc_info()[1])


def _watch_run(process: Any, *_: Any, **__: Any) -> None:
    run = process.run

    def noting() -> None:
        try:
            run()
        except Exception as error:
            note("process", error)
            raise

    process.run = noting


class _WaitingOs:
    """Stands in for `os` in a module that waits for child processes, and notes those that a fatal signal ended."""

    def __init__(self, fatal: tuple[str, ...]) -> None:
        self._fatal = {getattr(__import__("_signal"), name): name for name in fatal}

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def waitpid(self, pid: int, options: int) -> tuple[int, int]:
        child, status = os.waitpid(pid, options)
        if child and os.WIFSIGNALED(status) and (name := self._fatal.get(os.WTERMSIG(status))):
            write({"kind": "crash", "types": [name], "stacks": [[]]})
        return child, status


def _crashes(module: Any) -> None:
    """A server replaces a process that crashed, and nothing is raised. Only gunicorn never kills a healthy one."""
    killed = ("SIGKILL",) if module.__name__ == "gunicorn.arbiter" else ()
    module.os = _WaitingOs(("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", *killed))


class _Unread:
    """This goes with a future that failed, and notes the exception if the future is dropped with its result unread."""

    def __init__(self, error: BaseException) -> None:
        self.error: BaseException | None = error

    def __del__(self) -> None:
        if not sys.is_finalizing():
            note("future", self.error)


def _futures(module: Any) -> None:
    def reading(original: Any) -> Any:
        def read(future: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return original(future, *args, **kwargs)
            finally:
                if unread := vars(future).get("_loadgen_unread"):
                    unread.error = None

        return read

    cls = module.Future
    _wrap(cls, "set_exception", lambda future, exception: setattr(future, "_loadgen_unread", _Unread(exception)))
    cls.exception, cls._Future__get_result = reading(cls.exception), reading(cls._Future__get_result)


def _logging(module: Any) -> None:
    """Servers and schedulers log what they catch. These wrappers see that at any log level."""

    def error(logger: Any, *_: Any, exc_info: Any = None, **__: Any) -> None:
        if exc_info:
            _logged(exc_info, module.__file__)

    def log(logger: Any, level: int, *_: Any, exc_info: Any = None, **__: Any) -> None:
        if exc_info and level >= module.ERROR:
            _logged(exc_info, module.__file__)

    for name, before in (("error", error), ("log", log)):
        wrapper = _wrap(module.Logger, name, before)
        # logging skips the frames of its own file when it looks for the line that a record names.
        wrapper.__code__ = wrapper.__code__.replace(co_filename=module.Logger.info.__code__.co_filename)


def _logged(exc_info: Any, logging_file: str) -> None:
    if not isinstance(exc_info, BaseException):
        exc_info = (exc_info if isinstance(exc_info, tuple) else sys.exc_info())[1]
    ours = (stacks.FOLDER, logging_file)
    callers = [each for each in stacks.outward(sys._getframe()) if not each.f_code.co_filename.startswith(ours)]
    passed = [frame for frame, _ in _frames(exc_info)]
    if passed and callers[0].f_globals["__name__"].partition(".")[0] not in _HOOKED:
        note(_kind(passed, [passed[-1], *callers]), exc_info, logged_at=stacks.plain(callers[:1]))


def _kind(passed: list[FrameType], around: list[FrameType]) -> str:
    """Tells from the servers' own variables whether a request was being served, and whether it had its answer."""
    scope = next((each for each in _values(passed + around, "scope") if isinstance(each, dict) and "type" in each), {})
    if scope.get("type") == "websocket":
        return "websocket"
    if not (scope.get("type") == "http" or [*_values(around, "environ"), *_values(around, "request")]):
        return "logged"
    # Starlette raises again after it has sent a 500 of its own, which its variable leaves out.
    signs = list(_values(passed, "response_started"))[:1]
    signs += [each.response_complete for each in _values(around[:1], "self") if hasattr(each, "response_complete")]
    signs += [each.headers_sent for each in _values(around[:1], "resp") if hasattr(each, "headers_sent")]
    return "after answer" if signs and all(signs) else "request"


def _values(frames: list[FrameType], name: str) -> Iterator[Any]:
    for frame in frames:
        if name in frame.f_code.co_varnames + frame.f_code.co_cellvars and name in frame.f_locals:
            yield frame.f_locals[name]
