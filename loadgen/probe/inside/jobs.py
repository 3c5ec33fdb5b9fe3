"""Notes the jobs that fail in the queues that retry them, the retries that succeed, and whether any job is taken."""

from __future__ import annotations

from .unhandled import note, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _failed(job: object, error: object, will_retry: object) -> None:
    note("retry" if will_retry else "job", error, job=str(job))


def _succeeded(job: object) -> None:
    write({"kind": "succeeded", "job": str(job)})


def _note_first(signal: Any, kind: str) -> None:
    def noting(**_: Any) -> None:
        signal.disconnect(noting)
        write({"kind": kind})

    signal.connect(noting, weak=False)


def _celery(signals: Any) -> None:
    def failed(sender: Any, task_id: str, exception: BaseException, **_: Any) -> None:
        if isinstance(exception, tuple(sender.throws)):
            _succeeded(task_id)
        else:
            _failed(task_id, exception, False)

    def retried(request: Any, reason: Any, **_: Any) -> None:
        _failed(request.id, getattr(reason, "exc", None), True)

    def succeeded(sender: Any, **_: Any) -> None:
        if sender.request.retries:
            _succeeded(sender.request.id)

    def unknown(id: str, exc: BaseException, **_: Any) -> None:
        _failed(id, exc, False)

    signals.task_failure.connect(failed, weak=False)
    signals.task_retry.connect(retried, weak=False)
    signals.task_success.connect(succeeded, weak=False)
    signals.task_unknown.connect(unknown, weak=False)
    _note_first(signals.task_received, "job taken")
    _note_first(signals.task_unknown, "job taken")
    _note_first(signals.after_task_publish, "job sent")
    _note_first(signals.worker_init, "job worker")


def _rq(module: Any) -> None:
    original = module.Job.perform

    def perform(job: Any) -> Any:
        try:
            result = original(job)
        except Exception as error:
            _failed(job.id, error, job.retries_left)
            raise
        if job.retries_left is not None:
            _succeeded(job.id)
        return result

    module.Job.perform = perform


def _dramatiq(module: Any) -> None:
    original = module.Broker.emit_after

    def emit_after(broker: Any, signal: str, *args: Any, **kwargs: Any) -> None:
        original(broker, signal, *args, **kwargs)  # Its middleware decides here whether to retry.
        if signal != "process_message":
            return
        message, error = args[0], kwargs.get("exception")
        actor = broker.actors.get(message.actor_name)
        expected = message.options.get("throws") or (actor and actor.options.get("throws")) or ()
        if error is None or isinstance(error, expected):
            if message.options.get("retries"):
                _succeeded(message.message_id)
        elif message.failed or type(error).__name__ not in ("Retry", "RateLimitExceeded"):
            _failed(message.message_id, error, not message.failed)

    module.Broker.emit_after = emit_after


def _huey(module: Any) -> None:
    original = module.Huey._emit

    def emit(huey: Any, signal: str, task: Any, *args: Any, **kwargs: Any) -> Any:
        if signal == "error" and args:
            _failed(task.id, args[0], task.retries)
        elif signal == "complete":
            _succeeded(task.id)
        return original(huey, signal, task, *args, **kwargs)

    module.Huey._emit = emit


PATCHES = {"celery.signals": _celery, "rq.job": _rq, "dramatiq.broker": _dramatiq, "huey.api": _huey}
