#include "opsmith/dsl/convolution.h"

#include "opsmith/dsl/calls/window_paths.h"
#include "opsmith/dsl/convert.h"

namespace opsmith {

using namespace detail;

namespace {

/// A convolution's sizes, checked, and the three sums that relate its data, its weights and its result.
class Convolution {
 public:
  Convolution(Call call, Shape data, Shape weight, ConvOptions options)
      : call_(std::move(call)),
        data_(std::move(data)),
        weight_(std::move(weight)),
        options_(std::move(options)),
        windows_(checked_windows()) {}

  Tensor forward(const Tensor& data, const Tensor& weight) {
    settle_dtypes("data", data, "weight", weight);
    const Dim batch = new_index("i", data_[0]);
    const Dim filter = new_index("i", weight_[0]);
    const Dim channel = new_index("k", weight_[1]);
    const Expr value =
        windowed(data, batch, filter, channel) * element(widened(weight), with_taps({filter, channel}));
    const Tensor total =
        call_.reduce(Op::add, windows_.results(leading(batch, filter)), with_taps({channel}), value);
    return channels_like(call_, finished(total, options_.bias_tensor), data);
  }

  Tensor filter_gradient(const Tensor& x, const Tensor& out_backprop) {
    settle_dtypes("x", x, "out_backprop", out_backprop);
    const Dim batch = new_index("k", data_[0]);
    const Dim filter = new_index("i", weight_[0]);
    const Dim channel = new_index("i", weight_[1]);
    std::vector<Dim> axes = windows_.results(leading(batch, filter));
    const Expr value = windowed(x, batch, filter, channel) * element(checked_gradient(out_backprop), axes);
    axes.erase(axes.begin() + 1);
    return channels_like(call_, finished(call_.reduce(Op::add, with_taps({filter, channel}), axes, value)),
                         x);
  }

  /// A convolution again: of the gradient, spread out to the input's positions, with the taps reversed.
  Tensor input_gradient(const Tensor& filters, const Tensor& out_backprop) {
    settle_dtypes("filters", filters, "out_backprop", out_backprop);
    const std::vector<Dim> indices = new_indices(data_);
    const Dim within_group = new_index("k", filters_per_group());
    const Dim group = options_.group == 1 ? 0 : indices[1] / weight_[1];
    std::vector<Dim> source = indices;
    source[1] = (group * filters_per_group()) + within_group;
    for (const WindowPath& path : windows_.paths()) {
      source[path.axis] = indices[path.axis] + path.span() - 1 - (path.tap * path.dilation);
    }
    const Expr value = element(spread_out(checked_gradient(out_backprop)), source) *
                       element(widened(filters), with_taps({source[1], indices[1] - (group * weight_[1])}));
    return channels_like(call_, finished(call_.reduce(Op::add, indices, with_taps({within_group}), value)),
                         out_backprop);
  }

 private:
  Windows checked_windows() {
    if (weight_.rank() < 3 || weight_.rank() != data_.rank()) {
      call_.fail(
          "got data {} and weights {}, expected [batch, channels, spatial...] and [output channels, channels "
          "/ group, window...]",
          data_, weight_);
    }
    call_.check_extents(data_);
    call_.check_extents(weight_);
    call_.check_at_least("group", {options_.group}, 1);
    const auto subject = [&](const char* what) {
      return formatted("the {} of data {} and weights {} in {} groups", what, data_, weight_, options_.group);
    };
    call_.check_size(data_[1], Relation::equal, weight_[1] * options_.group,
                     [&] { return subject("channels"); });
    call_.check_size(weight_[0], Relation::equal, filters_per_group() * options_.group,
                     [&] { return subject("output channels"); });
    return {call_,
            "data",
            data_,
            spatial_axes(data_.rank() - 2),
            std::vector(weight_.begin() + 2, weight_.end()),
            options_.window};
  }

  void settle_dtypes(std::string_view first_name, const Tensor& first, std::string_view second_name,
                     const Tensor& second) {
    call_.check_dtype(first_name, first, numbers);
    call_.check_same_dtype(second_name, second, first_name, first);
    dtype_ = options_.res_dtype.value_or(first.dtype());
    wide_ = accumulator_dtype(first.dtype(), dtype_);
  }

  Dim filters_per_group() const { return weight_[0] / options_.group; }

  Tensor widened(const Tensor& x) const {
    return cast_to(channels_first(call_, x), wide_, true, call_.location());
  }

  std::vector<Dim> leading(const Dim& batch, const Dim& channel) const {
    std::vector<Dim> indices = {batch, channel};
    indices.resize(data_.size());
    return indices;
  }

  std::vector<Dim> with_taps(std::vector<Dim> indices) const {
    for (const Dim& tap : windows_.taps()) indices.push_back(tap);
    return indices;
  }

  /// The element of the data that meets a filter's weight for `channel` and the taps.
  Expr windowed(const Tensor& data, const Dim& batch, const Dim& filter, const Dim& channel) const {
    const Dim first_channel = options_.group == 1 ? 0 : filter / filters_per_group() * weight_[1];
    return element(windows_.padded(widened(data), 0),
                   windows_.positions(leading(batch, first_channel + channel)));
  }

  Tensor checked_gradient(const Tensor& out_backprop) {
    if (options_.bias_tensor) call_.fail("got a `bias_tensor`, expected none: a gradient has no bias");
    Tensor gradient = widened(out_backprop);
    call_.check_rank("out_backprop", out_backprop, data_.rank());
    const Shape expected =
        extents_of(windows_.results(leading(new_index("i", data_[0]), new_index("i", weight_[0]))));
    for (int axis = 0; axis < expected.rank(); ++axis) {
      call_.check_extent("out_backprop", gradient, axis, expected[axis],
                         formatted("data {} and weights {} give {}", data_, weight_, expected));
    }
    return gradient;
  }

  /// Puts each element where its window ends in the input, with zeros between.
  Tensor spread_out(const Tensor& gradient) {
    Shape shape = gradient.shape();
    for (const WindowPath& path : windows_.paths()) shape[path.axis] = path.size + path.span() - 1;
    return call_.map(shape, [&](const std::vector<Dim>& i) {
      Indices source(i.begin(), i.end());
      Expr is_element = true;
      for (const WindowPath& path : windows_.paths()) {
        const Dim start = i[path.axis] + path.before + 1 - path.span();
        source[path.axis] = start / path.stride;
        is_element = is_element && Expr(start) >= 0 && Expr(start) < extent_of(path.result) * path.stride &&
                     Expr(start % path.stride) == 0;
      }
      return select(is_element, gradient(source), 0);
    });
  }

  Tensor finished(const Tensor& total, const std::optional<Tensor>& bias = std::nullopt) {
    if (bias) {
      if (bias->dtype() != dtype_) {
        call_.fail("argument `bias_tensor`: got {}, expected the result's dtype, {}", *bias, dtype_);
      }
      call_.check_rank("bias_tensor", *bias, 1);
      call_.check_extent("bias_tensor", *bias, 0, weight_[0], "one for each output channel");
    }
    return call_.map(total.shape(), [&](const std::vector<Dim>& i) {
      return cast(bias ? element(total, i) + cast(element(*bias, {i[1]}), wide_) : element(total, i), dtype_);
    });
  }

  Call call_;
  Shape data_;
  Shape weight_;
  ConvOptions options_;
  Windows windows_;
  DType dtype_ = f32;
  DType wide_ = f32;
};

Tensor forward(const Call& call, const Tensor& data, const Tensor& weight, const ConvOptions& options) {
  return Convolution(call, channels_first(call, data).shape(), channels_first(call, weight).shape(), options)
      .forward(data, weight);
}

Tensor input_gradient(const Call& call, const Tensor& filters, const Tensor& out_backprop,
                      const Shape& input_sizes, const ConvOptions& options) {
  return Convolution(call, input_sizes, channels_first(call, filters).shape(), options)
      .input_gradient(filters, out_backprop);
}

Tensor filter_gradient(const Call& call, const Tensor& x, const Tensor& out_backprop,
                       const Shape& filter_sizes, const ConvOptions& options) {
  return Convolution(call, channels_first(call, x).shape(), filter_sizes, options)
      .filter_gradient(x, out_backprop);
}

/// Checks a filter against the sizes that TBE's calls repeat beside it.
Call with_filter_checked(Call call, const Tensor& filter, const Shape& sizes, int rank) {
  call.check_rank("filter", filter, rank);
  call.check_count("filter_sizes", sizes.size(), rank, filter);
  for (int axis = 0; axis < rank; ++axis) {
    call.check_extent("filter", channels_first(call, filter), axis, sizes[axis],
                      formatted("as in `filter_sizes`, {}", sizes));
  }
  return call;
}

}  // namespace

Tensor conv(const Tensor& data, const Tensor& weight, const ConvOptions& options, Location caller) {
  return forward({"conv", caller}, data, weight, options);
}

Tensor depthwise_conv2d(const Tensor& data, const Tensor& weight, const ConvOptions& options,
                        Location caller) {
  const Call call("depthwise_conv2d", caller);
  call.check_rank("data", data, 4);
  const std::optional<int64_t> channels = channels_first(call, data).shape()[1].constant();
  if (!channels || (options.group != 1 && options.group != channels)) {
    call.fail("got `data` {} and {} groups, expected a constant number of channels, with a group for each",
              data, options.group);
  }
  ConvOptions grouped = options;
  grouped.group = std::max<int64_t>(*channels, 1);
  return forward(call, data, weight, grouped);
}

Tensor conv_backprop_input(const Tensor& filters, const Tensor& out_backprop, const Shape& input_sizes,
                           const ConvOptions& options, Location caller) {
  return input_gradient({"conv_backprop_input", caller}, filters, out_backprop, input_sizes, options);
}

Tensor conv_backprop_filter(const Tensor& x, const Tensor& out_backprop, const Shape& filter_sizes,
                            const ConvOptions& options, Location caller) {
  return filter_gradient({"conv_backprop_filter", caller}, x, out_backprop, filter_sizes, options);
}

Tensor conv3d(const Tensor& x, const Tensor& filter, const Shape& filter_size, const ConvOptions& options,
              Location caller) {
  return forward(with_filter_checked({"conv3d", caller}, filter, filter_size, 5), x, filter, options);
}

Tensor conv2d_backprop_input(const Tensor& filters, const Tensor& out_backprop, const Shape& filter_sizes,
                             const Shape& input_sizes, const ConvOptions& options, Location caller) {
  return input_gradient(with_filter_checked({"conv2d_backprop_input", caller}, filters, filter_sizes, 4),
                        filters, out_backprop, input_sizes, options);
}

Tensor conv2d_backprop_filter(const Tensor& x, const Tensor& out_backprop, const Shape& filter_sizes,
                              const ConvOptions& options, Location caller) {
  const Call call("conv2d_backprop_filter", caller);
  call.check_rank("x", x, 4);
  return filter_gradient(call, x, out_backprop, filter_sizes, options);
}

Tensor conv3d_backprop_input(const Tensor& filters, const Tensor& out_backprop, const Shape& filter_sizes,
                             const Shape& input_sizes, const ConvOptions& options, Location caller) {
  return input_gradient(with_filter_checked({"conv3d_backprop_input", caller}, filters, filter_sizes, 5),
                        filters, out_backprop, input_sizes, options);
}

Tensor conv3d_backprop_filter(const Tensor& x, const Tensor& out_backprop, const Shape& filter_sizes,
                              const ConvOptions& options, Location caller) {
  const Call call("conv3d_backprop_filter", caller);
  call.check_rank("x", x, 5);
  return filter_gradient(call, x, out_backprop, filter_sizes, options);
}

}  // namespace opsmith
