"""Races in a Python service's memory, found with no check."""

import array
import collections
import contextlib
import contextvars
import functools
import gc
import queue
import threading
from pathlib import Path

import flask
import pydantic
import pytest
from aiohttp import web

import loadgen
from loadgen.probe.inside.memory.heap import Heap
from loadgen.probe.inside.memory.marks import Marks
from loadgen.probe.inside.memory.values import Values
from loadgen.probe.inside.objects import live_objects

SERVICE = Path(__file__).with_name("in_memory.py")
SAFE = [f"safe_{name}" for name in ("visit", "count", "memo", "pool", "buffers", "retry", "id", "queue")]
SCENARIO = f"""
from loadgen import Scenario, Service

command = "{{python}} -m uvicorn in_memory:app --port {{port}}"
scenario = Scenario("memory", service=Service(command, cwd={str(SERVICE.parent)!r}))
for name in ("visit", "count", "leak", *{SAFE}):
    scenario.task(name=name)(lambda user, name=name: user.post(f"/{{name}}?user={{user.index}}"))
"""
KINDS = {"visit": "lost update", "count": "lost update", "leak": "shared state"}


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    (folder / "scenario.py").write_text(SCENARIO)
    return loadgen.explore(folder / "scenario.py", out=folder / "run")


def test_each_race_is_found_and_no_twin_or_metric_is(explored):
    assert {race.tasks: race.kind for race in explored.races} == {(name, name): kind for name, kind in KINDS.items()}
    assert not explored.warnings and not explored.explored.unjudged


@pytest.mark.parametrize("task", KINDS)
def test_a_story_names_the_lines_and_a_remedy(explored, task):
    (race,) = (each for each in explored.races if each.tasks[0] == task)
    marked = {number for number, line in enumerate(SERVICE.read_text().splitlines(), 1) if line.endswith(f"# {task}")}
    assert {step.line for step in race.steps if step.file} == marked
    assert {"visit": "no await", "count": "threading.Lock", "leak": "ContextVar"}[task] in " ".join(race.remedies)


class Touchy:
    """Like a lazy proxy, it does something whenever it is looked at."""

    def __getattribute__(self, name):
        raise AssertionError(name)

    def __eq__(self, other):
        raise AssertionError("==")

    __hash__ = __repr__ = __len__ = __iter__ = None


def test_memory_is_put_back_in_place_and_none_of_its_code_is_run():
    state = {"proxy": (proxy := Touchy()), "orders": (orders := [1]), "count": 1}
    heap = Heap(Values(__file__.__eq__))
    heap.walk([(state, "state")])
    marks = Marks(heap)
    marks.mark(0)
    state["count"] = 2
    del state["orders"]
    assert {each["place"] for each in marks.changes([0])} == {"state['count']", "state['orders']"}
    marks.restore([0])
    assert list(state) == ["proxy", "orders", "count"] and state["proxy"] is proxy and state["orders"] is orders
    assert not marks.changes([0])


def test_the_default_of_a_context_variable_is_shared_and_what_a_request_sets_is_not():
    variable = contextvars.ContextVar("request", default=(default := {}))
    variable.set(own := {})
    heap = Heap(Values(__file__.__eq__))
    heap.walk([(variable, "request")])
    assert (id(default) in heap.nodes, id(own) in heap.nodes) == (True, False)


class Slotted:
    __slots__ = ("count",)


class Plain:
    pass


CHANGES = {
    "a member moves to the next list": lambda state: state["to"].insert(0, state["from"].pop()),
    "an entry moves to the next dict": lambda state: state["taken"].update([state["free"].popitem()]),
    "a key is renamed": lambda state: state["free"].update(other=state["free"].pop("mug")),
    "a slot is set": lambda state: setattr(state["slotted"], "count", 1),
    "an attribute is set": lambda state: setattr(state["plain"], "count", 1),
    "all attributes are replaced": lambda state: setattr(state["plain"], "__dict__", {"count": 1}),
    "a byte is set": lambda state: state["bytes"].__setitem__(0, 200),
    "an array grows": lambda state: state["array"].append(1),
    "a deque is turned": lambda state: state["deque"].rotate(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_no_hook_saw_is_found_and_put_back(change):
    state = {"from": [1], "to": [], "free": {"mug": 1}, "taken": {}, "slotted": Slotted(), "plain": Plain()}
    state |= {"bytes": bytearray(2), "array": array.array("d"), "deque": collections.deque("ab")}
    state["slotted"].count = state["plain"].count = 0
    heap = Heap(Values(__file__.__eq__))
    heap.names.update(state)
    heap.walk([(state, "state")])
    marks = Marks(heap)
    marks.mark(0)
    for name in ("slotted", "plain"):
        heap.heat(heap.nodes[id(state[name])], "count", by_user=True)
    assert not marks.changes([0])
    CHANGES[change](state)
    found = marks.changes([0])
    assert found and all(each.get("before") != each.get("after") for each in found)
    marks.restore([0])
    assert not marks.changes([0]) and state["bytes"] == bytes(2) and state["plain"].count == 0


def test_a_frameworks_app_is_its_own_business_however_small_but_a_cache_in_it_is_not():
    app = flask.Flask("shop")
    app.extensions["prices"] = prices = collections.UserDict()
    heap = Heap(Values(__file__.__eq__))
    heap.names.add("extensions")
    heap.walk([(app, "app")])
    assert heap.nodes[id(app)].keeper.is_foreign and id(app.error_handler_spec) not in heap.nodes
    assert not heap.nodes[id(prices)].keeper.is_foreign


def test_listing_the_objects_does_not_break_a_tuple_that_is_being_filled():
    kept = []
    assert tuple(kept.append(live_objects()) for _ in range(1)) == (None,)
    assert any(each is kept for each in kept[0])
    with pytest.raises(SystemError):
        tuple(kept.append(gc.get_objects()) for _ in range(1))


@pytest.mark.parametrize("is_kept", [False, True])
def test_what_is_in_a_replaced_object_counts_only_if_something_still_holds_it(is_kept):
    state = {"batch": (batch := {})}
    heap = Heap(Values(__file__.__eq__))
    heap.names.add("batch")
    heap.walk([(state, "state")])
    marks = Marks(heap)
    marks.mark(0)
    batch["job"] = 1
    state.update(batch={}, sent=batch if is_kept else None)
    assert ("state['batch']['job']" in {each["place"] for each in marks.changes([0])}) == is_kept


def test_the_items_of_a_librarys_app_are_reached():
    app, stock = web.Application(), {"mug": 1}
    app[web.AppKey("stock")] = stock
    app.on_startup.append(threading.Thread())  # With a thread in it, the app is not plain data.
    heap = Heap(Values(__file__.__eq__))
    heap.walk([(app, "app")])
    assert id(stock) in heap.nodes


class Hidden(pydantic.BaseModel):
    """Each method lets only one caller in, unless another comes between its two halves."""

    names: dict = {}
    _is_taken: bool = False
    _seats: bytearray = pydantic.PrivateAttr(default_factory=lambda: bytearray(1))

    def by_a_private_attribute(self):
        is_first, self._is_taken = not self._is_taken, True
        return is_first

    def by_a_bytearray(self):
        is_first, self._seats[0] = self._seats.find(0) == 0, 1
        return is_first

    def by_its_only_field(self):
        is_first, self.names["ann"] = "ann" not in self.names, True
        return is_first

    def by_bound_methods(self):
        is_known, remember = self.names.__contains__, self.names.setdefault
        return not is_known("ann") and remember("ann", True)

    def by_a_local_name(self):
        names = self.names
        is_first = not names
        names |= {"ann": True}
        return is_first


@pytest.mark.parametrize("work", [name for name in vars(Hidden) if name.startswith("by_")])
def test_state_has_steps_however_it_is_reached(work):
    with pytest.raises(AssertionError, match=r"after caller \d had read it"):
        loadgen.race(getattr(Hidden, work), workers=2, setup=Hidden, check=lambda _, results: sum(results) == 1)


def test_a_fill_of_an_lru_cache_can_come_after_its_clearing():
    prices = {}

    @functools.lru_cache
    def price():
        return prices["mug"]

    def set_price(to):
        prices["mug"] = to
        price.cache_clear()

    with pytest.raises(AssertionError, match="check returned False"):
        works = [lambda: price(), lambda: set_price(20)]
        loadgen.race(works, workers=2, setup=lambda: set_price(10), check=lambda: price() == 20)


def test_a_lock_that_a_library_takes_is_a_step():
    def move(locks, index):
        with contextlib.ExitStack() as stack:
            for lock in locks[:: -1 if index else 1]:
                stack.enter_context(lock)

    locks = [threading.Semaphore(), threading.Semaphore()]
    with pytest.raises(AssertionError, match="a deadlock"):
        loadgen.race(move, workers=2, setup=lambda: locks, deadline=0.5)
    locks[0].release()  # This lets both threads end.


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_queue_has_steps_once_its_length_is_looked_at(is_locked):
    lock = threading.Lock() if is_locked else contextlib.nullcontext()

    def admit(waiting):
        with lock:
            if waiting.qsize() < 1:
                waiting.put("ann")

    with contextlib.nullcontext() if is_locked else pytest.raises(AssertionError, match="check returned False"):
        loadgen.race(admit, workers=2, setup=queue.Queue, check=lambda waiting, _: waiting.qsize() == 1)
