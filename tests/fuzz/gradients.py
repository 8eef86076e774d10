"""Holds a formula's gradient to finite differences in f64, and its kernel to the interpreter."""

import numpy as np

from opsmith import dsl

STEP = 2.0**-20


class WrongGradientError(Exception):
    pass


def slope_fault(outputs, gradients, feeds, weights, random):
    """Along one random direction for each input. Nothing is learnt from values that are not finite."""
    for x, gradient in gradients.items():
        direction = random.uniform(-1, 1, feeds[x].shape)
        ahead, behind = (
            dsl.interpret(outputs, feeds | {x: np.asarray(feeds[x] + step * direction)})
            for step in (STEP, -STEP)
        )
        slope = sum(np.sum((a - b) * w) for a, b, w in zip(ahead, behind, weights, strict=True)) / (2 * STEP)
        rounding = sum(np.abs(a * w).sum() for a, w in zip(ahead, weights, strict=True)) * 2.0**-46 / STEP
        terms = gradient * direction
        if np.isfinite(slope) and not abs(terms.sum() - slope) <= 1e-5 * np.abs(terms).sum() + rounding:
            return f"the gradient of {x.name} gives the slope {terms.sum()}, expected {slope}"
    return None


def check_gradient(outputs, feeds, guard=np.asarray, **config):
    """Returns the backward kernel. A step may cross a kink, so only a fault along every direction counts."""
    random = np.random.default_rng(1)
    floats = [x for x in feeds if x.dtype == "float64"]
    cotangents = [dsl.placeholder(y.shape, y.dtype, f"cotangent{i}") for i, y in enumerate(outputs)]
    gradients = dsl.vjp(outputs, floats, cotangents)
    weights = [np.asarray(random.uniform(-1, 1, y.shape)) for y in dsl.interpret(outputs, feeds)]
    given = feeds | dict(zip(cotangents, weights, strict=True))
    expected = dsl.interpret(gradients, given)
    by_input = dict(zip(floats, expected, strict=True))
    faults = (slope_fault(outputs, by_input, feeds, weights, random) for _ in range(3))
    if (fault := next(faults)) and all(faults):
        raise WrongGradientError(fault)

    arguments = [*given, *gradients]
    kernel = dsl.build(dsl.auto_schedule(gradients), tensor_list=arguments, output_dir=None, **config)
    results = [guard(np.full_like(x, 77)) for x in expected]
    kernel(*map(guard, given.values()), *results)
    for x, got, want in zip(floats, results, expected, strict=True):
        if np.isfinite(want).all() and not np.allclose(got, want, 0, 1e-9 * np.abs(want).max(initial=1)):
            raise WrongGradientError(
                f"the kernel's gradient of {x.name} is off by {np.abs(got - want).max()}"
            )
    return kernel
