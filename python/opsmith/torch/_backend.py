"""`torch.compile(backend="opsmith")`.

Dynamo  ->  AOTAutograd  ->  graphs of ATen  ->  _partition: what we run, and what PyTorch does
                                             ->  _segment: each of our parts as a session
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from opsmith.torch._partition import partitioned
from opsmith.torch.aten import TRANSLATIONS

# These are core operators, but their decompositions fuse as well as formulas of our own would.
ALSO_DECOMPOSED = """_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm
    _native_batch_norm_legit_no_training native_batch_norm_backward native_layer_norm_backward elu addmv
    native_group_norm_backward upsample_nearest2d upsample_bilinear2d reflection_pad1d reflection_pad2d
    replication_pad2d _adaptive_avg_pool2d linalg_vector_norm""".split()  # noqa: SIM905


@functools.cache
def _decompositions() -> dict[Any, Any]:
    table = {
        **core_aten_decompositions(),
        **get_decompositions([getattr(torch.ops.aten, name) for name in ALSO_DECOMPOSED]),
    }
    return {op: rule for op, rule in table.items() if op.name().partition(".")[0] not in TRANSLATIONS}


def _compiled(module: Any, examples: Sequence[Any], packs_parameters: bool = False) -> Callable[..., Any]:
    parameters: set[int] = set()
    if packs_parameters:
        facts = torch._guards.TracingContext.get().fw_metadata
        parameters = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
    return make_boxed_func(partitioned(module, parameters).forward)  # type: ignore[no-any-return]


def backend(module: Any, examples: Sequence[Any], **options: object) -> Callable[..., Any]:
    """What `torch.compile` calls for `backend="opsmith"`."""
    compiler = aot_autograd(
        fw_compiler=_compiled,
        inference_compiler=functools.partial(_compiled, packs_parameters=True),
        decompositions=_decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )
    return compiler(module, examples)  # type: ignore[no-any-return]
