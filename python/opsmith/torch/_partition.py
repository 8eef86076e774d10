"""Cuts a graph of ATen into segments that opsmith runs, with what it lacks left to PyTorch between them.

A node goes into the earliest segment that has its inputs:

    a = mm(x, w)      segment 0
    d = dropout(a)    PyTorch, after segment 0
    b = relu(a)       segment 0
    c = add(d, b)     segment 1

A view belongs to no segment, and is made again wherever it is read. So PyTorch sees the strides and the
aliases that it would have in eager mode.
"""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from opsmith._errors import Error, parts_of
from opsmith.torch._segment import Segment
from opsmith.torch._translation import Translation, is_item, is_tensor, is_view, translated, value_of


@dataclass(frozen=True)
class Fallback:
    """An operator that the back end has left to PyTorch."""

    op: str
    reason: str
    source: str  # The model's line, where that is known.

    def __str__(self) -> str:
        return f"{self.op}: {self.reason}" + f" ({self.source})" * bool(self.source)


_fallbacks: dict[Fallback, None] = {}


def fallbacks(clear: bool = False) -> list[Fallback]:
    """What `torch.compile` has so far left to PyTorch in this process, and why."""
    known = list(_fallbacks)
    if clear:
        _fallbacks.clear()
    return known


def _note_fallback(node: Node, reason: str) -> None:
    lines = re.findall(r'File "(.+)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [f"{file}:{line}" for file, line in lines if "/torch/" not in file]
    _fallbacks[Fallback(str(node.target), reason, own[-1] if own else "")] = None


def _is_arithmetic_on_sizes(node: Node) -> bool:
    value = value_of(node)
    is_size = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool | int)
    return (
        is_size
        and node.op == "call_function"
        and node.target is not torch.ops.aten._local_scalar_dense.default
    )


def _with_no_elements(size: int) -> Any:
    return torch.empty(size, 0)


class _Partition:
    def __init__(self, module: Any, parameters: set[int]) -> None:
        self._module = module
        self._placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._constants = {self._placeholders[i] for i in parameters}
        self._translations: dict[Node, Translation] = {}
        self._levels: dict[Node, int] = {}  # Its segment, or the last before it.
        self._ours: set[Node] = set()
        self._everywhere: set[Node] = set()  # Views and sizes.
        self._graph = Graph()
        self._copies: dict[Node, Node] = {}

    def run(self) -> GraphModule:
        nodes = list(self._module.graph.nodes)
        last_in_pytorch = -1  # Those keep their order, since they may draw random numbers.
        for node in nodes[:-1]:
            self._place(node)
            if node.op == "call_function" and node not in self._ours and node not in self._everywhere:
                last_in_pytorch = self._levels[node] = max(self._levels[node], last_in_pytorch)
        by_level: dict[tuple[int, bool], list[Node]] = {}
        for node in nodes[:-1]:
            if node not in self._everywhere:
                by_level.setdefault((self._levels[node], node not in self._ours), []).append(node)
        for (_, is_pytorchs), members in sorted(by_level.items()):
            if is_pytorchs:
                for node in members:
                    self._copy_of(node)
            else:
                self._add_segment(members)
        self._copy_of(nodes[-1])
        return GraphModule(self._module, self._graph)

    def _place(self, node: Node) -> None:
        sources = node.all_input_nodes
        if is_item(node):
            is_ours = sources[0] in self._ours or sources[0] in self._everywhere
        else:
            is_ours = (
                node.op == "call_function" and not _is_arithmetic_on_sizes(node) and self._can_translate(node)
            )
        if _is_arithmetic_on_sizes(node) or (is_ours and is_view(node)):
            self._everywhere.add(node)
        elif is_ours:
            self._ours.add(node)
        if node in self._ours:
            bases = [self._base_of(each) for each in sources if is_tensor(each) or is_item(node)]
            self._levels[node] = max(
                (self._levels[each] + (each not in self._ours) for each in bases), default=0
            )
        else:
            self._levels[node] = max((self._levels[each] for each in sources), default=-1)

    def _can_translate(self, node: Node) -> bool:
        try:
            self._translations[node] = translated(node)
        except Error as error:
            if any(isinstance(x, torch.Tensor) for x in torch.utils._pytree.tree_leaves(value_of(node))):
                _note_fallback(node, parts_of(error)[2])
        return node in self._translations

    def _base_of(self, node: Any) -> Node:
        while node in self._everywhere:
            node = node.args[0]
        return node

    def _is_read_outside(self, node: Node, members: set[Node]) -> bool:
        """By PyTorch or another segment, itself or through views. Our nodes need no tensor for a size."""

        def needs(user: Node) -> bool:
            if user not in self._everywhere:
                return user not in members and (user not in self._ours or not _is_arithmetic_on_sizes(node))
            return self._is_read_outside(user, members)

        return any(map(needs, node.users))

    def _copy_of(self, node: Node) -> Node:
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._copy_of)
        return self._copies[node]

    def _source_of(self, symbol: str) -> Node:
        """A tensor with no elements, whose first size is the symbol's value."""
        for node in self._placeholders:
            value = value_of(node)
            for axis, size in enumerate(value.shape if is_tensor(node) else [value]):
                if isinstance(size, torch.SymInt) and str(size.node.expr) == symbol:
                    own = self._copy_of(node)
                    own = self._graph.call_method("size", (own, axis)) if is_tensor(node) else own
                    return self._graph.call_function(_with_no_elements, (own,))
        raise Error(f"got the size {symbol}, expected one of an input")

    def _add_segment(self, members: list[Node]) -> None:
        inside = set(members)
        outputs = [node for node in members if is_tensor(node) and self._is_read_outside(node, inside)]
        if not outputs:
            return
        segment = Segment(outputs, inside | self._everywhere, self._translations, self._constants)
        arguments = [*map(self._copy_of, segment.inputs), *map(self._source_of, segment.open_symbols)]
        results = self._graph.call_function(segment.function(), tuple(arguments))
        for i, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (results, i))


def partitioned(module: Any, parameters: set[int]) -> Any:
    """`parameters` are the positions of the inputs that seldom change."""
    return _Partition(module, parameters).run()
