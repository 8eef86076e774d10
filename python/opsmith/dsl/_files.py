"""What `--ops FILE.py` does."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import itertools
import sys
import types
from pathlib import Path

import opsmith

_sources: dict[Path, dict[Path, bytes | None]] = {}  # What each file, and its neighbours, held when it ran.
_neighbours: dict[str, types.ModuleType] = {}  # Those that the last file to run imported.
_numbers = itertools.count()


class _TbeImporter(importlib.abc.Loader):
    """Calls `replace_tbe` when a file or a neighbour first imports TBE, unless a neighbour has that name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, *where: object) -> importlib.machinery.ModuleSpec | None:
        if name not in ("tbe", "te", "topi"):
            return None
        is_beside = (self._folder / f"{name}.py").exists() or (self._folder / name / "__init__.py").exists()
        return None if is_beside else importlib.machinery.ModuleSpec(name, self)

    def exec_module(self, module: types.ModuleType) -> None:
        opsmith.replace_tbe()  # An import gives whatever `sys.modules` holds after this.


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _source_beside(folder: Path, name: str) -> Path | None:
    """The module's source, if it was found through `folder`, and not in an environment that lies inside."""
    source = Path(getattr(sys.modules[name], "__file__", None) or "")
    top = name.partition(".")[0]
    is_beside = source == folder / f"{top}.py" or source.is_relative_to(folder / top)
    return source if is_beside and source.suffix == ".py" else None


def run_if_changed(path: Path) -> bool:
    """The file may import its neighbours, which come before any other modules of their names."""
    if path in _sources and all(_contents(each) == held for each, held in _sources[path].items()):
        return False
    _sources.pop(path, None)
    for name, neighbour in _neighbours.items():
        if sys.modules.get(name) is neighbour:
            del sys.modules[name]
    _neighbours.clear()
    importlib.invalidate_caches()

    module = types.ModuleType(f"_opsmith_ops_{next(_numbers)}_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    source, known = path.read_bytes(), set(sys.modules)
    sources: dict[Path, bytes | None] = {path: source}
    # Python takes its bytecode to be fresh after an edit that keeps the length, within the same second.
    wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(path.parent))
    importer = _TbeImporter(path.parent)
    sys.meta_path.insert(0, importer)
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), module.__dict__)
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        sys.meta_path.remove(importer)
        sys.path.remove(str(path.parent))
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # A compute function may import when it is called.
        for name in set(sys.modules) - known:
            if beside := _source_beside(path.parent, name):
                _neighbours[name], sources[beside] = sys.modules[name], _contents(beside)
    _sources[path] = sources
    return True
