"""What `--ops FILE.py` does."""

from __future__ import annotations

import importlib
import itertools
import sys
import types
from pathlib import Path

_sources: dict[Path, dict[Path, bytes | None]] = {}  # What each file, and its neighbours, held when it ran.
_neighbours: dict[str, types.ModuleType] = {}  # Those that the last file to run imported.
_numbers = itertools.count()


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
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), module.__dict__)
    finally:
        sys.dont_write_bytecode = wrote_no_bytecode
        sys.path.remove(str(path.parent))
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # A compute function may import when it is called.
        for name in set(sys.modules) - known:
            if beside := _source_beside(path.parent, name):
                _neighbours[name], sources[beside] = sys.modules[name], _contents(beside)
    _sources[path] = sources
    return True
