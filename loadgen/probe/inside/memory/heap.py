"""Finds the objects that the user's code can reach, and gives each a name.

Only variables and attributes that one of the user's functions mentions are followed. A library's object is looked into
if it is plain data through and through, as a cache or a rate limiter is. Any other, such as a pool or an app, is the
library's own business: of that, only what the user's code writes counts.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from itertools import compress
from types import CodeType, FunctionType

from ..objects import live_objects
from ..stacks import outward
from . import stand_ins
from .kinds import BOUND_IN_C, SCALARS, file_of, globals_of, module_file, name_of
from .parts import Cell, ClassAttributes, Mapping, Part, attributes_of, items_of
from .values import MOST_IN_A_VALUE, Values, key_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from .kinds import Kind

    Found = tuple[Any, str, str, "Keeper"]
    """An object with its path, its place and its keeper."""

MOST_OBJECTS = 100_000
ITEMS = "[]"
"""It stands for an object's items, where the name of an attribute would."""
_DEEPEST_IN_A_LIBRARY = 2


class Keeper:
    """Says whose some objects are: the user's, a library's plain data, or a library's own business, which is `foreign`.

    `files` have the library's code for them, and `depth` counts the foreign objects that lead to them.
    """

    def __init__(self, is_library: bool = False, is_foreign: bool = False, depth: int = 0) -> None:
        self.is_library, self.is_foreign, self.depth = is_library, is_foreign, depth
        self.files: set[str] = set()


_USER = Keeper()


class Node:
    """`place` leads to this very object, as in `carts['ann'].lines`. Its `path`, `carts[].lines`, has no user's keys.

    A module or a closure `is_scope`: its variables go by their own names. An object `is_new` if a request put it there.
    """

    __slots__ = ("attributes", "is_lock", "is_new", "is_scope", "items", "keeper", "obj", "path", "place")

    def __init__(self, found: Found, is_new: bool, attributes: Part | None, items: Part | None) -> None:
        self.obj, self.path, self.place, self.keeper = found
        self.attributes, self.items = attributes, items
        self.is_new, self.is_lock, self.is_scope = is_new, False, False

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.items, self.attributes) if part]


class Heap:
    """`hot` has the attributes that were seen to change, by their owners' paths. Only reads of those are steps.

    It says of each whether the user's own code changed it. `files` are those whose functions are to be stepped through.
    """

    def __init__(self, values: Values) -> None:
        self.values, self.is_own = values, values.is_own
        self.nodes: dict[int, Node] = {}
        self.added: list[Node] = []
        """The nodes that are new, and those that the watch has yet to take in."""
        self.names: set[str] = set()
        self.files: set[str] = set()
        self.hot: dict[str, dict[str, bool]] = {}
        self.hot_classes: set[int] = set()
        self.left_out: set[str] = set()
        """The variables that were not walked to their ends."""
        self._claims: dict[str, str] = {}
        self._places: dict[str, int] = {}

    def walk_process(self) -> None:
        """Also finds what only a framework refers to, such as a handler's closure, a middleware or a factory's app."""
        modules = self.values.note_libraries()
        gc.unfreeze()  # Frozen objects would not be listed.
        objects = live_objects()
        type_ids = list(map(id, map(type, objects)))

        def instances(classes: Iterable[type]) -> Iterator[Any]:
            return compress(objects, map(set(map(id, classes)).__contains__, type_ids))

        functions = [each for each in instances([FunctionType]) if self.is_own(each.__code__.co_filename)]
        self.names.update(name for each in functions for name in _mentioned(each.__code__))
        # Modules that were imported since the last walk may mention more of what it met.
        met = (node for node in list(self.nodes.values()) if not (node.is_new or node.keeper.is_library))
        self._walk([each for node in met for each in self._attributes(node)], False, MOST_OBJECTS)
        for container, name, file in stand_ins:
            (keeper := Keeper(is_library=True)).files.add(file)
            self.adopt(container, name, name, keeper, is_new=False)
        self.walk((module, "") for module in modules)
        self.walk((each, each.__name__) for each in sorted(functions, key=lambda each: each.__qualname__))
        self.walk((each["state"], "state") for each in instances([dict]) if _is_a_lifespan(each))
        # What a running thread has for `self` belongs to that thread, as a connection's handler does.
        frames = [each for frame in sys._current_frames().values() for each in outward(frame)]
        running = {id(each.f_locals.get("self")) for each in frames if each.f_code.co_varnames[:1] == ("self",)}
        imported = [each for module in modules for each in list(globals_of(module).values())]
        imported += [each for own in imported for name, each in globals_of(own).copy().items() if name in self.names]
        used = [each for each in imported if issubclass(type(each), type)]
        used += [each for each in instances(_with_subclasses(type)) if self.is_own(file_of(each))]
        found = ((each, self.values.kind_of(each)) for each in instances(used) if id(each) not in running)
        roots = ((each, f"{kind.name}()") for each, kind in found if kind.is_own or _is_a_callable_object(each, kind))
        self.walk(each for each in roots if id(each[0]) not in self.nodes)

    def walk(self, roots: Iterable[tuple[Any, str]]) -> None:
        self._walk([(root, name, self._unique(name), _USER) for root, name in roots], False, MOST_OBJECTS)

    def adopt(self, value: Any, path: str, place: str, keeper: Keeper = _USER, is_new: bool = True) -> None:
        """Takes in what a request has put where others can reach it."""
        if id(type(value)) not in SCALARS and id(value) not in self.nodes:
            most = len(self.nodes) + MOST_IN_A_VALUE if is_new else MOST_OBJECTS
            self._walk([(value, path, place, keeper)], is_new, most)

    def attribute(self, node: Node, name: str) -> tuple[str, str]:
        """Gives its path and its place. A variable is named with its module or function only if it has a namesake."""
        if node.is_scope and self._claims.setdefault(name, node.place) == node.place:
            return name, name
        return f"{node.path}.{name}", f"{node.place}.{name}"

    def item(self, node: Node, key: Any) -> tuple[str, str]:
        text = key_text(key)
        is_spelt_out = type(key) is str and key in self.names
        return f"{node.path}[{text if is_spelt_out else ''}]", f"{node.place}[{text}]"

    def is_hot(self, node: Node, name: str) -> bool:
        by_user = self.hot.get(node.path, _NOTHING).get(name)
        return by_user is not None and (by_user or not node.keeper.is_foreign)

    def is_cleared(self, path: str) -> bool:
        """Whether the user's code has been seen to clear that `lru_cache`."""
        return self.hot.get(path, _NOTHING).get(ITEMS, False)

    def heat(self, node: Node, name: str, by_user: bool) -> None:
        own = self.hot.setdefault(node.path, {})
        own[name] = by_user or own.get(name, False)
        if type(node.attributes) is ClassAttributes:
            self.hot_classes.update(map(id, _with_subclasses(node.obj)))

    def heat_classes(self) -> None:
        """It is for what has become hot in another process, or before the class was imported."""
        for node in list(self.nodes.values()):
            if type(node.attributes) is ClassAttributes:
                for name, by_user in list(self.hot.get(node.path, {}).items()):
                    self.heat(node, name, by_user)

    def _unique(self, place: str) -> str:
        count = self._places[place] = self._places.get(place, 0) + 1
        return place if count == 1 else f"{place}#{count}"

    def _walk(self, roots: list[Found], is_new: bool, most: int) -> None:
        """The nearest objects come first, so each gets its shortest name."""
        todo = deque(roots)
        while todo:
            found = todo.popleft()
            if id(found[0]) in self.nodes:
                continue
            if len(self.nodes) < most:
                todo += (each for each in self._visit(found, is_new) if id(type(each[0])) not in SCALARS)
            elif not is_new:
                self.left_out.add(found[1].partition("[")[0])

    def _add(
        self, found: Found, attributes: Part | None = None, items: Part | None = None, is_new: bool = False
    ) -> Node:
        self.nodes[id(found[0])] = node = Node(found, is_new, attributes, items)
        self.added.append(node)
        return node

    def _visit(self, found: Found, is_new: bool) -> Iterable[Found]:
        value, path, place, keeper = found
        kind = self.values.kind_of(value)
        if kind.is_function:
            return () if is_new else self._function(found)
        if id(kind.cls) in BOUND_IN_C:
            return [(value.__self__, path, place, keeper)] if self.values.kind_of(value.__self__).container else ()
        if kind.is_class or issubclass(kind.cls, type(sys)):
            return () if is_new else self._class(value, kind) if kind.is_class else self._module(value)
        if kind.is_leaf or (self.values.is_shared(value) and not kind.is_memo):
            return ()
        if kind.is_lock:
            self._add(found, is_new=is_new).is_lock = True
            return ()
        if kind.frozen or kind.is_wrapper or kind.is_future or kind.is_holder:
            inside = enumerate(self.values.inside(value, kind))
            return [(each, path + ITEMS, f"{place}[{at}]", keeper) for at, each in inside]
        if kind.is_memo:
            return self._memo(value, kind)
        if kind.container or kind.dictionary or kind.slots or kind.is_buffer:
            return self._instance(found, kind, is_new)
        return ()

    def _instance(self, found: Found, kind: Kind, is_new: bool) -> Iterator[Found]:
        value, path, place, keeper = found
        if kind.is_own and not kind.is_library_mapping:
            keeper = Keeper(is_foreign=True) if kind.has_library_base else _USER
        elif not (kind.is_bare or kind.is_buffer or keeper.is_library):
            is_plain = self.values.is_plain(value)
            keeper = Keeper(is_library=True) if is_plain else Keeper(is_foreign=True, depth=keeper.depth + 1)
            if keeper.depth > (0 if is_new and kind.must_be_closed else _DEEPEST_IN_A_LIBRARY):
                return
        if keeper.is_library and not kind.is_bare:
            keeper.files.update(kind.files)
        if kind.is_own and not is_new:
            yield kind.cls, "", "", _USER
        node = self._add((value, path, place, keeper), attributes_of(value, kind), items_of(value, kind), is_new)
        yield from self._attributes(node)
        if node.items:
            keys, members = node.items.base
            for at, each in enumerate(members):
                if id(type(each)) not in SCALARS:
                    yield (each, *self.item(node, keys[at] if keys else at), keeper)

    def _attributes(self, node: Node, only: Iterable[str] | None = None) -> Iterator[Found]:
        for name, value in zip(*node.attributes.base) if node.attributes else ():  # noqa: B905
            if type(name) is not str or (only is not None and name not in only):
                continue
            kind = self.values.kind_of(value)
            is_code = kind.is_function or kind.is_wrapper or kind.is_memo
            # What a library puts in a class, such as a model's column, describes the class and is no state.
            if kind.is_descriptor and not (kind.is_own or is_code):
                continue
            has_items = kind.is_bare and name in self.values.kind_of(node.obj).item_holders
            is_named = not name.endswith("__") and (node.keeper.is_library or name in self.names or has_items)
            if is_code or kind.is_class:
                yield value, name, name, node.keeper
            elif is_named or kind.is_own:
                yield (value, *self.attribute(node, name), node.keeper)

    def _module(self, module: Any, only: Iterable[str] | None = None) -> Iterable[Found]:
        if id(module) in self.nodes or not self.is_own(file := module_file(module)):
            return ()
        variables = globals_of(module)
        if not (node := self.nodes.get(id(variables))):
            name = str(variables.get("__name__"))
            node = self._add((variables, name, name, _USER), Mapping(variables, self.values.kind_of(variables)))
            node.is_scope = True
            self.files.add(file)
        if only is None:
            self.nodes[id(module)] = node
        return self._attributes(node, only)

    def _class(self, cls: type, kind: Kind) -> Iterable[Found]:
        if not self.is_own(file := file_of(cls)):
            return ()
        name = name_of(cls).rpartition(".")[2]
        node = self._add((cls, name, self._unique(name), _USER), ClassAttributes(cls, kind))
        self.files.add(file)
        return [*self._attributes(node), *((base, "", "", _USER) for base in type.__dict__["__bases__"].__get__(cls))]

    def _function(self, found: Found) -> Iterator[Found]:
        """A library's function that is not its global was made for the user's, by a decorator."""
        function, name, _, keeper = found
        code, is_own = function.__code__, self.is_own(function.__code__.co_filename)
        if not is_own and (keeper is not _USER or id(function) in self.values.librarys):
            return
        name = function.__name__ if is_own else name
        attributes = (
            attributes_of(function, self.values.kind_of(function)) if is_own and name in code.co_names else None
        )
        node = self._add((function, name, self._unique(name), _USER), attributes)
        cells = [
            Cell(cell, self.values.kind_of(cell), variable)
            for variable, cell in zip(code.co_freevars, function.__closure__ or ())  # noqa: B905
        ]
        if is_own:
            keeper = _USER
            self.files.add(code.co_filename)
            yield from self._module(sys.modules.get(function.__globals__.get("__name__")), set(_mentioned(code)))
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            kept = [each for each in defaults if self.values.kind_of(each).is_bare or self.values.kind_of(each).is_own]
            yield from (
                (each, f"{name}.defaults[{at}]", f"{node.place}.defaults[{at}]", _USER) for at, each in enumerate(kept)
            )
            yield from self._attributes(node)
        else:
            keeper = Keeper(is_library=True, is_foreign=not self.values.is_plain([each.base[1] for each in cells]))
            keeper.files.add(code.co_filename)
        for cell in (each for each in cells if id(each.obj) not in self.nodes):
            inner = self._add((cell.obj, name, node.place, keeper), cell)
            inner.is_scope = is_own
            for value in cell.base[1]:
                if self.values.kind_of(value).is_function:
                    yield value, name, name, _USER
                elif not keeper.is_foreign:
                    yield (value, *self.attribute(inner, cell.name), keeper)

    def _memo(self, memo: Any, kind: Kind) -> Iterator[Found]:
        function = memo.__dict__.get("__wrapped__")
        if type(function) is FunctionType and self.is_own(function.__code__.co_filename):
            name = f"{function.__name__}()"
            self._add((memo, name, name, _USER), items=items_of(memo, kind))
            yield function, "", "", _USER
            yield from ((each, name + ITEMS, f"{name}[?]", _USER) for each in self.values.inside(memo, kind))


_NOTHING: dict[str, bool] = {}


def _mentioned(code: CodeType) -> Iterator[str]:
    """Yields the names in a function, and the texts that could be names, as for `getattr` or as a dict's keys."""
    yield from (*code.co_names, *code.co_freevars)
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from _mentioned(each)
        elif type(each) is str and each.isidentifier():
            yield each


def _is_a_lifespan(scope: dict[Any, Any]) -> bool:
    """An ASGI server keeps in this scope what the app's lifespan handler gave it, and hands that to each request."""
    kind = scope.get("type")
    return type(kind) is str and kind == "lifespan" and type(scope.get("state")) is dict


def _with_subclasses(cls: type) -> list[type]:
    classes = [cls]
    for each in classes:
        classes += type.__subclasses__(each)
    return classes


def _is_a_callable_object(value: object, kind: Kind) -> bool:
    return callable(value) and not (kind.is_class or kind.is_descriptor or kind.is_wrapper)
