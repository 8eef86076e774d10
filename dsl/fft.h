#pragma once

// Fourier transforms of any length, in n log n, with NumPy's scaling. A complex tensor has a last axis of 2,
// which `axis` does not count. The input is cut to `length`, or filled to it with zeros. 16-bit floats are
// worked in f32.

#include "opsmith/dsl/tensor.h"

namespace opsmith {

Tensor fft(const Tensor& x, int axis = -1, const std::optional<Dim>& length = std::nullopt,
           Location caller = {});
Tensor ifft(const Tensor& x, int axis = -1, const std::optional<Dim>& length = std::nullopt,
            Location caller = {});
/// Of a real tensor. It gives the first `length / 2 + 1` bins.
Tensor rfft(const Tensor& x, int axis = -1, const std::optional<Dim>& length = std::nullopt,
            Location caller = {});
/// The real tensor that has those bins. By default its length is `2 * (bins - 1)`.
Tensor irfft(const Tensor& x, int axis = -1, const std::optional<Dim>& length = std::nullopt,
             Location caller = {});

}  // namespace opsmith
