"""A log-mel front end at 16 kHz, from samples to [frames, bands]."""

import numpy as np
from numpy.typing import NDArray

from opsmith import dsl
from opsmith.dsl import Tensor


def mel_filters(size: int, bands: int) -> NDArray[np.float64]:
    mels = np.log1p(np.linspace(0, 8000, size // 2 + 1) / 700)
    centres, spacing = np.linspace(0, mels[-1], bands + 2, retstep=True)
    triangles: NDArray[np.float64] = np.maximum(1 - np.abs(mels[:, None] - centres[1:-1]) / spacing, 0)
    return triangles


@dsl.register_op_compute("LogMel")
def log_mel(samples: Tensor, size: int = 400, hop: int = 160, bands: int = 80) -> Tensor:
    frames = dsl.compute(((samples.shape[0] - size) // hop + 1, size), lambda f, t: samples(f * hop + t))
    bins = dsl.rfft(frames * dsl.constant(np.hanning(size + 1)[:-1], "float32"))
    power = bins[..., 0] * bins[..., 0] + bins[..., 1] * bins[..., 1]
    energies: Tensor = dsl.max(power @ dsl.constant(mel_filters(size, bands), "float32"), 1e-10)
    return dsl.log(energies)
