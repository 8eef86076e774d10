"""What `--ops FILE.py` does."""

from __future__ import annotations

import sys
import types
from pathlib import Path

_loaded: set[tuple[Path, bytes]] = set()


def run_once(file: Path) -> None:
    """The file may import its neighbours. If it has changed, it runs again."""
    path = file.resolve()
    source = path.read_bytes()
    if (path, source) in _loaded:
        return
    module = types.ModuleType(f"_opsmith_ops_{len(_loaded)}_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(source, str(path), "exec", dont_inherit=True), module.__dict__)
    _loaded.add((path, source))
