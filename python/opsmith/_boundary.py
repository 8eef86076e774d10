"""Strings, sequences, optionals and maps, to and from the tensors of numbers that stand for them.

importer/file/boundary.h has the spelling.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opsmith._arrays import Array, OrtValue
from opsmith._errors import Error

Info: TypeAlias = tuple[str, str, list[int | str | None]]  # A name, a type and a shape.


@dataclass(frozen=True)
class SpelledOut:
    name: str
    type: str
    is_output: bool
    position: int
    keys: list[int]

    @property
    def has_strings(self) -> bool:
        return "tensor(string)" in self.type

    @property
    def is_sequence(self) -> bool:
        return "seq(tensor" in self.type

    @property
    def is_optional(self) -> bool:
        return self.type.startswith("optional")


class Strings:
    """The model's table, and after it the other strings of one run."""

    def __init__(self, table: Array, positions: Mapping[str, int]) -> None:
        self._table, self._positions = table, positions
        self._others: dict[str, int] = {}

    def encoded(self, value: object, name: str) -> Array:
        texts = np.asarray(value.numpy() if isinstance(value, OrtValue) else value, object)
        return np.array([self._position_of(text, name) for text in texts.flat], np.int64).reshape(texts.shape)

    def decoded(self, positions: Array) -> Array:
        table = np.append(self._table, np.array(list(self._others), object)) if self._others else self._table
        return np.asarray(table[positions], object)

    def _position_of(self, text: object, name: str) -> int:
        if isinstance(text, bytes):
            text = text.decode(errors="surrogateescape")
        if not isinstance(text, str):
            raise Error(f"input `{name}`: got the element {text!r}, expected strings")
        if text in self._positions:
            return self._positions[text]
        return self._others.setdefault(text, len(self._table) + len(self._others))


def split(joined: Array, axis: int, ends: Array | None) -> list[Array]:
    pieces = np.moveaxis(joined, axis, 0) if ends is None else np.split(joined, ends, axis)[:-1]
    return [np.array(piece, order="C") for piece in pieces]


class Boundary:
    def __init__(
        self, strings: Sequence[bytes], values: Sequence[tuple[Any, ...]], inputs: Sequence[Info]
    ) -> None:
        self._table = np.array([text.decode(errors="surrogateescape") for text in strings], object)
        self._positions = {text: i for i, text in enumerate(self._table)}
        spelled = [SpelledOut(*fields) for fields in values]
        self._inputs = {each.name: each for each in spelled if not each.is_output}
        self._outputs = {each.name: each for each in spelled if each.is_output}
        self._open = {name for name, _, _ in inputs}  # An `.osm` file has its numbers of tensors compiled in.

    def declared(self, infos: Sequence[Info], is_output: bool) -> list[Info]:
        own = self._outputs if is_output else self._inputs
        shapes = {name: shape for name, kind, shape in infos}
        plain = [info for info in infos if info[0] not in own and info[0].rpartition("[")[0] not in own]
        for each in own.values():
            plain.insert(
                each.position,
                (each.name, each.type, shapes.get(each.name, []) if each.type.startswith("tensor") else []),
            )
        return plain

    def new_strings(self) -> Strings:
        return Strings(self._table, self._positions)

    def tensors_for(self, feeds: Mapping[str, object], strings: Strings) -> dict[str, object]:
        tensors = {name: value for name, value in feeds.items() if name not in self._inputs}
        for name, each in self._inputs.items():
            value = feeds.get(name)
            if value is None and not each.is_optional:
                raise Error(f"input `{name}` is missing, expected a {each.type}")
            if each.is_sequence and not isinstance(value, list | tuple | None):
                raise Error(f"input `{name}`: got a {type(value).__name__}, expected a list of arrays")
            parts: Any = [] if value is None else value if each.is_sequence else [value]
            if each.has_strings:
                parts = [strings.encoded(part, name) for part in parts]
            if not each.is_sequence and not each.is_optional:
                tensors[name] = parts[0]
                continue
            tensors |= {f"{name}[{i}]": part for i, part in enumerate(parts)}
            if name in self._open:
                tensors[f"{name}[]"] = np.array(-1 if value is None else len(parts))
        return tensors

    def value_of(self, name: str, tensors: Mapping[str, Array], strings: Strings) -> Any:
        if name not in self._outputs:
            return tensors[name]
        each = self._outputs[name]
        if "map(" in each.type:
            keys = self._table[each.keys].tolist() if "map(string" in each.type else each.keys
            return [dict(zip(keys, row, strict=True)) for row in tensors[name].tolist()]
        count = int(tensors.get(f"{name}[]", 0))
        if f"{name}[all]" in tensors:
            parts = split(
                tensors[f"{name}[all]"], int(tensors[f"{name}[axis]"]), tensors.get(f"{name}[ends]")
            )
        else:
            parts = [tensors[name]] if name in tensors else [tensors[f"{name}[{i}]"] for i in range(count)]
        if each.has_strings:
            parts = [strings.decoded(part) for part in parts]
        return None if count < 0 else parts if each.is_sequence else parts[0]
