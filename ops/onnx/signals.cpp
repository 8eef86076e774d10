// Fourier transforms, and their windows.

#include <numbers>

#include "opsmith/dsl/fft.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

/// `axis` counts as cut or filled to `length`. The last axis holds the real part, or both.
Tensor transformed(const Tensor& x, int axis, const Dim& length, bool is_inverse, bool is_one_sided) {
  const int64_t parts = as_constant(x.shape()[-1]);
  if (parts != 1 && parts != 2) {
    refuse("input", to_string(x), "a last axis of 1 for real values or 2 for complex ones");
  }
  if (is_one_sided && !is_inverse && parts == 1) {
    return rfft(reshape(x, part(x.shape(), 0, -1)), axis, length);
  }
  const Tensor both = parts == 2 ? x : concat({x, broadcast(0, x.shape(), x.dtype())}, -1);
  if (is_inverse && !is_one_sided) return ifft(both, axis, length);
  if (is_inverse) return library("Unsqueeze", {irfft(both, axis, length)}, {{"axes", -1}});
  return slice_along(fft(both, axis, length), axis, 0, is_one_sided ? (length / 2) + 1 : length);
}

Registration define_dft(int default_axis, int first_opset) {
  const auto dft = [default_axis](const Tensor& x, const Optional& length, const Optional& given_axis,
                                  bool is_inverse, bool is_one_sided) {
    const Integers axes = given_axis ? axes_of(given_axis, x) : Integers{axis_in(x, default_axis)};
    if (axes.size() != 1 || axes[0] == x.rank() - 1) {
      refuse("axis", to_string(Shape(axes)), "one axis before the last");
    }
    const auto axis = static_cast<int>(axes[0]);
    const Dim& given = x.shape()[axis];
    const Dim size = length                       ? size_from(scalar(*length))
                     : is_inverse && is_one_sided ? 2 * (given - 1)
                                                  : given;
    return transformed(x, axis, size, is_inverse, is_one_sided);
  };
  return define("DFT", dft, {"input", "dft_length", "axis", {"inverse", false}, {"onesided", false}},
                first_opset);
}
const auto early_dft_op = define_dft(1, 1);
const auto dft_op = define_dft(-2, 20);

Tensor short_time_transform(const Tensor& signal, const Tensor& frame_step, const Optional& window,
                            const Optional& frame_length, bool is_one_sided) {
  expect_rank(signal, "signal", 2, 3);
  const Tensor x = signal.rank() == 2 ? reshape(signal, chain(signal.shape(), {1})) : signal;
  const Dim step = size_from(scalar(frame_step));
  const Dim length = window         ? window->shape()[0]
                     : frame_length ? size_from(scalar(*frame_length))
                                    : x.shape()[1];
  const Shape shape = {x.shape()[0], ((x.shape()[1] - length) / step) + 1, length, x.shape()[2]};
  const Tensor frames =
      compute(shape, [&](const Index& b, const Index& frame, const Index& t, const Index& which) {
        const Expr value = x(b, (frame * step) + t, which);
        return window ? value * (*window)(t) : value;
      });
  return transformed(frames, 2, length, /*is_inverse=*/false, is_one_sided);
}
const auto stft_op = define("STFT", short_time_transform,
                            {"signal", "frame_step", "window", "frame_length", {"onesided", true}});

Tensor cosine_window(const Tensor& size, int64_t dtype, bool is_periodic, double a0, double a1,
                     double a2 = 0) {
  const Dim length = size_from(scalar(size));
  return compute({length}, [&](const Index& i) {
    const Expr angle = cast(i, f64) * full_turn / (is_periodic ? length : length - 1);
    return cast(a0 - (a1 * cos(angle)) + (a2 * cos(2 * angle)), dtype_from(dtype));
  });
}

Registration define_window(const std::string& name, double a0, double a1, double a2) {
  const auto window = [=](const Tensor& size, int64_t dtype, bool is_periodic) {
    return cosine_window(size, dtype, is_periodic, a0, a1, a2);
  };
  return define(name, window, {"size", {"output_datatype", 1}, {"periodic", true}});
}
const auto hann_op = define_window("HannWindow", 0.5, 0.5, 0);
const auto early_hamming_op = define_window("HammingWindow", 25.0 / 46, 21.0 / 46, 0);
const auto blackman_op = define_window("BlackmanWindow", 0.42, 0.5, 0.08);

Tensor hamming_window(const Tensor& size, int64_t dtype, bool is_periodic, double alpha, double beta) {
  return cosine_window(size, dtype, is_periodic, alpha, beta);
}
const auto hamming_op =
    define("HammingWindow", hamming_window,
           {"size", {"output_datatype", 1}, {"periodic", true}, {"alpha", 0.54}, {"beta", 0.46}}, 29);

Tensor mel_weights(const Tensor& mel_bins, const Tensor& dft_length, const Tensor& sample_rate,
                   const Tensor& lowest_hertz, const Tensor& highest_hertz, int64_t dtype) {
  const Dim count = size_from(scalar(mel_bins));
  const Dim length = size_from(scalar(dft_length));
  const auto mel_of = [](const Tensor& hertz) { return log1p(cast(scalar(hertz), f64) / 700); };
  const Tensor edges = compute({count + 2}, [&](const Index& i) {
    const Expr mel =
        mel_of(lowest_hertz) + (cast(i, f64) * (mel_of(highest_hertz) - mel_of(lowest_hertz)) / (count + 2));
    return floor(700 * expm1(mel) * (length + 1) / cast(scalar(sample_rate), f64));
  });
  return compute({(length / 2) + 1, count}, [&](const Index& bin, const Index& i) {
    const Expr at = cast(bin, f64);
    const Expr slope = select(at < edges(i + 1), (at - edges(i)) / (edges(i + 1) - edges(i)),
                              (edges(i + 2) - at) / (edges(i + 2) - edges(i + 1)));
    return cast(select(at == edges(i + 1), 1, max(slope, 0)), dtype_from(dtype));
  });
}
const auto mel_weights_op = define("MelWeightMatrix", mel_weights,
                                   {"num_mel_bins",
                                    "dft_length",
                                    "sample_rate",
                                    "lower_edge_hertz",
                                    "upper_edge_hertz",
                                    {"output_datatype", 1}});

}  // namespace
}  // namespace opsmith::ops::onnx
