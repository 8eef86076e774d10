"""Compiles and runs ONNX models. `import opsmith as onnxruntime` moves a program over."""

from __future__ import annotations

import importlib
import operator as _operator
from typing import Any

from opsmith import _halide  # isort: skip  # noqa: F401
from opsmith._arrays import OrtValue
from opsmith._binding import IOBinding
from opsmith._core import has_device as _has_device
from opsmith._core import set_seed as _set_seed
from opsmith._core import version as _version
from opsmith._errors import Error
from opsmith._graphs import GraphBuilder
from opsmith._options import (
    ExecutionMode,
    ExecutionOrder,
    FilePath,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from opsmith._providers import CPU_PROVIDER, CUDA_PROVIDER
from opsmith._providers import available_providers as _available_providers
from opsmith._session import (
    Decoder,
    Explanation,
    Feeds,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    ReplacedNode,
    Step,
    Verification,
)

__version__ = _version
SessionIOBinding = IOBinding
__all__ = [
    "Decoder",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Explanation",
    "GraphBuilder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "ReplacedNode",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "Step",
    "Verification",
    "compile",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "explain",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "replace_onnxruntime",
    "replace_tbe",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "verify",
]


def __getattr__(name: str) -> Any:
    """The DSL's names are here too, as they are in the C++ namespace. They load when first asked for."""
    if not name.startswith("_"):
        dsl = importlib.import_module("opsmith.dsl")
        if name == "dsl" or name in dsl._names:
            return dsl if name == "dsl" else getattr(dsl, name)
    raise AttributeError(f"module 'opsmith' has no attribute '{name}'")


def compile(
    model: FilePath | bytes, output: FilePath | None = None, options: SessionOptions | None = None
) -> InferenceSession:
    """Returns the compiled model. With `output`, it also writes it as an `.osm` file."""
    session = InferenceSession(model, options)
    if output is not None:
        session.save(output)
    return session


def explain(model: FilePath | bytes, options: SessionOptions | None = None) -> Explanation:
    return InferenceSession(model, options).explain()


def verify(
    model: FilePath | bytes,
    inputs: Feeds | None = None,
    options: SessionOptions | None = None,
    *,
    expect: Feeds | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verification:
    return InferenceSession(model, options).verify(inputs, expect=expect, rtol=rtol, atol=atol)


def set_seed(seed: int) -> None:
    """Makes the random operators that have no seed of their own repeat."""
    _set_seed(_operator.index(seed) % 2**64)


def replace_onnxruntime(fallback: bool = True) -> None:
    """Makes later imports of onnxruntime, in any library, give this package's sessions.

    Where the real one is installed, its other names and modules remain. With `fallback`, a model that
    opsmith refuses runs there, with a warning.
    """
    importlib.import_module("opsmith._replacing").install(fallback)


def replace_tbe() -> None:
    """Makes later imports of tbe, te and topi give a layer on `opsmith.dsl` that has TBE's conventions."""
    importlib.import_module("opsmith.tbe.modules").install()


def get_available_providers() -> list[str]:
    return _available_providers()


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER, CUDA_PROVIDER]


def get_device() -> str:
    return "GPU" if _has_device("cuda") else "CPU"


def get_version_string() -> str:
    return __version__


def preload_dlls(*flags: object, **options: object) -> None:
    """No effect: a GPU needs only its driver."""


def set_default_logger_severity(severity: int) -> None:
    """No effect. A session's own `log_severity_level` has one."""


def set_default_logger_verbosity(level: int) -> None:
    """No effect."""


def enable_telemetry_events() -> None:
    """No effect: there is no telemetry."""


def disable_telemetry_events() -> None:
    """No effect."""
