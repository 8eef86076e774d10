from __future__ import annotations

import json
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opsmith import _core
from opsmith._arrays import Array, OrtValue
from opsmith._binding import IOBinding
from opsmith._boundary import Boundary, Info
from opsmith._devices import DeviceValue, on_device
from opsmith._errors import Error
from opsmith._graphs import GraphBuilder
from opsmith._options import FilePath, RunOptions, SessionOptions
from opsmith._profiles import Profile
from opsmith._providers import (
    CPU_PROVIDER,
    CUDA_PROVIDER,
    ProviderOptions,
    Providers,
    available_providers,
    on_first_available,
    providers_of,
    with_options,
)

Feeds: TypeAlias = Mapping[str, object]
Source: TypeAlias = FilePath | bytes | GraphBuilder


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
class ReplacedNode:
    """A node that `SessionOptions.replace` made, and the tensors that it gives."""

    what: str
    op: str
    name: str
    outputs: list[str]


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
    first_nan: str | None = None  # The first node that makes one, which is no failure.

    def __bool__(self) -> bool:
        return self.node is None

    def __str__(self) -> str:
        return self.report


def _on_fields(callback: StepCallback | None) -> Callable[..., bool] | None:
    if callback is None:
        return None

    def goes_on(*fields: Any) -> bool:
        verdict = callback(Step(*fields))
        return verdict is None or bool(verdict)

    return goes_on


class Decoder:
    """Runs a session's model step by step, and keeps what `SessionOptions.feed_back` passes on."""

    def __init__(self, session: InferenceSession) -> None:
        self._handle = _core.Decoder(session._handle)

    def step(self, input_feed: Feeds) -> dict[str, Array]:
        """Takes the inputs that are not fed back, and returns such outputs, by name."""
        return self._handle.step(dict(input_feed))

    @property
    def length(self) -> int:
        """The positions in the longest cache."""
        return self._handle.length()

    def reset(self) -> None:
        """Forgets every step."""
        self._handle.reset()


class InferenceSession:
    """Compiles an ONNX model or a graph, or opens an `.osm` file. Many threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **ignored: object,
    ) -> None:
        wanted = with_options(providers, provider_options)
        self._options = on_first_available(sess_options or SessionOptions(), wanted)
        for name in wanted:
            if name != CPU_PROVIDER and name not in available_providers():
                warnings.warn(f"the provider {name} is not available, so it is not used", stacklevel=2)
        # Libraries read these of onnxruntime's.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._sess_options = self._options
        self._profile = Profile(self._options.profile_file_prefix) if self._options.enable_profiling else None
        self._adopt(self._open(path_or_bytes))

    def _open(self, source: Source) -> _core.Handle:
        if self._options.optimized_model_filepath:
            warnings.warn(
                "`optimized_model_filepath` is not written; "
                "`opsmith.compile(model, output)` writes a compiled model",
                stacklevel=3,
            )
        if isinstance(source, bytes | bytearray | memoryview):
            return _core.open_bytes(bytes(source), self._options._side_file_folder(), self._options)
        if isinstance(source, str | os.PathLike):
            return _core.open_file(source, self._options)
        if isinstance(source, GraphBuilder):
            return _core.open_graph(source, self._options)
        raise TypeError(f"got a {type(source).__name__}, expected a model's path or its bytes")

    def _adopt(self, handle: _core.Handle) -> None:
        strings, values = handle.spelled_out()
        self._handle = handle
        self._boundary = Boundary(strings, values, handle.inputs()) if values else None
        self._output_names = [output.name for output in self.get_outputs()]

    def _tensors_for(self, feeds: Feeds | None) -> dict[str, object]:
        if self._boundary is None or not feeds:
            return dict(feeds or {})
        return self._boundary.tensors_for(feeds, self._boundary.new_strings())

    def _declared(self, infos: list[Info], is_output: bool) -> list[NodeArg]:
        return [
            NodeArg(*info)
            for info in (self._boundary.declared(infos, is_output) if self._boundary else infos)
        ]

    def __reduce__(self) -> tuple[type[InferenceSession], tuple[bytes, SessionOptions]]:
        """It pickles as its `.osm` file, so the other side needs no compile and none of the operators."""
        options = SessionOptions(
            threads=self._options.threads, device=self._options.device, device_id=self._options.device_id
        )
        return InferenceSession, (self._handle.contents(), options)

    def save(self, path: FilePath) -> None:
        """Writes an `.osm` file. If that fails, an earlier file stays as it was."""
        self._handle.save(path)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
        *,
        before: StepCallback | None = None,
        after: StepCallback | None = None,
    ) -> list[Any]:
        """Returns new arrays, or none if a callback, which sees each kernel, stops it by returning False."""
        self._check_run(output_names, run_options)
        feeds = input_feed if type(input_feed) is dict else dict(input_feed)
        if self._options.device != "cpu":
            arrays = self._on_device(feeds)
            if arrays and before is None and after is None and self._boundary is None:
                return [value.numpy() for value in self._run_on_device(output_names, feeds, {})]
            feeds = feeds | {name: array.to_host() for name, array in arrays.items()}
        names = output_names or self._output_names
        if self._boundary is None:
            results = self._run_tensors(feeds, run_options, before, after)
            return [results[name] for name in names] if results else []
        strings = self._boundary.new_strings()
        results = self._run_tensors(self._boundary.tensors_for(feeds, strings), run_options, before, after)
        return [self._boundary.value_of(name, results, strings) for name in names] if results else []

    def _run_tensors(
        self,
        feeds: dict[str, object],
        options: RunOptions | None,
        before: StepCallback | None,
        after: StepCallback | None,
    ) -> dict[str, Array]:
        stop, profile = options._stop if options else None, self._profile
        if profile is None:
            return self._handle.run(feeds, _on_fields(before), _on_fields(after), stop, None)
        start, times = time.monotonic(), _core.KernelTimes()
        results = self._handle.run(feeds, _on_fields(before), _on_fields(after), stop, times)
        profile.add_run(start, times.all)
        return results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Feeds,
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """If any input is on the session's GPU, the outputs stay there."""
        if self._options.device != "cpu" and self._on_device(input_dict_ort_values):
            self._check_run(output_names, run_options)
            return self._run_on_device(output_names, input_dict_ort_values, {})
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def _check_run(self, output_names: Sequence[str] | None, run_options: RunOptions | None) -> None:
        for name in output_names or ():
            if name not in self._output_names:
                raise Error(f"got the output `{name}`, expected one of [{', '.join(self._output_names)}]")
        if run_options is not None and run_options.terminate:
            raise Error("the run was stopped, since `terminate` is set in its options")

    @staticmethod
    def _on_device(values: Feeds) -> dict[str, _core.DeviceArray]:
        arrays = {name: on_device(value, f"`{name}`") for name, value in values.items()}
        return {name: array for name, array in arrays.items() if array is not None}

    def _run_on_device(
        self, output_names: Sequence[str] | None, feeds: Feeds, outputs: Feeds
    ) -> list[OrtValue]:
        arrays = self._on_device(feeds)
        on_host = {name: value for name, value in feeds.items() if name not in arrays}
        results = self._handle.run_on_device(on_host, arrays, self._on_device(outputs))
        return [DeviceValue(results[name]) for name in output_names or self._output_names]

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
        names, device = list(iobinding._destinations), self._options.device
        if device != "cpu" and device in iobinding._devices_of_outputs():
            self._check_run(names, run_options)
            iobinding._deliver(self._run_on_device(names, iobinding._inputs, iobinding._destinations))
        else:
            iobinding._deliver(self.run_with_ort_values(names, iobinding._inputs, run_options))

    def explain(self, input_feed: Feeds | None = None) -> Explanation:
        """What fused, what did not, and why. It needs only the inputs that decide the graph's structure."""
        return Explanation(*self._handle.explain(self._tensors_for(input_feed)))

    def explain_kernel(self, kernel: str, show: str = "formula", input_feed: Feeds | None = None) -> str:
        """One kernel's `formula`, `schedule`, `loops` or `asm`. It goes by its name, or by a node's."""
        return self._handle.show(kernel, show, self._tensors_for(input_feed))

    def verify(
        self,
        input_feed: Feeds | None = None,
        *,
        expect: Feeds | None = None,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Verification:
        """Compares fused against unfused against the interpreter. Inputs that are not given are made up.

        It also compares with the model as it was before any replacement, and with the tensors in `expect`.
        """
        return Verification(
            *self._handle.verify(self._tensors_for(input_feed), dict(expect or {}), rtol, atol)
        )

    @property
    def replaced_nodes(self) -> list[ReplacedNode]:
        return [ReplacedNode(*fields) for fields in self._handle.replaced_nodes()]

    @property
    def compile_count(self) -> int:
        return self._handle.compile_count()

    def get_inputs(self) -> list[NodeArg]:
        return self._declared(self._handle.inputs(), is_output=False)

    def get_outputs(self) -> list[NodeArg]:
        return self._declared(self._handle.outputs(), is_output=True)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(*info) for info in self._handle.initializers()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._handle.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(providers_of(self._options))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return providers_of(self._options)

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """A session keeps the device and the stream that it was made for."""
        wanted = with_options(providers, provider_options)
        for name in wanted:
            if name not in self.get_providers():
                warnings.warn(f"the provider {name} is not available, so it is not used", stacklevel=2)
        if (
            CUDA_PROVIDER in self.get_providers()
            and providers_of(on_first_available(self._options, wanted)) != self.get_provider_options()
        ):
            raise Error(
                "got another `device_id` or stream than the session's, expected a new session for those"
            )

    def enable_fallback(self) -> None:
        """No effect."""

    def disable_fallback(self) -> None:
        """No effect."""

    def end_profiling(self) -> str:
        """Writes the trace that `enable_profiling` asked for, and returns its path."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0
