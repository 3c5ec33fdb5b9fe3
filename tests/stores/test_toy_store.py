"""A kind of store that lives wholly in this file. It is traced, explored and profiled with no change elsewhere.

Its server keeps numbers under names, and takes three commands, each on a line: GET name, SET name n, and ADD name n.
"""

import asyncio
import collections
import contextlib
import os
import textwrap
from pathlib import Path

import pytest

import loadgen
from loadgen.commands.profile.command import profile_variants
from loadgen.commands.trace.command import trace_variant
from loadgen.runner.options import Options
from loadgen.scenario.loader import find
from loadgen.stores.access import Access, Catalogue, Resource
from loadgen.stores.base import Address, ProfileWords, RunningStore, Store
from loadgen.stores.fetched import Fetched
from loadgen.stores.kinds import KINDS
from loadgen.stores.meaning import Meaning
from loadgen.stores.snapshots import Change, Snapshots
from loadgen.stores.wire import Reader, WireStep


class ToyReader(Reader):
    def __init__(self, end):
        super().__init__(end)
        self.partial, self.unanswered = b"", collections.deque()

    def from_service(self, data):
        sent, start = [], -len(self.partial)
        *lines, self.partial = (self.partial + data).split(b"\n")
        for line in lines:
            verb, *words = line.decode().split()
            self.unanswered.append(step := WireStep(text=verb, parameters=words))
            sent.append((max(start, 0), step))
            start += len(line) + 1
        return sent

    def from_store(self, data):
        for _ in range(data.count(b"\n")):
            self.end(self.unanswered.popleft())


class ToyCommand(Meaning):
    @property
    def shape(self):
        return f"{self.wire.text} {self.wire.parameters[0]}"

    def shown(self, names=None, files=()):
        return self.shape


class ToyCatalogue(Catalogue):
    def access(self, step):
        number = frozenset({Resource("toy", step.parameters[0])})
        return Access(reads=number, writes=frozenset() if step.text == "GET" else number)


class ToySnapshots(Snapshots):
    catalogue = ToyCatalogue()

    def __init__(self, numbers):
        self.numbers = numbers

    async def mark(self):
        return self.numbers.copy()

    async def changes(self, since):
        changed = (name for name in self.numbers | since if self.numbers[name] != since[name])
        return [Change("toy", name, (), {"n": since[name]}, {"n": self.numbers[name]}) for name in changed]

    async def restore(self, mark):
        self.numbers.clear()
        self.numbers.update(mark)

    def without(self, mark, first, last):
        return mark + first - last


class ToyServer(RunningStore):
    title = "Toy"
    private = True

    def __init__(self):
        self.numbers = collections.Counter()

    def placeholders(self, address):
        return {"toy": str(address.port)}

    async def fetch(self, query, *, writable):
        return Fetched(self.numbers[query])

    def snapshots(self):
        return contextlib.nullcontext(ToySnapshots(self.numbers))

    async def serve(self, reader, writer):
        async for line in reader:
            verb, name, *amount = line.decode().split()
            if amount:
                self.numbers[name] = int(amount[0]) + (self.numbers[name] if verb == "ADD" else 0)
            writer.write(b"%d\n" % self.numbers[name])
        writer.close()


class ToyStore(Store):
    name = "toy"
    title = "Toy"
    in_a_sentence = "the toy"
    step_noun = "toy command"
    reader = ToyReader
    meaning = ToyCommand
    source_keyword = "toy"
    race_remedies = ("Use ADD.",)
    profile_words = ProfileWords(step=step_noun, for_repeats="Ask once.")

    @classmethod
    def of(cls, scenario):
        return cls() if cls.named_in(*scenario.service.env.values()) else None

    @contextlib.asynccontextmanager
    async def open(self, site):
        toy = ToyServer()
        async with await asyncio.start_server(toy.serve, "127.0.0.1", 0) as server:
            toy.address = Address(*server.sockets[0].getsockname())
            yield toy


SERVICE = """
    import os, socket
    from flask import Flask

    app = Flask(__name__)

    @app.post("/like")
    def like():
        with socket.create_connection(("127.0.0.1", int(os.environ["TOY"]))) as toy:
            if os.environ["VARIANT"] == "naive":
                toy.sendall(b"GET likes\\n")
                toy.sendall(b"SET likes %d\\n" % (int(toy.recv(99)) + 1))
            else:
                toy.sendall(b"ADD likes 1\\n")
            return toy.recv(99)

    @app.post("/recount")
    def recount():
        with socket.create_connection(("127.0.0.1", int(os.environ["TOY"]))) as toy:
            for _ in range(100):
                toy.sendall(b"GET views\\n")
                toy.recv(99)
        return ""
"""
SCENARIO = """
    from loadgen import Scenario, Service

    scenario = Scenario(
        "likes",
        service=Service("{python} -m flask --app likes run --port {port}", env={"TOY": "{toy}"}),
        variants={"naive": {"VARIANT": "naive"}, "atomic": {"VARIANT": "atomic"}},
    )

    @scenario.task
    def like(user):
        user.post("/like")
"""


def line_of(text):
    return next(n for n, line in enumerate(textwrap.dedent(SERVICE).split("\n"), 1) if text in line)


@pytest.fixture
def scenario(write, monkeypatch):
    monkeypatch.setitem(KINDS, "toy", ToyStore)
    # The tap's process imports the reader from this file.
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    write("likes.py", SERVICE)
    return write("scenario.py", SCENARIO)


def test_a_check_reads_it(scenario, write, tmp_path):
    checked = (
        SCENARIO
        + """
    from loadgen import checks
    from loadgen.stores.kinds import KINDS
    from tests.stores.test_toy_store import ToyStore

    KINDS["toy"] = ToyStore  # The load processes run this file too.
    scenario.check(checks.Counter(toy="likes", name="by one"))
    scenario.check(checks.Counter(toy="likes", by=2, name="by two"))
    """
    )
    path = write("checked.py", checked)
    result = loadgen.run(path, variant="atomic", users=5, rounds=1, serial=False, out=tmp_path / "run")
    found = {check.name: (check.verdict, check.source, check.observed) for check in result.variants[0].checks}
    assert found["by one"] == ("pass", "Toy likes", None)
    assert found["by two"] == ("fail", "Toy likes", "a change of 5")


def test_it_is_traced(scenario, tmp_path):
    result = trace_variant(find(scenario), "naive", (), Options(out=tmp_path / "run"))
    (request,) = result.trace
    steps = [(step.store, step.text, step.line) for step in request.steps]
    assert result.verdict == "pass"
    assert steps == [("toy", "GET likes", line_of("GET")), ("toy", "SET likes", line_of("SET"))]
    assert "2 toy commands" in (tmp_path / "run" / "report.html").read_text()


def test_it_is_explored(scenario, tmp_path):
    result = loadgen.explore(scenario, out=tmp_path / "run")
    (race,) = result.races
    assert {each.name: each.verdict for each in result.variants} == {"naive": "fail", "atomic": "pass"}
    assert (race.kind, race.remedies) == ("lost update", ["Use ADD."])
    assert [f"{step.actor} {step.text}" for step in race.steps] == [
        *("A GET likes", "B GET likes", "B SET likes", "A SET likes")
    ]
    assert (race.differences[0].raced, race.differences[0].a_then_b) == ("n=1", "n=2")


def test_it_is_profiled(scenario, tmp_path):
    text = scenario.read_text().replace("/like", "/recount").replace("Scenario, Service", "Burst, Scenario, Service")
    scenario.write_text(text.replace("variants=", "load=Burst(users=2, rounds=2), variants="))
    result = profile_variants(find(scenario), ["naive"], Options(out=tmp_path / "run"))
    (finding,) = (each for each in result.findings if each.kind == "n-plus-one")
    assert (result.verdict, finding.line) == ("pass", line_of("GET views"))
    assert "the same toy command 100 times: `GET views`" in finding.message and finding.message.endswith("Ask once.")
    assert "% in the toy" in " ".join(result.variants[0].notes)
