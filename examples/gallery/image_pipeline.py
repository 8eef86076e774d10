"""A photograph in bytes, [rows, columns, 3], at half the size, normalised, and with its channels first."""

import numpy as np

from opsmith import dsl
from opsmith.dsl import Tensor


@dsl.register_op_compute("ImagePipeline")
def image_pipeline(image: Tensor) -> Tensor:
    wide = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2].astype("uint16")
    half = (wide[::2, ::2] + wide[::2, 1::2] + wide[1::2, ::2] + wide[1::2, 1::2] + 2) >> 2
    mean = dsl.constant(np.array([0.485, 0.456, 0.406]) * 255, "float32")
    scale = dsl.constant(1 / (np.array([0.229, 0.224, 0.225]) * 255), "float32")
    normalised: Tensor = (half.astype("float32") - mean) * scale
    return normalised.transpose(2, 0, 1)
