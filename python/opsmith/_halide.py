"""The package's libraries look for Halide's wheel beside it. This finds one that lies elsewhere."""

from __future__ import annotations

import ctypes
import importlib.util
from pathlib import Path


def _other_folder() -> Path | None:
    package = Path(__file__).parent
    is_wheel = (package / "lib").is_dir()
    if not is_wheel or (package.parent / "halide").is_dir():
        return None
    found = importlib.util.find_spec("halide")
    return Path(found.origin).parent / "lib64" if found and found.origin else None


OTHER_FOLDER = _other_folder()
if OTHER_FOLDER:
    ctypes.CDLL(str(OTHER_FOLDER / "libHalide.so"))
