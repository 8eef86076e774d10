#include "opsmith/dsl/windows.h"

#include "opsmith/base/bits.h"
#include "opsmith/dsl/call.h"
#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/movement.h"

namespace opsmith {

using namespace detail;

namespace {

/// A window's path along one spatial axis, in the coordinates of the padded input.
struct Path {
  Dim size;  // Of the input.
  int64_t stride;
  int64_t dilation;
  Dim before;
  Dim after;
  Dim result;  // An index over the window's positions.
  Dim tap;     // An index within the window.

  Dim position() const { return (result * stride) + (tap * dilation); }
  /// What the last window needs beyond the input's end. It is more than `after` in ceil mode.
  Dim overhang() const {
    return ((extent_of(result) - 1) * stride) + ((extent_of(tap) - 1) * dilation) + 1 - before - size;
  }
};

/// The one formula behind every windowed call.
class Windows {
 public:
  Windows(Call& call, std::string_view name, const Tensor& x, const Shape& size, const Window& window)
      : location_(call.location()) {
    const int count = size.rank();
    call.check_rank(name, x, count + 2);
    const auto or_default = [&](std::string_view list_name, const std::vector<int64_t>& list, int length,
                                int64_t least) {
      if (list.empty()) return std::vector(length, least);
      call.check_count(list_name, list.size(), length, x);
      call.check_at_least(list_name, list, least);
      return list;
    };
    const std::vector<int64_t> strides = or_default("strides", window.strides, count, 1);
    const std::vector<int64_t> dilations = or_default("dilations", window.dilations, count, 1);
    const std::vector<int64_t> pads = or_default("pads", window.pads, 2 * count, 0);
    if (!window.pads.empty() && window.padding_mode != PaddingMode::calculated) {
      call.fail("got pads [{}] and a padding mode that sets them, expected one or the other", joined(pads));
    }
    for (size_t axis = 0; axis < size.size(); ++axis) {
      Path path{.size = x.shape()[axis + 2],
                .stride = strides[axis],
                .dilation = dilations[axis],
                .before = pads[2 * axis],
                .after = pads[(2 * axis) + 1]};
      const auto subject = [&] {
        return formatted("the window {} over `{}` {}, axis {}", size, name, x.shape(), axis + 2);
      };
      call.check_size(size[axis], Relation::at_least, 1, subject);
      const Dim span = ((size[axis] - 1) * path.dilation) + 1;
      Dim results = ceil_div(path.size, path.stride);
      if (window.padding_mode == PaddingMode::same) {
        const Dim missing = max(((results - 1) * path.stride) + span - path.size, 0);
        path.before = missing / 2;
        path.after = missing - path.before;
      } else {
        const Dim padded = path.before + path.size + path.after;
        call.check_size(span, Relation::at_most, padded, subject);
        results = ((padded - span) / path.stride) + 1;
        if (window.ceil_mode) {
          results = max(results, min(ceil_div(padded - span, path.stride) + 1,
                                     ceil_div(path.size + path.before, path.stride)));
        }
      }
      path.result = new_index("i", results);
      path.tap = new_index("k", size[axis]);
      paths_.push_back(path);
    }
  }

  Tensor padded(const Tensor& x, Number value) const {
    const Shape before = after_two(0, 0, [](const Path& path) { return path.before; });
    const Shape after = after_two(0, 0, [](const Path& path) { return max(path.overhang(), 0); });
    const Shape none = std::vector<Dim>(x.rank());
    return before == none && after == none ? x : pad(x, before, after, constant(value, x.dtype()), location_);
  }

  /// Lists of indices or axes: two leading ones, and then one for each spatial axis.
  std::vector<Dim> results(const Dim& batch, const Dim& channel) const {
    return after_two(batch, channel, &Path::result);
  }
  std::vector<Dim> positions(const Dim& batch, const Dim& channel) const {
    return after_two(batch, channel, &Path::position);
  }
  std::vector<Dim> taps(const Dim& first, const Dim& second) const {
    return after_two(first, second, &Path::tap);
  }

  const std::vector<Path>& paths() const { return paths_; }

 private:
  std::vector<Dim> after_two(const Dim& first, const Dim& second,
                             const std::function<Dim(const Path&)>& of_path) const {
    std::vector<Dim> list = {first, second};
    for (const Path& path : paths_) list.push_back(of_path(path));
    return list;
  }

  Location location_;
  std::vector<Path> paths_;
};

std::vector<Dim> without_first(const std::vector<Dim>& list, int count) {
  return {list.begin() + count, list.end()};
}

Tensor pool(Call& call, Op combine, const Tensor& x, const Windows& windows) {
  const Dim batch = new_index("i", x.shape()[0]);
  const Dim channel = new_index("i", x.shape()[1]);
  const Expr value =
      element(windows.padded(x, identity_of(combine, x.dtype())), windows.positions(batch, channel));
  return call.reduce(combine, windows.results(batch, channel), without_first(windows.taps(0, 0), 2), value);
}

}  // namespace

Tensor conv(const Tensor& data, const Tensor& weight, const ConvOptions& options, Location caller) {
  Call call("conv", caller);
  call.check_dtype("data", data, numbers);
  call.check_same_dtype("weight", weight, "data", data);
  if (weight.rank() < 3) {
    call.fail("argument `weight`: got {}, expected [output channels, channels / group, window...]", weight);
  }
  call.check_at_least("group", {options.group}, 1);
  const Windows windows(call, "data", data, without_first(weight.shape(), 2), options.window);
  const Dim filters = weight.shape()[0];
  const Dim per_group = filters / options.group;
  call.check_extent("data", data, 1, weight.shape()[1] * options.group,
                    formatted("for `weight` {} in {} groups", weight.shape(), options.group));
  call.check_extent("weight", weight, 0, per_group * options.group,
                    formatted("a multiple of {} groups", options.group));
  const DType dtype = options.res_dtype.value_or(data.dtype());
  const DType wide = accumulator_dtype(data.dtype(), dtype);

  const Dim batch = new_index("i", data.shape()[0]);
  const Dim filter = new_index("i", filters);
  const Dim channel = new_index("k", weight.shape()[1]);
  const Dim first_channel = options.group == 1 ? 0 : filter / per_group * weight.shape()[1];
  const Expr input = element(windows.padded(cast_to(data, wide, true, caller), 0),
                             windows.positions(batch, first_channel + channel));
  const Expr coefficient = element(cast_to(weight, wide, true, caller), windows.taps(filter, channel));
  const Tensor total = call.reduce(Op::add, windows.results(batch, filter),
                                   without_first(windows.taps(filter, channel), 1), input * coefficient);

  const std::optional<Tensor>& bias = options.bias_tensor;
  if (bias) {
    if (bias->dtype() != dtype) {
      call.fail("argument `bias_tensor`: got {}, expected the result's dtype, {}", *bias, dtype);
    }
    call.check_rank("bias_tensor", *bias, 1);
    call.check_extent("bias_tensor", *bias, 0, filters, "one for each output channel");
  }
  return call.map(total.shape(), [&](const std::vector<Dim>& i) {
    return cast(bias ? element(total, i) + cast(element(*bias, {i[1]}), wide) : element(total, i), dtype);
  });
}

Tensor max_pool(const Tensor& x, const Shape& size, const Window& window, Location caller) {
  Call call("max_pool", caller);
  return pool(call, Op::max, x, Windows(call, "x", x, size, window));
}

Tensor average_pool(const Tensor& x, const Shape& size, const Window& window, bool counts_padding,
                    Location caller) {
  Call call("average_pool", caller);
  call.check_dtype("x", x, floats);
  const Windows windows(call, "x", x, size, window);
  const Tensor total = pool(call, Op::add, cast_to(x, arithmetic_dtype(x.dtype()), true, caller), windows);
  // A window's count is the product of its counts along each axis.
  std::vector<Tensor> counts;
  for (const Path& path : windows.paths()) {
    const Expr position = path.position() - path.before;
    const Expr counts_it =
        counts_padding ? position < path.size + path.after : position >= 0 && position < path.size;
    counts.push_back(call.reduce(Op::add, {path.result}, {path.tap}, cast(counts_it, total.dtype())));
  }
  return call.map(total.shape(), [&](const std::vector<Dim>& i) {
    Expr count = constant(1, total.dtype());
    for (size_t axis = 0; axis < counts.size(); ++axis) count = count * element(counts[axis], {i[axis + 2]});
    return cast(element(total, i) / count, x.dtype());
  });
}

}  // namespace opsmith
