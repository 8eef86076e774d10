"""Products, norms and attention, which are kept whole so that they are scheduled as such."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from opsmith import dsl
from opsmith._errors import Error
from opsmith.dsl import Tensor
from opsmith.torch.aten.common import Type, along, computed, element_at, translates, wide_dtype, widened
from opsmith.torch.aten.reductions import moments


@translates("mm", "bmm")
def _product(out: Type, x: Tensor, mat2: Tensor) -> Tensor:
    return dsl.matmul(x, mat2)


@translates("addmm")
def _addmm(out: Type, x: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
    dtype = wide_dtype(out.dtype)
    product = dsl.matmul(mat1, mat2, dst_dtype=dtype)

    def element(*i: Any) -> Any:
        scaled = product(*i) if alpha == 1 else product(*i) * dsl.constant(alpha, dtype)
        bias = element_at(x, i, dtype)
        return scaled if beta == 0 else scaled + (bias if beta == 1 else bias * dsl.constant(beta, dtype))

    return computed(out.shape, element)


def _standardised(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    mean, centred, squares = moments(widened(x), axes)
    scale = dsl.rsqrt(squares / dsl.cast(math.prod(x.shape[axis] for axis in axes), squares.dtype) + eps)
    return centred * scale, mean, scale


def _weighted(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    y = y if weight is None else y * weight.astype(y.dtype)
    return y if bias is None else y + bias.astype(y.dtype)


@translates("native_layer_norm")
def _layer_norm(
    out: Any,
    x: Tensor,
    normalized_shape: Sequence[Any],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Tensor]:
    if 0 in x.shape:
        raise Error("got a tensor with no elements")
    y, mean, scale = _standardised(x, range(x.rank - len(normalized_shape), x.rank), eps)
    return [_weighted(y, weight, bias), mean, scale]


@translates("native_group_norm")
def _group_norm(
    out: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, group: int, eps: float, **sizes: object
) -> list[Tensor]:
    grouped = dsl.reshape(x, [x.shape[0], group, x.shape[1] // group, *x.shape[2:]])
    y, mean, scale = _standardised(grouped, range(2, grouped.rank), eps)
    weight, bias = (None if each is None else along(each, 1, x.rank) for each in (weight, bias))
    return [
        _weighted(dsl.reshape(y, x.shape), weight, bias),
        *(dsl.reshape(each, out[1].shape) for each in (mean, scale)),
    ]


def _for_each_head(x: Tensor, heads: Any) -> Tensor:
    """Several heads of queries may share one of keys."""
    if x.shape[1] == heads:
        return widened(x)
    return widened(
        computed([x.shape[0], heads, *x.shape[2:]], lambda b, h, *i: x(b, h // (heads // x.shape[1]), *i))
    )


def _scale_of(query: Tensor, scale: float | None) -> Any:
    return (
        dsl.rsqrt(dsl.cast(query.shape[-1], "float64")).astype(wide_dtype(query.dtype))
        if scale is None
        else scale
    )


def _scores(query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: Any) -> Tensor:
    product = dsl.matmul(widened(query), key, trans_b=True)

    def element(*i: Any) -> Any:
        score = product(*i) * scale
        score = score if mask is None else score + element_at(mask, i, score.dtype)
        return dsl.select(i[3] <= i[2], score, -math.inf) if is_causal else score

    return computed(product.shape, element)


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    out: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> list[Tensor]:
    """A row that is all masked gives 0."""
    if dropout_p != 0:
        raise Error("got dropout")
    keys, values = (_for_each_head(x, query.shape[1]) for x in (key, value))
    scores = _scores(query, keys, is_causal, attn_mask, _scale_of(query, scale))
    peak = dsl.reduce_max(scores, -1, keepdims=True)
    if attn_mask is not None:
        peak = dsl.where(peak == -math.inf, 0, peak)
    weights = dsl.exp(scores - peak)
    total = dsl.reduce_sum(weights, -1, keepdims=True)
    total = total if attn_mask is None else dsl.max(total, 1)
    return [dsl.matmul(weights * (1 / total), values), dsl.reshape(peak + dsl.log(total), out[1].shape)]


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    types: Any,
    /,
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> list[Tensor]:
    if dropout_p != 0:
        raise Error("got dropout")
    heads, factor, cotangent = query.shape[1], _scale_of(query, scale), widened(grad_out)
    keys, values = (_for_each_head(x, heads) for x in (key, value))
    weights = dsl.exp(_scores(query, keys, is_causal, attn_mask, factor) - logsumexp[..., None])
    mean = dsl.reduce_sum(cotangent * widened(out), -1, keepdims=True)
    of_scores = weights * (dsl.matmul(cotangent, values, trans_b=True) - mean) * factor

    def shared(x: Tensor) -> Tensor:
        return dsl.reshape(x, [x.shape[0], key.shape[1], heads // key.shape[1], *x.shape[2:]]).sum(2)

    return [
        dsl.matmul(of_scores, keys),
        shared(dsl.matmul(of_scores, widened(query), trans_a=True)),
        shared(dsl.matmul(weights, cotangent, trans_a=True)),
    ]
