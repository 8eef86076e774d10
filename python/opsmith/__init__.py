"""Compiles and runs ONNX models. `import opsmith as onnxruntime` moves a program over."""

from __future__ import annotations

import importlib
import sys

from opsmith import _core
from opsmith._arrays import OrtValue
from opsmith._binding import IOBinding
from opsmith._errors import Error
from opsmith._options import (
    ExecutionMode,
    ExecutionOrder,
    FilePath,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from opsmith._session import (
    CPU_PROVIDER,
    Explanation,
    Feeds,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    Step,
    Verification,
)

__version__ = _core.version
__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Explanation",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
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
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "verify",
]


def compile(model: FilePath | bytes, output: FilePath, options: SessionOptions | None = None) -> None:
    """Writes an `.osm` file, which runs with no compiler."""
    InferenceSession(model, options)._handle.save(output)


def explain(model: FilePath | bytes, options: SessionOptions | None = None) -> Explanation:
    return InferenceSession(model, options).explain()


def verify(
    model: FilePath | bytes, inputs: Feeds | None = None, options: SessionOptions | None = None
) -> Verification:
    return InferenceSession(model, options).verify(inputs)


def replace_onnxruntime() -> None:
    """Makes later imports of onnxruntime, in any library, give this package."""
    for name in ("", ".capi", ".capi.onnxruntime_pybind11_state"):
        sys.modules["onnxruntime" + name] = importlib.import_module(__name__ + name)
    sys.modules["onnxruntime.capi._pybind_state"] = sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"]


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """No effect: there is no log."""


def set_default_logger_verbosity(level: int) -> None:
    """No effect."""


def enable_telemetry_events() -> None:
    """No effect: there is no telemetry."""


def disable_telemetry_events() -> None:
    """No effect."""
