"""What `import onnxruntime` gives after `replace_onnxruntime()`: our names, before the real package's."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import opsmith
from opsmith import _fallback
from opsmith.capi import onnxruntime_pybind11_state

FOLLOWED_VERSION = "1.32.0"  # The release whose interface this follows.
STATE_MODULES = ("onnxruntime.capi.onnxruntime_pybind11_state", "onnxruntime.capi._pybind_state")


class Front(ModuleType):
    """A module with some names of its own, and behind those another's."""

    def __init__(self, name: str, names: dict[str, Any], behind: ModuleType | None) -> None:
        super().__init__(name)
        self.__spec__ = ModuleSpec(name, None)
        self.behind = behind
        for key in ("__spec__", "__path__", "__file__"):
            if hasattr(behind, key):
                setattr(self, key, getattr(behind, key))
        vars(self).update(names)

    def __getattr__(self, name: str) -> Any:
        if self.behind is None:
            raise AttributeError(f"opsmith has no `{self.__name__}.{name}`, and onnxruntime is not installed")
        return getattr(self.behind, name)


def public_names(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def real_package() -> ModuleType | None:
    present = sys.modules.get("onnxruntime")
    if isinstance(present, Front):
        return present.behind
    try:
        return importlib.import_module("onnxruntime")
    except ImportError:
        return None


def install(has_fallback: bool) -> None:
    real = real_package()
    _fallback.onnxruntime = real if has_fallback else None
    if isinstance(sys.modules.get("onnxruntime"), Front):
        return
    version = real.__version__ if real else FOLLOWED_VERSION
    own = {
        "InferenceSession": _fallback.InferenceSession,
        "SessionOptions": _fallback.SessionOptions,
        "__version__": version,
        "get_version_string": lambda: version,
    }
    capi = Front("onnxruntime.capi", {} if real else {"__path__": []}, sys.modules.get("onnxruntime.capi"))
    for name in STATE_MODULES:
        sys.modules[name] = Front(name, public_names(onnxruntime_pybind11_state), sys.modules.get(name))
        setattr(capi, name.rpartition(".")[2], sys.modules[name])
    sys.modules["onnxruntime.capi"] = own["capi"] = capi
    sys.modules["onnxruntime"] = Front(
        "onnxruntime", public_names(opsmith) | own | ({} if real else {"__path__": []}), real
    )
