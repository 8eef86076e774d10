"""A run of ATen's nodes as one of our graphs, and the sessions that run it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import torch
from torch.fx import Node

from opsmith import _core, dsl
from opsmith._graphs import GraphBuilder, Value
from opsmith._options import SessionOptions
from opsmith._session import InferenceSession
from opsmith.dsl import Tensor
from opsmith.torch._translation import Translation, is_item, type_of, value_of

STEADY_RUNS = 16  # Parameters that keep changing are packed again only once they have rested this long.

_formulas: weakref.WeakValueDictionary[int, Callable[..., list[Tensor]]] = weakref.WeakValueDictionary()
_numbers = itertools.count()


@dsl.register_op_compute("Aten", domain="opsmith.torch")
def _aten(inputs: list[Tensor], number: int) -> list[Tensor]:
    """A node of a graph that `torch.compile` has handed over."""
    return _formulas[number](*inputs)


def _memory_order(tensor: Any) -> list[int] | None:
    """Its axes from the outermost, unless that is their own order, or it has gaps."""
    strides = [stride.node.hint if isinstance(stride, torch.SymInt) else stride for stride in tensor.stride()]
    if None in strides or 0 in strides:
        return None
    order = sorted(range(tensor.dim()), key=lambda axis: -strides[axis])
    return order if order != sorted(order) else None


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _as_array(tensor: Any, order: Sequence[int] | None) -> Any:
    dense = (tensor.permute(order) if order else tensor).contiguous()
    if dense.dtype is torch.bfloat16:
        return dense.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return dense.numpy(force=True)


def _as_tensor(array: Any, order: Sequence[int] | None) -> Any:
    is_bfloat = array.dtype == ml_dtypes.bfloat16
    tensor = (
        torch.from_numpy(array.view("int16")).view(torch.bfloat16) if is_bfloat else torch.from_numpy(array)
    )
    return tensor.permute(order) if order else tensor


def _dense_bytes(tensor: Any) -> int:
    """How many from its first element are surely its own."""
    return int(tensor.nbytes if tensor.is_contiguous() else min(tensor.nbytes, tensor.element_size()))


class Segment:
    def __init__(
        self,
        outputs: list[Node],
        members: set[Node],
        translations: Mapping[Node, Translation],
        constants: set[Node],
    ) -> None:
        needed, waiting = set(), list(outputs)
        while waiting:
            if (node := waiting.pop()) not in needed:
                needed.add(node)
                waiting += (
                    []
                    if node not in members
                    else node.args[:1]
                    if is_item(node)
                    else translations[node].inputs
                )
        in_order = sorted(needed)
        self.inputs = [node for node in in_order if node not in members]
        self._nodes = [(node, translations.get(node)) for node in in_order if node in members]
        self._outputs = outputs
        self._types = [type_of(value_of(node)) for node in self.inputs]
        used = {name for _, own in self._nodes if own for name in own.symbols}
        self.open_symbols = sorted(used - {str(size) for each in self._types for size in each.shape})

        self._orders = [_memory_order(value_of(node)) for node in self.inputs] + [None] * len(
            self.open_symbols
        )
        self._output_orders = [
            order and _inverse(order) for order in map(_memory_order, map(value_of, outputs))
        ]
        is_fixed = [all(isinstance(size, int) for size in each.shape) for each in self._types]
        self._parameters = [i for i, node in enumerate(self.inputs) if node in constants and is_fixed[i]]
        self._plain: Callable[[Sequence[Any]], list[Any]] | None = None
        self._packed: Callable[[Sequence[Any]], list[Any]] | None = None
        self._watched = [(i, _dense_bytes(value_of(self.inputs[i]))) for i in self._parameters]
        self._states = b""
        self._runs_since_a_change = STEADY_RUNS
        self._runs_to_wait = 0

    def function(self) -> Callable[..., list[Any]]:
        def opsmith_segment(*tensors: Any) -> list[Any]:
            return self._runner_for(tensors)(tensors)

        return opsmith_segment

    def _runner_for(self, tensors: tuple[Any, ...]) -> Callable[[Sequence[Any]], list[Any]]:
        states = _core.state_of(tensors, self._watched)
        if states != self._states:
            self._runs_to_wait = STEADY_RUNS if self._runs_since_a_change < STEADY_RUNS else 0
            self._runs_since_a_change = 0 if self._states else STEADY_RUNS
            self._states, self._packed = states, None
        self._runs_since_a_change += 1
        if self._runs_since_a_change <= self._runs_to_wait:
            self._plain = self._plain or self._compiled({})
            return self._plain
        self._packed = self._packed or self._compiled({i: tensors[i] for i in self._parameters})
        return self._packed

    def _compiled(self, weights: Mapping[int, Any]) -> Callable[[Sequence[Any]], list[Any]]:
        options = SessionOptions(threads=torch.get_num_threads(), log_severity_level=3)
        session = InferenceSession(self._graph(weights), options)
        fed = [(f"input{i}", i, order) for i, order in enumerate(self._orders) if i not in weights]

        def run(tensors: Sequence[Any]) -> list[Any]:
            arrays = session.run(None, {name: _as_array(tensors[i], order) for name, i, order in fed})
            return list(map(_as_tensor, arrays, self._output_orders))

        return run

    def _graph(self, weights: Mapping[int, Any]) -> GraphBuilder:
        graph = GraphBuilder()
        values: dict[Node, Value] = {}
        for i, (node, own, order) in enumerate(zip(self.inputs, self._types, self._orders, strict=False)):
            if i in weights:
                values[node] = graph.weight(node.name, _as_array(weights[i], None))
                continue
            values[node] = graph.input(
                f"input{i}", [own.shape[axis] for axis in order or range(len(own.shape))], own.dtype
            )
            if order:
                values[node] = graph.call("opsmith::Transpose", values[node], {"perm": _inverse(order)})
        for i, symbol in enumerate(self.open_symbols, len(self.inputs)):
            graph.input(f"input{i}", [symbol, 0])
        for node, translation in self._nodes:
            if translation is None:
                source, position = node.args
                values[node] = values[source][sum(each is not None for each in value_of(source)[:position])]
                continue
            _formulas[number := next(_numbers)] = translation.formula
            inputs = [values[each] for each in translation.inputs]
            values[node] = graph.call("opsmith.torch::Aten", inputs, {"number": number}, node.name)
        for i, (node, order) in enumerate(zip(self._outputs, self._output_orders, strict=True)):
            moved = (
                graph.call("opsmith::Transpose", values[node], {"perm": _inverse(order)})
                if order
                else values[node]
            )
            graph.output(f"output{i}", moved)
        return graph
