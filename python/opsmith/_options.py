"""Session and run options. Those with no effect let programs for onnxruntime run unchanged."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from opsmith import _core
from opsmith._arrays import Array, OrtValue
from opsmith._errors import Error

FilePath: TypeAlias = str | os.PathLike[str]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


_DEFAULTS = _core.Settings()
_ERRORS_ONLY = 3  # Among the severities of a log.


@dataclass(slots=True)
class SessionOptions:
    """The command's flags, and onnxruntime's options."""

    ops: list[FilePath] = field(default_factory=list)
    shapes: dict[str, Sequence[int | str]] = field(default_factory=dict)
    values: dict[str, object] = field(default_factory=dict)
    impl_mode: str = _DEFAULTS.impl_mode
    op_precision: dict[str, str] = field(default_factory=dict)
    target: str | Sequence[str] = "host"
    device: str = _DEFAULTS.device
    threads: int = _DEFAULTS.threads
    no_fusion: bool = _DEFAULTS.no_fusion
    fusion_switch_file: FilePath = _DEFAULTS.fusion_switch_file
    save_graphs: int = _DEFAULTS.save_graphs
    save_graphs_path: FilePath = _DEFAULTS.save_graphs_path
    ir_source: str = _DEFAULTS.ir_source
    # An operator's name, or that and its attributes.
    replace: dict[FilePath, str | tuple[str, Mapping[str, object]]] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    # A kernel's knobs, or their file.
    schedules: dict[str, Mapping[str, int] | FilePath] = field(default_factory=dict)
    # For a decoder: outputs, and the input that each becomes.
    feed_back: dict[str, str] = field(default_factory=dict)
    # Whether it is an error if none of the model can run on `device`.
    require_device: bool = field(default=_DEFAULTS.require_device, kw_only=True)
    # Which of the devices of that kind, and a `CUstream` of its own, as a number.
    device_id: int = field(default=0, kw_only=True)
    cuda_stream: int = field(default=0, kw_only=True)
    # The cache's folder. An empty string turns it off.
    cache_dir: FilePath | None = field(default=None, kw_only=True)

    # No effect.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False  # But this has: see `end_profiling`.
    profile_file_prefix: str = ""
    optimized_model_filepath: str = ""  # It is a warning.
    use_deterministic_compute: bool = True
    use_per_session_threads: bool = True
    log_severity_level: int = 2  # From 3 up, a long compile is not logged.
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)
    _external_names: set[str] = field(default_factory=set, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, repr=False)

    @property
    def intra_op_num_threads(self) -> int:
        return self.threads

    @intra_op_num_threads.setter
    def intra_op_num_threads(self, count: int) -> None:
        self.threads = count

    def register_custom_ops_library(self, path: FilePath) -> None:
        """Takes what `--ops` takes: a `.cpp` file, a `.py` file or a shared library."""
        _core.load_operators([*self.ops, path], self._cache_dir())
        self.ops.append(path)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise Error(f"got the config key `{key}`, expected one that has been added")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        self._sizes_by_name[dim_name] = dim_value

    def add_free_dimension_override_by_denotation(self, dim_denotation: str, dim_value: int) -> None:
        self._sizes_by_denotation[dim_denotation] = dim_value

    def add_initializer(self, name: str, ort_value: OrtValue | Array) -> None:
        """A session copies it when it opens, and uses it in the place of the model's own."""
        self._initializers[name] = ort_value.numpy() if hasattr(ort_value, "numpy") else np.asarray(ort_value)

    def add_external_initializers(self, names: Sequence[str], ort_values: Sequence[OrtValue | Array]) -> None:
        """The same for those in side files, which then need not exist."""
        if len(names) != len(ort_values):
            raise Error(f"got {len(names)} names and {len(ort_values)} values, expected as many of each")
        for name, value in zip(names, ort_values, strict=True):
            self.add_initializer(name, value)
        self._external_names.update(names)

    def _is_quiet(self) -> bool:
        return self.log_severity_level >= _ERRORS_ONLY

    def _side_file_folder(self) -> str:
        return self._entries.get("session.model_external_initializers_file_folder_path", "")

    def _cache_dir(self) -> str | None:
        return None if self.cache_dir is None else os.fspath(self.cache_dir)

    def _settings(self) -> _core.Settings:
        settings = _core.Settings()
        settings.ops = [os.fspath(path) for path in self.ops]
        settings.shapes = [f"{name}={','.join(map(str, shape))}" for name, shape in self.shapes.items()]
        settings.impl_mode = self.impl_mode
        settings.op_precision = [f"{op}={mode}" for op, mode in self.op_precision.items()]
        settings.feed_back = [f"{output}={name}" for output, name in self.feed_back.items()]
        settings.targets = self.target.split(",") if isinstance(self.target, str) else list(self.target)
        settings.device = self.device
        settings.require_device = self.require_device
        settings.device_id, settings.cuda_stream = self.device_id, self.cuda_stream
        settings.threads = 0 if self.threads == -1 else self.threads
        settings.no_fusion = self.no_fusion
        settings.fusion_switch_file = os.fspath(self.fusion_switch_file)
        settings.save_graphs = self.save_graphs
        settings.save_graphs_path = os.fspath(self.save_graphs_path)
        settings.ir_source = self.ir_source
        settings.cache_dir = self._cache_dir()
        settings.outputs = [self.outputs] if isinstance(self.outputs, str) else list(self.outputs)
        settings.schedules = [
            f"{kernel}={os.fspath(file)}"
            for kernel, file in self.schedules.items()
            if not isinstance(file, Mapping)
        ]
        return settings

    def _values(self) -> dict[str, object]:
        return dict(self.values)

    def _knobs(self) -> dict[str, dict[str, int]]:
        return {kernel: dict(knobs) for kernel, knobs in self.schedules.items() if isinstance(knobs, Mapping)}

    def _replacements(self) -> list[tuple[str, str, dict[str, object]]]:
        calls = {what: (op, {}) if isinstance(op, str) else op for what, op in self.replace.items()}
        return [(os.fspath(what), op, dict(attributes)) for what, (op, attributes) in calls.items()]


class RunOptions:
    """Only `terminate` has an effect. Any thread may set it, and a run then fails before its next kernel."""

    def __init__(
        self,
        terminate: bool = False,
        log_severity_level: int = -1,
        log_verbosity_level: int = 0,
        logid: str = "",
        only_execute_path_to_fetches: bool = False,
    ) -> None:
        self._stop = _core.StopFlag()
        self._mirror: Any = None
        self._entries: dict[str, str] = {}
        self.terminate = terminate
        self.log_severity_level = log_severity_level
        self.log_verbosity_level = log_verbosity_level
        self.logid = logid
        self.only_execute_path_to_fetches = only_execute_path_to_fetches

    @property
    def terminate(self) -> bool:
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)
        if self._mirror is not None:
            self._mirror.terminate = bool(value)

    def _mirrored_in(self, kind: Callable[[], Any]) -> Any:
        """onnxruntime's own options, which follow these."""
        self._mirror = self._mirror or kind()
        self._mirror.terminate = self.terminate
        return self._mirror

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]
