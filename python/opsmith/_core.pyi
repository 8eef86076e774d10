import os
from collections.abc import Callable
from typing import Any, TypeAlias

from opsmith._arrays import Array
from opsmith._options import SessionOptions

_Info: TypeAlias = tuple[str, str, list[int | str | None]]
_Values: TypeAlias = dict[str, object]
_Callback: TypeAlias = Callable[[str, list[str], dict[str, Array], dict[str, Array]], bool]

version: str

class Settings:
    ops: list[str]
    shapes: list[str]
    impl_mode: str
    op_precision: list[str]
    targets: list[str]
    device: str
    threads: int
    no_fusion: bool
    fusion_switch_file: str
    save_graphs: int
    save_graphs_path: str
    ir_source: str
    outputs: list[str]
    schedules: list[str]

class Handle:
    def inputs(self) -> list[_Info]: ...
    def initializers(self) -> list[_Info]: ...
    def outputs(self) -> list[_Info]: ...
    def metadata(self) -> tuple[str, str, str, str, str, int, dict[str, str]]: ...
    def compile_count(self) -> int: ...
    def run(self, feeds: _Values, before: _Callback | None, after: _Callback | None) -> list[Array]: ...
    def contents(self) -> bytes: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...
    def explain(self, feeds: _Values, /) -> tuple[str, str]: ...
    def replaced_nodes(self) -> list[tuple[str, str, str, list[str]]]: ...
    def show(self, kernel: str, view: str, feeds: _Values, /) -> str: ...
    def verify(
        self, feeds: _Values, expected: _Values, rtol: float | None, atol: float | None
    ) -> tuple[str | None, str, str | None]: ...

def load_operators(file: str | os.PathLike[str], /) -> None: ...
def open_file(path: str | os.PathLike[str], options: SessionOptions, /) -> Handle: ...
def open_bytes(contents: bytes, folder: str, options: SessionOptions, /) -> Handle: ...
def from_dlpack(tensor: object, /) -> Array: ...
def run_command(words: list[str], /) -> int: ...

class PreparedCall:
    output_shapes: list[list[int]]
    def __init__(self, kernel: object, types: list[tuple[str, list[int]]], /) -> None: ...
    def run(self, addresses: list[int], /) -> None: ...

class Opaque: ...

def call(name: str, arguments: dict[str, Any], file: str, line: int, /) -> Any: ...
def register_compute(
    name: str,
    compute: Callable[[list[Any]], object],
    parameters: list[Any],
    options: _Values,
    file: str,
    line: int,
    /,
) -> None: ...
def register_definition(
    name: str,
    define: Callable[[list[Any], int], object],
    domain: str,
    first_opset: int,
    file: str,
    line: int,
    /,
) -> None: ...
