"""The session that stands in for onnxruntime's. A model that opsmith refuses runs in the real one."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from opsmith import _options, _session
from opsmith._arrays import OrtValue
from opsmith._errors import Error
from opsmith._options import FilePath, RunOptions
from opsmith._providers import CPU_PROVIDER
from opsmith._session import Feeds, Source, StepCallback

onnxruntime: ModuleType | None = None  # The real one, where it may be used.

PLAIN_OPTIONS = (
    "inter_op_num_threads",
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "enable_profiling",
    "profile_file_prefix",
    "log_severity_level",
)


@dataclass(slots=True)
class SessionOptions(_options.SessionOptions):
    _their_libraries: dict[str, str] = field(
        default_factory=dict, repr=False
    )  # With why each does not load here.

    def register_custom_ops_library(self, path: FilePath) -> None:
        try:
            _options.SessionOptions.register_custom_ops_library(self, path)
        except Error as error:
            if onnxruntime is None or os.fspath(path).endswith((".py", ".cpp")) or not os.path.exists(path):
                raise
            self._their_libraries[os.fspath(path)] = str(error)


def their_options(real: ModuleType, ours: _options.SessionOptions) -> Any:
    theirs = real.SessionOptions()
    theirs.intra_op_num_threads = max(ours.threads, 0)
    theirs.graph_optimization_level = real.GraphOptimizationLevel(int(ours.graph_optimization_level))
    theirs.optimized_model_filepath = os.fspath(ours.optimized_model_filepath)
    for name in PLAIN_OPTIONS:
        setattr(theirs, name, getattr(ours, name))
    for key, value in ours._entries.items():
        theirs.add_session_config_entry(key, value)
    for name, size in ours._sizes_by_name.items():
        theirs.add_free_dimension_override_by_name(name, size)
    for name, size in ours._sizes_by_denotation.items():
        theirs.add_free_dimension_override_by_denotation(name, size)
    for path in getattr(ours, "_their_libraries", ()):
        theirs.register_custom_ops_library(path)
    return theirs


@contextlib.contextmanager
def as_our_errors() -> Iterator[None]:
    """A program's `except` clauses now name ours."""
    try:
        yield
    except Exception as error:
        raise Error(str(error)) from error


class TheirHandle:
    """As much of a compiled session as onnxruntime's has."""

    def __init__(self, real: ModuleType, source: Any, ours: _options.SessionOptions) -> None:
        self._real, options = real, their_options(real, ours)
        self._arrays = {
            name: real.OrtValue.ortvalue_from_numpy(array) for name, array in ours._initializers.items()
        }
        for name, value in self._arrays.items():
            if name in ours._external_names:
                options.add_external_initializers([name], [value])
            else:
                options.add_initializer(name, value)
        self.session = real.InferenceSession(source, options, providers=[CPU_PROVIDER])

    def run_as_given(self, names: Sequence[str] | None, feeds: Feeds, ours: RunOptions | None) -> list[Any]:
        arrays = {
            name: value.numpy() if isinstance(value, OrtValue) else value for name, value in feeds.items()
        }
        theirs = ours._mirrored_in(self._real.RunOptions) if ours else None
        with as_our_errors():
            return list(self.session.run(names, arrays, theirs))

    def inputs(self) -> list[Any]:
        return [(each.name, each.type, each.shape) for each in self.session.get_inputs()]

    def outputs(self) -> list[Any]:
        return [(each.name, each.type, each.shape) for each in self.session.get_outputs()]

    def initializers(self) -> list[Any]:
        return [(each.name, each.type, each.shape) for each in self.session.get_overridable_initializers()]

    def metadata(self) -> list[Any]:
        return [
            getattr(self.session.get_modelmeta(), name)
            for name in _session.ModelMetadata.__dataclass_fields__
        ]

    def spelled_out(self) -> tuple[list[bytes], list[Any]]:
        return [], []

    def compile_count(self) -> int:
        return 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Error(
            f"got a call for `{name}` of a model that runs in onnxruntime, expected one that opsmith compiled"
        )


class InferenceSession(_session.InferenceSession):
    _uncompiled: Any = None  # Its source, until a first run has shown whether it is refused.

    def _open(self, source: Source) -> Any:
        reasons = list(getattr(self._options, "_their_libraries", {}).values())
        if self._options.optimized_model_filepath:
            reasons.append("`optimized_model_filepath` asks for a file that only onnxruntime writes")
        if reasons and onnxruntime is not None:
            with as_our_errors():
                return self._their_handle(onnxruntime, source, reasons[0])
        try:
            handle = super()._open(source)
        except RuntimeError as error:
            return self._in_place_of(error, source)
        if onnxruntime is not None and handle.compile_count() == 0:
            self._uncompiled = source
        return handle

    def _in_place_of(self, error: RuntimeError, source: Any) -> Any:
        """A model that both refuse has our error. So does one that is given options which are only ours."""
        options = self._options
        if onnxruntime is not None and not (
            options.values
            or options.replace
            or options.outputs
            or options.feed_back
            or options.require_device
        ):
            with contextlib.suppress(Exception):
                return self._their_handle(onnxruntime, source, str(error))
        raise error

    def _their_handle(self, real: ModuleType, source: Any, reason: str) -> TheirHandle:
        handle = TheirHandle(real, source, self._options)
        warnings.warn(f"this model runs in onnxruntime, and not in opsmith: {reason}", stacklevel=5)
        return handle

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
        *,
        before: StepCallback | None = None,
        after: StepCallback | None = None,
    ) -> list[Any]:
        handle: Any = self._handle
        if isinstance(handle, TheirHandle):
            return handle.run_as_given(output_names, input_feed, run_options)
        source = self._uncompiled
        try:
            results = super().run(output_names, input_feed, run_options, before=before, after=after)
        except RuntimeError as error:
            if source is None or not handle.has_refused():
                raise
            self._adopt(self._in_place_of(error, source))
            return self.run(output_names, input_feed, run_options)
        self._uncompiled = None
        return results

    def end_profiling(self) -> str:
        handle: Any = self._handle
        return (
            str(handle.session.end_profiling())
            if isinstance(handle, TheirHandle)
            else super().end_profiling()
        )
