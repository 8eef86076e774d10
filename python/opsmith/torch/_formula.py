"""A formula with its attributes bound, as a function of PyTorch's tensors.

The first kernel is for the first call's sizes. Once a size has varied, later kernels leave it open:

    [8, 64] [64]     ->   [8, 64] [64]
    [5, 64] [64]     ->   [n0, 64] [64]     which also serves [9, 64], but not [1, 64], since a 1 broadcasts
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from opsmith import dsl
from opsmith._arrays import dtype_name
from opsmith._errors import Error
from opsmith.dsl import Tensor
from opsmith.torch._kernels import call_of, cuda_call_of
from opsmith.torch._sizes import traced_size

MOST_KNOWN_SHAPES = 256
Pattern: TypeAlias = tuple[tuple[int | str, ...], ...]  # Each input's sizes, with a name for each open one.


def _pattern(shapes: Sequence[Sequence[int]], is_open: Callable[[int, int], bool]) -> Pattern:
    """Open sizes that are equal share a name."""
    names: dict[int, str] = {}
    return tuple(
        tuple(
            names.setdefault(size, f"n{len(names)}") if size > 1 and is_open(i, axis) else size
            for axis, size in enumerate(shape)
        )
        for i, shape in enumerate(shapes)
    )


def _fits(pattern: Pattern, shapes: Sequence[Sequence[int]]) -> bool:
    values: dict[str, int] = {}
    return all(
        size > 1 and values.setdefault(own, size) == size if isinstance(own, str) else own == size
        for sizes, shape in zip(pattern, shapes, strict=True)
        for own, size in zip(sizes, shape, strict=True)
    )


class BoundFormula:
    def __init__(self, name: str, input_names: Sequence[str], formula: Callable[..., list[Tensor]]) -> None:
        self.name, self.input_names, self.formula = name, input_names, formula
        self._kernels: dict[object, list[tuple[Pattern, Callable[..., Any]]]] = {}  # By all but sizes.
        self._calls = functools.lru_cache(MOST_KNOWN_SHAPES)(self._call_for)
        self._gradients: dict[tuple[bool, ...], BoundFormula] = {}

    def run(self, tensors: Sequence[Any]) -> Any:
        """Gives a tensor, or a tuple of several."""
        return self._calls(tensors[0].is_cuda, *[(x.dtype, x.shape) for x in tensors])(*tensors)

    def gradient(self, is_wanted: tuple[bool, ...]) -> BoundFormula:
        """From the inputs, and a cotangent for each result of floats, to the wanted gradients."""

        def backward(*tensors: Tensor) -> list[Tensor]:
            inputs, cotangents = tensors[: len(is_wanted)], tensors[len(is_wanted) :]
            outputs = [y for y in self.formula(*inputs) if "float" in y.dtype]
            wanted = [x for x, wants in zip(inputs, is_wanted, strict=True) if wants]
            return list(dsl.vjp(outputs, wanted, cotangents))

        if is_wanted not in self._gradients:
            self._gradients[is_wanted] = BoundFormula(f"{self.name}_gradient", self.input_names, backward)
        return self._gradients[is_wanted]

    def traced(self, tensors: Sequence[Any]) -> list[Any]:
        """Results with no elements. If the formula needs constant sizes, PyTorch traces it again for each."""
        sizes = {str(size): size for x in tensors for size in x.shape if isinstance(size, torch.SymInt)}
        names = {text: f"n{i}" for i, text in enumerate(sizes)}
        symbols = {names[text]: size for text, size in sizes.items()}
        dtypes = [x.dtype for x in tensors]
        try:
            results = self._written(
                dtypes, [[names.get(str(size), size) for size in x.shape] for x in tensors]
            )[1]
            shapes = [[traced_size(size, symbols) for size in y.shape] for y in results]
        except (Error, KeyError):
            results = self._written(dtypes, [list(map(int, x.shape)) for x in tensors])[1]
            shapes = [list(y.shape) for y in results]
        return [
            tensors[0].new_empty(shape, dtype=getattr(torch, y.dtype))
            for y, shape in zip(results, shapes, strict=True)
        ]

    def _written(self, dtypes: Sequence[Any], shapes: Sequence[Any]) -> tuple[list[Tensor], list[Tensor]]:
        names = [*self.input_names, *(f"cotangent{i}" for i in range(len(dtypes) - len(self.input_names)))]
        inputs = [
            dsl.placeholder(shape, dtype_name(dtype), name)
            for dtype, shape, name in zip(dtypes, shapes, names, strict=True)
        ]
        return inputs, self.formula(*inputs)

    def _call_for(self, is_cuda: bool, *types: tuple[Any, Any]) -> Callable[..., Any]:
        dtypes, shapes = zip(*types, strict=True)
        known = self._kernels.setdefault((is_cuda, dtypes, tuple(map(len, shapes))), [])
        for pattern, call in known:
            if _fits(pattern, shapes):
                return call
        pattern = _pattern(shapes, lambda i, axis: False)
        inputs, results = self._written(dtypes, pattern)  # Its errors have the sizes at hand.
        opened = _pattern(shapes, lambda i, axis: any(own[i][axis] != shapes[i][axis] for own, _ in known))
        if opened != pattern:
            with contextlib.suppress(Error):
                (inputs, results), pattern = self._written(dtypes, opened), opened
        # A result is a new tensor in plain order, whatever the formula asks for.
        results = [dsl.compute(y.shape, lambda *i, y=y: y(*i), y.name) for y in results]
        device = "cuda" if is_cuda else "cpu"
        kernel = dsl.build(
            dsl.auto_schedule(results), tensor_list=inputs + results, output_dir=None, device=device
        )
        known.append((pattern, cuda_call_of(kernel) if is_cuda else call_of(kernel)))
        return known[-1][1]
