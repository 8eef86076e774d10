// Convolution and pooling.

#include "opsmith/ops/onnx/windows.h"

#include "opsmith/dsl/convolution.h"
#include "opsmith/dsl/pooling.h"

namespace opsmith::ops::onnx {

Window window_of(const Tensor& x, const Shape& size, const List& strides, const List& dilations,
                 const List& pads, AutoPad auto_pad, bool ceil_mode) {
  const size_t count = size.size();
  expect_rank(x, "X", size.rank() + 2, size.rank() + 2);
  const auto filled = [](const List& list, const std::string& name, size_t length, int64_t least) {
    if (!list || list->empty()) return Integers(length, least);
    expect_count(list->size(), name, length);
    if (std::ranges::min(*list) < least) {
      refuse(name, to_string(Shape(*list)), "each at least " + std::to_string(least));
    }
    return *list;
  };
  Window window{.strides = filled(strides, "strides", count, 1),
                .dilations = filled(dilations, "dilations", count, 1),
                .padding_mode = auto_pad == AutoPad::SAME_UPPER ? PaddingMode::same : PaddingMode::calculated,
                .ceil_mode = ceil_mode && auto_pad == AutoPad::NOTSET};
  Integers given = filled(auto_pad == AutoPad::NOTSET ? pads : std::nullopt, "pads", 2 * count, 0);
  for (size_t i = 0; i < count; ++i) {
    if (auto_pad == AutoPad::SAME_LOWER) {
      const Dim& length = x.shape()[i + 2];
      const int64_t total = as_constant(max(
          ((ceil_div(length, window.strides[i]) - 1) * window.strides[i]) + span_of(window, size, i) - length,
          0));
      given[count + i] = total / 2;
      given[i] = total - given[count + i];
    }
    window.pads.insert(window.pads.end(), {given[i], given[count + i]});
  }
  return window;
}

namespace {

Shape filter_size(const Tensor& weights) {
  expect_rank(weights, "W", 3, INT32_MAX);
  return part(weights.shape(), 2);
}

Tensor convolve(const Tensor& x, const Tensor& weights, const Optional& bias, AutoPad auto_pad,
                const List& dilations, int64_t group, const List& /*kernel_shape*/, const List& pads,
                const List& strides) {
  return conv(x, weights,
              {window_of(x, filter_size(weights), strides, dilations, pads, auto_pad), group, bias});
}
const auto conv_op = define(
    "Conv", convolve,
    {"X", "W", "B", {"auto_pad", "NOTSET"}, "dilations", {"group", 1}, "kernel_shape", "pads", "strides"});

/// A depthwise convolution along the last axis, which goes on from the samples that the last call ended with.
Tensors causal_convolution(const Tensor& x, const Tensor& weights, const Optional& bias, const Optional& past,
                           const std::string& activation, int64_t spacing) {
  expect_rank(x, "input", 3, 3);
  expect_rank(weights, "weight", 3, 3);
  expect_positive(spacing, "dilation");
  const bool is_swish = activation == "silu" || activation == "swish";
  if (!is_swish && activation != "none") refuse("activation", "`" + activation + "`", "none, silu or swish");
  const Dim& taps = weights.shape()[2];
  expect_shape(weights, "weight", {x.shape()[1], 1, taps});
  const Shape state = replaced(x.shape(), 2, (taps - 1) * spacing);
  if (past) expect_shape(*past, "past_state", state);
  const Tensor all = concat({past ? reshape(*past, state) : broadcast(0, state, x.dtype()), x}, 2);
  const Tensor samples = widened(all, "input");
  const Tensor filters = widened(weights, "weight");
  Tensor total = compute(x.shape(), [&](const Index& b, const Index& c, const Index& t) {
    const Axis tap = reduce_axis(taps);
    return sum(samples(b, c, t + (tap * spacing)) * filters(c, 0, tap), tap);
  });
  if (bias) total = total + along_axis(widened(*bias, "bias"), "bias", total, 1);
  return {cast_to(is_swish ? standard("Swish", {total}) : total, x.dtype()),
          slice_along(all, 2, x.shape()[2], all.shape()[2])};
}
const auto causal_conv_op =
    define("CausalConvWithState", causal_convolution,
           {"input", "weight", "bias", "past_state", {"activation", "none"}, {"dilation", 1}});

/// The weights of a transposed convolution, as those of the ordinary one that it equals.
Tensor turned_round(const Tensor& weights, int64_t group) {
  const Dim inputs = weights.shape()[0] / group;
  const Dim& outputs = weights.shape()[1];
  return compute(chain<Dim>({outputs * group, inputs}, filter_size(weights)), [&](const Indices& i) {
    Indices at = {(i[0] / outputs * inputs) + i[1], i[0] % outputs};
    for (int axis = 2; axis < weights.rank(); ++axis) at.push_back(weights.shape()[axis] - 1 - i[axis]);
    return weights(at);
  });
}

Tensor convolve_transposed(const Tensor& x, const Tensor& weights, const Optional& bias, AutoPad auto_pad,
                           const List& dilations, int64_t group, const List& /*kernel_shape*/,
                           const List& output_padding, const List& output_shape, const List& pads,
                           const List& strides) {
  expect_positive(group, "group");
  const Shape size = filter_size(weights);
  const Window window =
      window_of(x, size, strides, dilations, auto_pad == AutoPad::NOTSET ? pads : std::nullopt);
  const Integers extra = output_padding.value_or(Integers(size.size()));
  expect_count(extra.size(), "output_padding", size.size());
  if (output_shape && output_shape->size() != x.shape().size()) {
    expect_count(output_shape->size(), "output_shape", size.size());
  }
  Shape shape = x.shape();
  Shape offsets;
  for (size_t i = 0; i < size.size(); ++i) {
    const Dim span = span_of(window, size, i);
    const Dim whole = ((x.shape()[i + 2] - 1) * window.strides[i]) + span + extra[i];
    Dim before = window.pads[2 * i];
    Dim length = whole - before - window.pads[(2 * i) + 1];
    if (output_shape || auto_pad >= AutoPad::SAME_UPPER) {
      length = output_shape ? (*output_shape)[output_shape->size() - size.size() + i]
                            : x.shape()[i + 2] * window.strides[i];
      const Dim cropped = max(whole - length, 0);
      before = auto_pad == AutoPad::SAME_UPPER ? cropped / 2 : cropped - (cropped / 2);
    }
    offsets.emplace_back(span - 1 - before);
    shape[i + 2] = length + span - 1;
  }
  const Tensor with_zeros = compute(shape, [&](Indices i) {
    Expr is_element = true;
    for (size_t axis = 0; axis < size.size(); ++axis) {
      const Expr place = i[axis + 2] - offsets[axis];
      const int64_t stride = window.strides[axis];
      is_element = is_element && place >= 0 && place < x.shape()[axis + 2] * stride && place % stride == 0;
      i[axis + 2] = place / stride;
    }
    return select(is_element, x(i), 0);
  });
  return conv(with_zeros, turned_round(weights, group), {{.dilations = window.dilations}, group, bias});
}
const auto conv_transpose_op = define("ConvTranspose", convolve_transposed,
                                      {"X",
                                       "W",
                                       "B",
                                       {"auto_pad", "NOTSET"},
                                       "dilations",
                                       {"group", 1},
                                       "kernel_shape",
                                       "output_padding",
                                       "output_shape",
                                       "pads",
                                       "strides"});

Tensor columns_to_image(const Tensor& x, const Tensor& image_shape, const Tensor& block_shape,
                        const List& dilations, const List& pads, const List& strides) {
  expect_rank(x, "input", 3, 3);
  const Shape image = as_dims(image_shape);
  const Shape block = integers_of(block_shape);
  const Shape shape = chain({x.shape()[0], x.shape()[1] / count_of(block)}, image);
  const Window window = window_of(broadcast(0, shape), block, strides, dilations, pads);
  Shape places;
  for (size_t i = 0; i < block.size(); ++i) places.push_back(positions_of(window, block, image, i));
  const Tensor blocks = reshape(x, chain(chain(part(shape, 0, 2), block), places));
  return compute(shape, [&](const Indices& i) {
    std::vector<Axis> taps;
    Indices place;
    Expr is_hit = true;
    for (size_t axis = 0; axis < block.size(); ++axis) {
      taps.push_back(reduce_axis(block[axis]));
      const Expr start = i[axis + 2] + window.pads[2 * axis] - (taps.back() * window.dilations[axis]);
      place.push_back(start / window.strides[axis]);
      is_hit = is_hit && start % window.strides[axis] == 0 && start >= 0 && place.back() < places[axis];
    }
    return sum(select(is_hit, blocks(chain(chain(part(i, 0, 2), taps), place)), 0), taps);
  });
}
const auto col2im_op = define("Col2Im", columns_to_image,
                              {"input", "image_shape", "block_shape", "dilations", "pads", "strides"});

/// Each maximum's place in all of `x`.
Tensor places_of_maxima(const Tensor& x, const Shape& shape, const Shape& size, const Window& window,
                        bool by_column) {
  const Tensor within = reduce_window(
      x, PoolingMode::max, axes_from(2, x), size, window.strides, window.dilations, window.padding_mode,
      window.pads, window.ceil_mode ? RoundingMode::ceil : RoundingMode::floor, /*return_indices=*/true)[1];
  const Shape image = part(x.shape(), 2);
  return compute(shape, [&](const Indices& i) {
    Expr turned = Dim(0);
    for (int axis = 0; axis < image.rank(); ++axis) {
      turned = turned +
               (within(i) / count_of(part(image, axis + 1)) % image[axis] * count_of(part(image, 0, axis)));
    }
    return (((i[0] * x.shape()[1]) + i[1]) * count_of(image)) + (by_column ? turned : within(i));
  });
}

Tensors largest_in_windows(const Tensor& x, AutoPad auto_pad, bool ceil_mode, const List& dilations,
                           const Integers& size, const List& pads, bool by_column, const List& strides,
                           int outputs) {
  const Window window = window_of(x, size, strides, dilations, pads, auto_pad, ceil_mode);
  const Tensor result = max_pool(x, size, window);
  if (outputs < 2) return {result};
  return {result, places_of_maxima(x, result.shape(), size, window, by_column)};
}
const auto max_pool_op = define("MaxPool", largest_in_windows,
                                {"X",
                                 {"auto_pad", "NOTSET"},
                                 {"ceil_mode", false},
                                 "dilations",
                                 "kernel_shape",
                                 "pads",
                                 {"storage_order", false},
                                 "strides",
                                 {"num_outputs", 1}});

Tensor average(const Tensor& x, AutoPad auto_pad, bool ceil_mode, bool counts_padding, const List& dilations,
               const Integers& size, const List& pads, const List& strides) {
  return average_pool(x, size, window_of(x, size, strides, dilations, pads, auto_pad, ceil_mode),
                      counts_padding);
}
const auto average_pool_op = define("AveragePool", average,
                                    {"X",
                                     {"auto_pad", "NOTSET"},
                                     {"ceil_mode", false},
                                     {"count_include_pad", false},
                                     "dilations",
                                     "kernel_shape",
                                     "pads",
                                     "strides"});

Tensor to_the(const Tensor& x, double power) {
  return each(x, [&](const Expr& v) {
    return power == 2 ? v * v : power == 0.5 ? sqrt(v) : pow(abs(v), power);
  });
}

Tensor lp_pool(const Tensor& x, AutoPad auto_pad, bool ceil_mode, const List& dilations, const Integers& size,
               int p, const List& pads, const List& strides) {
  const Window window = window_of(x, size, strides, dilations, pads, auto_pad, ceil_mode);
  const Tensor powers = to_the(widened(x), p);
  // An average is a sum over the share of its window that it counts.
  const Tensor mean = average_pool(powers, size, window);
  const Tensor total = compute(mean.shape(), [&](const Indices& i) {
    Expr value = mean(i);
    for (size_t axis = 0; axis < size.size(); ++axis) {
      const Dim& length = x.shape()[axis + 2];
      const Dim missing =
          ((mean.shape()[axis + 2] - 1) * window.strides[axis]) + span_of(window, size, axis) - length;
      const Dim before = auto_pad == AutoPad::SAME_UPPER ? max(missing, 0) / 2 : window.pads[2 * axis];
      const Axis tap = reduce_axis(size[axis]);
      const Expr position = (i[axis + 2] * window.strides[axis]) + (tap * window.dilations[axis]) - before;
      value = value * sum(cast(position >= 0 && position < length, powers.dtype()), tap);
    }
    return value;
  });
  return cast_to(to_the(total, 1.0 / p), x.dtype());
}
const auto lp_pool_op = define("LpPool", lp_pool,
                               {"X",
                                {"auto_pad", "NOTSET"},
                                {"ceil_mode", false},
                                "dilations",
                                "kernel_shape",
                                {"p", 2},
                                "pads",
                                "strides"});

Tensor global_lp_pool(const Tensor& x, int p) {
  return cast_to(to_the(reduce_sum(to_the(widened(x), p), axes_from(2, x), /*keepdims=*/true), 1.0 / p),
                 x.dtype());
}
const auto global_lp_pool_op = define("GlobalLpPool", global_lp_pool, {"X", {"p", 2}});

Tensor global_average(const Tensor& x) { return library("GlobalAvgPool", {x}); }
const auto global_average_pool_op = define("GlobalAveragePool", global_average, {"X"});

Tensor global_largest(const Tensor& x) { return library("GlobalMaxPool", {x}); }
const auto global_max_pool_op = define("GlobalMaxPool", global_largest, {"X"});

}  // namespace
}  // namespace opsmith::ops::onnx
