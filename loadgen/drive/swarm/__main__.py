"""The three roles of a load process: alone, Locust's master, or one of its workers."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gevent
import msgspec
from gevent.lock import Semaphore
from locust.env import Environment

from loadgen.drive import messages
from loadgen.drive.messages import Failed, Launch, Listening
from loadgen.drive.swarm.node import Node

TOPIC = "loadgen"


class Channel:
    """The socket pair to the coordinator."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._turn = Semaphore()

    def send(self, payload: bytes) -> None:
        with self._turn:
            try:
                self._socket.sendall(messages.frame(payload))
            except OSError:
                os._exit(0)  # The coordinator is gone, and nobody is left to tell.

    def __iter__(self) -> Iterator[bytes]:
        incoming = self._socket.makefile("rb")
        try:
            while length := int.from_bytes(incoming.read(messages.LENGTH_BYTES)):
                yield incoming.read(length)
        except ConnectionError:
            return


def run_local(launch: Launch) -> None:
    channel = Channel(launch.channel)
    node = Node(launch, Environment().create_local_runner(), 0, channel.send)
    node.start()
    for payload in channel:
        node.receive(payload)


def run_master(launch: Launch) -> None:
    """Relays messages between the coordinator and the workers.

    Locust's dispatcher never learns of our users, so it cannot respawn those of a lost worker.
    """
    channel = Channel(launch.channel)
    try:
        master = Environment().create_master_runner(launch.host, launch.port)
    except (Exception, SystemExit):
        problem = f"cannot listen on {launch.host}:{launch.port}. Give --bind a free port on an address of this host."
        channel.send(messages.encode(Failed(0, problem)))
        return

    def relay() -> None:
        for payload in channel:
            master.send_message(TOPIC, payload)  # type: ignore[arg-type]

    master.register_message(TOPIC, lambda msg, **_: channel.send(msg.data))
    channel.send(messages.encode(Listening(0, master.server.port)))
    relaying = gevent.spawn(relay)
    gevent.signal_handler(signal.SIGTERM, relaying.kill)
    relaying.join()
    master.send_message("quit")
    gevent.sleep(0.05)


def run_worker(launch: Launch) -> None:
    try:
        runner = Environment().create_worker_runner(launch.host, launch.port)
    except ConnectionError:
        sys.exit(f"No master answered at {launch.host}:{launch.port}. Start the run with --expect-workers and --bind.")

    def send(payload: Any) -> None:
        runner.send_message(TOPIC, payload)

    node = Node(launch, runner, runner.worker_index, send)
    runner.register_message(TOPIC, lambda msg, **_: node.receive(msg.data))
    node.start()
    runner.greenlet.join()


def main() -> None:
    launch = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Launch)
    sys.path[:] = launch.import_path
    # Locust's warnings are about its own statistics and ramp-up; the generator's health is in our result.
    logging.getLogger("locust").setLevel(logging.CRITICAL)
    logging.getLogger().addFilter(lambda record: record.levelno > logging.WARNING or record.module != "runners")
    {"local": run_local, "master": run_master, "worker": run_worker}[launch.role](launch)
    os._exit(0)


if __name__ == "__main__":
    main()
