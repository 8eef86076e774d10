"""Session and run options. Those with no effect let programs for onnxruntime run unchanged."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeAlias

from opsmith import _core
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
    enable_profiling: bool = False
    profile_file_prefix: str = ""
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = True
    use_per_session_threads: bool = True
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, repr=False)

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
        """No effect: one compile serves every size. `shapes` fixes sizes."""

    def add_free_dimension_override_by_denotation(self, dim_denotation: str, dim_value: int) -> None:
        """No effect."""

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
        settings.threads = self.threads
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


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False  # A run that starts while it is set fails.

    # No effect.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]
