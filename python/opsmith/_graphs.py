"""Graphs of registered operators, which an `InferenceSession` compiles."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

from opsmith._errors import Error
from opsmith.dsl._bridge import call
from opsmith.dsl._values import DType, Sizes, TensorDesc

_ABSENT = (-1, 0)


@dataclass(frozen=True)
class Value:
    """An output of a node. `value[1]` is the same node's second."""

    graph: GraphBuilder = field(repr=False)
    node: int
    output: int

    def __getitem__(self, output: int) -> Value:
        return replace(self, output=output)

    def __iter__(self) -> NoReturn:
        raise Error(
            "got a loop over a node's outputs, which are not counted yet; expected value[0], value[1]"
        )


@dataclass(frozen=True)
class Function:
    graph: GraphBuilder = field(repr=False)
    subgraph: int


Values: TypeAlias = Value | Sequence[Value | None] | None
Types: TypeAlias = Sequence[tuple[Sizes, DType]]


class GraphBuilder:
    """Records a graph and the line of each node. A session checks its operators and shapes."""

    def __init__(self, name: str = "main") -> None:
        self._value = call("_GraphBuilder", name=name)

    def graph(self) -> GraphBuilder:
        """What `InferenceSession` takes. In Python that is the builder itself."""
        return self

    def differentiate(self, names: Sequence[str]) -> GraphBuilder:
        """A graph with an input `y_cotangent` for each output, and an output `x_gradient` for each name."""
        other = GraphBuilder()
        other._value = call("_differentiate", graph=self, names=names)
        return other

    def input(self, name: str, shape: Sizes, dtype: DType = "float32") -> Value:
        return self._add("_input", name=name, shape=shape, dtype=dtype)

    def described_input(self, name: str, desc: TensorDesc) -> Value:
        return self._add("_described_input", name=name, desc=desc)

    def weight(self, name: str, elements: object) -> Value:
        """Copies the elements."""
        return self._add("_weight", name=name, elements=elements)

    def constant(self, value: float, dtype: DType = "float32") -> Value:
        return self._add("_GraphBuilder.constant", value=value, dtype=dtype)

    def output(self, name: str, value: Value) -> None:
        call("_output", graph=self, name=name, value=self._numbers(value))

    def call(
        self,
        op: str | Function,
        inputs: Values,
        attributes: Mapping[str, object] | None = None,
        name: str = "",
        types: Types = (),
    ) -> Value:
        """A registered operator, or a function. None leaves out an optional input."""
        if isinstance(op, Function) and (op.graph is not self or attributes):
            raise Error("call: got a function of another graph or with attributes, expected neither")
        what = op.subgraph if isinstance(op, Function) else op
        return self._add(
            "_call", op=what, inputs=self._list(inputs), attributes=attributes, name=name, types=types
        )

    def function(
        self, name: str, parameters: Sequence[str], body: Callable[[list[Value]], Values]
    ) -> Function:
        """A subgraph of the nodes that `body` adds. It takes the types of each call's arguments."""
        return Function(
            self, call("_function", graph=self, name=name, parameters=parameters, body=self._body(body))
        )

    def if_else(
        self,
        condition: Value,
        if_true: Callable[[], Values],
        if_false: Callable[[], Values],
        name: str = "",
        types: Types = (),
    ) -> Value:
        """Only the branch taken runs. Both give the same dtypes and shapes."""
        branches = {"if_true": self._body(lambda _: if_true()), "if_false": self._body(lambda _: if_false())}
        return self._add("_if_else", condition=self._numbers(condition), **branches, name=name, types=types)

    def loop(
        self,
        max_turns: Value | None,
        condition: Value | None,
        carried: Values,
        body: Callable[[Value, list[Value]], Values],
        name: str = "",
        types: Types = (),
    ) -> Value:
        """`body(turn, carried)` returns the next condition, or None to go on, and then the next values."""
        return self._add(
            "_loop",
            max_turns=self._numbers(max_turns),
            condition=self._numbers(condition),
            carried=self._list(carried),
            body=self._body(lambda values: body(values[0], values[1:])),
            name=name,
            types=types,
        )

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Within it, new nodes' names start with `name/`."""
        held = [call("_scope", graph=self, name=name)]
        try:
            yield
        finally:
            held.clear()

    def _add(self, what: str, /, **arguments: object) -> Value:
        return Value(self, *call(what, graph=self, **arguments))

    def _numbers(self, value: object) -> tuple[int, int]:
        if value is None:
            return _ABSENT
        if not isinstance(value, Value) or value.graph is not self:
            raise Error(
                f"got {value!r}, expected a value of this graph, as `input`, `weight` and `call` give"
            )
        return value.node, value.output

    def _list(self, values: Values) -> list[tuple[int, int]]:
        return [self._numbers(value) for value in (values if isinstance(values, list | tuple) else [values])]

    def _body(self, body: Callable[[list[Value]], Values]) -> Callable[[Any], list[tuple[int, int]]]:
        return lambda arguments: self._list(body([Value(self, *numbers) for numbers in arguments]))
