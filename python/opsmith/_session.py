from __future__ import annotations

import json
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opsmith import _core
from opsmith._arrays import Array, OrtValue, RawArrays, from_raw, to_raw
from opsmith._binding import IOBinding
from opsmith._errors import Error
from opsmith._options import FilePath, RunOptions, SessionOptions

CPU_PROVIDER = "CPUExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
Feeds: TypeAlias = Mapping[str, object]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Step:
    """One kernel's launch, with copies of its arrays. Before it has run, its outputs mean nothing."""

    name: str
    nodes: list[str]
    inputs: dict[str, Array]
    outputs: dict[str, Array]


StepCallback: TypeAlias = Callable[[Step], bool | None]


class Explanation(dict[str, Any]):
    """What `opsmith explain --json` prints. As a string, it is what the command prints without that flag."""

    def __init__(self, data: str, text: str) -> None:
        super().__init__(json.loads(data))
        self._text = text

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Verification:
    """True if no node differs."""

    node: str | None  # The first that does.
    report: str

    def __bool__(self) -> bool:
        return self.node is None

    def __str__(self) -> str:
        return self.report


def _on_raw_arrays(
    callback: StepCallback | None,
) -> Callable[[str, list[str], RawArrays, RawArrays], bool] | None:
    if callback is None:
        return None

    def goes_on(name: str, nodes: list[str], inputs: RawArrays, outputs: RawArrays) -> bool:
        verdict = callback(Step(name, nodes, from_raw(inputs), from_raw(outputs)))
        return verdict is None or bool(verdict)

    return goes_on


class InferenceSession:
    """Compiles an ONNX model, or opens an `.osm` file. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **ignored: object,
    ) -> None:
        self.set_providers(providers, provider_options)
        self._options = sess_options or SessionOptions()
        settings, values = self._options._settings(), to_raw(self._options.values, {})
        if isinstance(path_or_bytes, bytes):
            self._handle = _core.open_bytes(
                path_or_bytes, self._options._side_file_folder(), settings, values
            )
        elif isinstance(path_or_bytes, str | os.PathLike):
            self._handle = _core.open_file(path_or_bytes, settings, values)
        else:
            raise TypeError(f"got a {type(path_or_bytes).__name__}, expected a model's path or its bytes")
        self._dtypes = {
            name: dtype for name, _, _, dtype in self._handle.inputs() + self._handle.initializers()
        }
        self._output_names = [output.name for output in self.get_outputs()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
        *,
        before: StepCallback | None = None,
        after: StepCallback | None = None,
    ) -> list[Array]:
        """Returns new arrays, or none if a callback, which sees each kernel, stops it by returning False."""
        for name in output_names or ():
            if name not in self._output_names:
                raise Error(f"got the output `{name}`, expected one of [{', '.join(self._output_names)}]")
        if run_options is not None and run_options.terminate:
            raise Error("the run was stopped, since `terminate` is set in its options")
        if before is None and after is None and type(input_feed) is dict:
            results = self._handle.run_plain(input_feed, np.ndarray)
            if results is not None and output_names:
                return [results[self._output_names.index(name)] for name in output_names]
            if results is not None:
                return results
        outputs = from_raw(
            self._handle.run(to_raw(input_feed, self._dtypes), _on_raw_arrays(before), _on_raw_arrays(after))
        )
        return [outputs[name] for name in output_names or self._output_names] if outputs else []

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Feeds,
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Array], Any, str], None],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, error message)`."""

        def work() -> None:
            try:
                outputs, message = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._destinations:
            raise Error("got a binding with no outputs, expected at least one")
        iobinding._deliver(self.run(list(iobinding._destinations), iobinding._inputs, run_options))

    def explain(self, input_feed: Feeds | None = None) -> Explanation:
        """What fused, what did not, and why. It needs only the inputs that decide the graph's structure."""
        return Explanation(*self._handle.explain(to_raw(input_feed or {}, self._dtypes)))

    def verify(self, input_feed: Feeds | None = None) -> Verification:
        """Compares fused against unfused against the interpreter. Inputs that are not given are made up."""
        return Verification(*self._handle.verify(to_raw(input_feed or {}, self._dtypes)))

    @property
    def compile_count(self) -> int:
        return self._handle.compile_count()

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(*info[:3]) for info in self._handle.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(*info[:3]) for info in self._handle.outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(*info[:3]) for info in self._handle.initializers()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._handle.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != CPU_PROVIDER:
                warnings.warn(
                    f"the provider {name} is not available, so the model runs on the CPU", stacklevel=3
                )

    def enable_fallback(self) -> None:
        """No effect."""

    def disable_fallback(self) -> None:
        """No effect."""

    def end_profiling(self) -> str:
        """No effect. `opsmith bench --trace` writes a trace."""
        return ""
