"""onnxruntime's execution providers, as a session's device."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from opsmith import _core
from opsmith._errors import Error
from opsmith._options import SessionOptions

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None


def available_providers() -> list[str]:
    """CUDA's kernels have only been emulated, so a library that takes the first provider gets the CPU."""
    return [CPU_PROVIDER, CUDA_PROVIDER] if _core.has_device("cuda") else [CPU_PROVIDER]


def with_options(providers: Providers, provider_options: ProviderOptions) -> dict[str, Mapping[str, Any]]:
    """By name, in order. Options come beside each name, or in a list of their own."""
    listed = [providers] if isinstance(providers, str) else providers or ()
    own = itertools.chain(provider_options or (), itertools.repeat({}))
    return dict(
        (each, options) if isinstance(each, str) else each for each, options in zip(listed, own, strict=False)
    )


def _number(options: Mapping[str, Any], key: str, default: int, limit: int) -> int:
    text = str(options.get(key, default))
    if not text.isdecimal() or int(text) >= limit:
        raise Error(f"{CUDA_PROVIDER}: got `{text}` for {key}, expected a number from 0")
    return int(text)


def on_first_available(options: SessionOptions, providers: Mapping[str, Mapping[str, Any]]) -> SessionOptions:
    first = next((name for name in providers if name in (CPU_PROVIDER, CUDA_PROVIDER)), None)
    if first != CUDA_PROVIDER or not _core.has_device("cuda"):
        return options
    return replace(
        options,
        device="cuda",
        device_id=_number(providers[first], "device_id", options.device_id, 2**31),
        cuda_stream=_number(providers[first], "user_compute_stream", options.cuda_stream, 2**64),
    )


def providers_of(options: SessionOptions) -> dict[str, dict[str, str]]:
    if options.device != "cuda" or not _core.can_use_device("cuda", options.device_id):
        return {CPU_PROVIDER: {}}
    cuda = {"device_id": str(options.device_id), "user_compute_stream": str(options.cuda_stream)}
    return {CUDA_PROVIDER: cuda, CPU_PROVIDER: {}}
