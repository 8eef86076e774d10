#include "opsmith/dsl/pooling.h"

#include <algorithm>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/calls/window_paths.h"
#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/views.h"

namespace opsmith {

using namespace detail;

namespace {

struct Pooling {
  PoolingMode mode;
  Shape size;
  Window window;
  bool counts_padding = false;
  bool keeps_last = false;

  bool is_global() const { return mode == PoolingMode::gmp || mode == PoolingMode::gap; }
  bool is_maximum() const { return mode == PoolingMode::max || mode == PoolingMode::gmp; }
};

Windows windows_of(Call& call, const Tensor& x, const std::vector<int>& axes, const Pooling& pooling) {
  if (!pooling.is_global()) {
    call.check_count("window", pooling.size.size(), static_cast<int>(axes.size()), x);
    return {call, "x", x.shape(), axes, pooling.size, pooling.window, pooling.keeps_last};
  }
  Shape whole;
  for (const int axis : axes) whole.push_back(x.shape()[axis]);
  return {call, "x", x.shape(), axes, whole, {}};
}

Tensor combined(Call& call, Op combine, const Tensor& x, const Windows& windows) {
  const std::vector<Dim> indices = new_indices(x.shape());
  const Expr value = element(windows.padded(x, identity_of(combine, x.dtype())), windows.positions(indices));
  return call.reduce(combine, windows.results(indices), windows.taps(), value);
}

Tensor pooled(Call& call, const Tensor& x, const Windows& windows, const Pooling& pooling) {
  if (pooling.is_maximum()) return combined(call, Op::max, x, windows);
  call.check_dtype("x", x, floats);
  const Tensor total =
      combined(call, Op::add, cast_to(x, arithmetic_dtype(x.dtype()), true, call.location()), windows);

  // A window's count is the product of its counts along each axis.
  std::vector<Tensor> counts;
  for (const WindowPath& path : windows.paths()) {
    const Expr counts_it = pooling.counts_padding
                               ? Expr(path.position()) < path.before + path.size + path.after
                               : path.is_inside();
    counts.push_back(call.reduce(Op::add, {path.result}, {path.tap}, cast(counts_it, total.dtype())));
  }
  return call.map(total.shape(), [&](const std::vector<Dim>& i) {
    Expr count = constant(1, total.dtype());
    for (size_t p = 0; p < counts.size(); ++p) {
      count = count * element(counts[p], {i[windows.paths()[p].axis]});
    }
    return cast(element(total, i) / count, x.dtype());
  });
}

Tensor places_of_maxima(Call& call, const Tensor& x, const Tensor& maxima, const Windows& windows) {
  const std::vector<Dim> indices = new_indices(x.shape());
  const Expr value = element(windows.padded(x, lowest(x.dtype())), windows.positions(indices));
  Expr is_maximum = value == element(maxima, windows.results(indices)) || value != value;
  Dim place;
  for (const WindowPath& path : windows.paths()) {
    is_maximum = is_maximum && path.is_inside();
    place = (place * path.size) + path.position() - path.before;
  }
  const Expr none = constant(highest(i64), i64);
  const Tensor first =
      call.reduce(Op::min, windows.results(indices), windows.taps(), select(is_maximum, place, none));
  return call.map(first.shape(), [&](const std::vector<Dim>& i) {
    return select(element(first, i) == none, -1, element(first, i));
  });
}

Tensor pool_spatially(Call call, const Tensor& x, int count, const Pooling& pooling) {
  call.check_rank("x", x, count + 2);
  const std::vector<int> axes = x.ori_format() == Format::NHWC ? std::vector{1, 2} : spatial_axes(count);
  if (!pooling.is_global()) return pooled(call, x, windows_of(call, x, axes, pooling), pooling);
  // Unlike a window, these may be empty.
  return pooling.is_maximum() ? reduce_max(x, axes, true, {}, call.location())
                              : reduce_mean(x, axes, true, call.location());
}

bool checked_flag(const Call& call, std::string_view name, int value) {
  if (value != 0 && value != 1) call.fail("argument `{}`: got {}, expected 0 or 1", name, value);
  return value == 1;
}

}  // namespace

Tensor max_pool(const Tensor& x, const Shape& size, const Window& window, Location caller) {
  return pool_spatially({"max_pool", caller}, x, size.rank(), {PoolingMode::max, size, window});
}

Tensor average_pool(const Tensor& x, const Shape& size, const Window& window, bool counts_padding,
                    Location caller) {
  return pool_spatially({"average_pool", caller}, x, size.rank(),
                        {PoolingMode::avg, size, window, counts_padding});
}

Tensor pooling2d(const Tensor& x, const Shape& window, const std::vector<int64_t>& stride,
                 PoolingMode pooling_mode, PaddingMode padding_mode, const std::vector<int64_t>& pad,
                 const std::vector<int64_t>& dilation, int data_mode, int ceil_mode, Location caller) {
  const Call call("pooling2d", caller);
  Pooling pooling{pooling_mode, window, {stride, dilation, pad, padding_mode}};
  if (!checked_flag(call, "data_mode", data_mode)) {
    pooling.window.padding_mode = PaddingMode::calculated;
    pooling.window.ceil_mode = !checked_flag(call, "ceil_mode", ceil_mode);
    pooling.counts_padding = true;
    pooling.keeps_last = pad.size() != 4 || (pad[0] == 0 && pad[2] == 0);
  }
  return pool_spatially(call, x, 2, pooling);
}

Tensor pooling3d(const Tensor& x, const Shape& window, const std::vector<int64_t>& stride,
                 PaddingMode padding_mode, const std::vector<int64_t>& pads, PoolingMode pooling_mode,
                 const std::vector<int64_t>& dilation, int ceil_mode, Location caller) {
  const Call call("pooling3d", caller);
  const Window moves{stride, dilation, pads, padding_mode, checked_flag(call, "ceil_mode", ceil_mode)};
  return pool_spatially(call, x, 3,
                        {.mode = pooling_mode, .size = window, .window = moves, .keeps_last = true});
}

std::vector<Tensor> reduce_window(const Tensor& x, PoolingMode reduction, const Axes& window_axes,
                                  const Shape& window_dimensions, const std::vector<int64_t>& window_strides,
                                  const std::vector<int64_t>& window_dilations, PaddingMode padding_mode,
                                  const std::vector<int64_t>& padding_dimensions, RoundingMode rounding_mode,
                                  bool return_indices, Location caller) {
  Call call("reduce_window", caller);
  std::vector<int> axes;
  for (const int64_t given : window_axes) {
    axes.push_back(call.axis(given, x.rank()));
    if (std::ranges::count(axes, axes.back()) > 1) {
      call.fail("argument `window_axes`: got [{}], expected distinct axes of {}", joined(window_axes), x);
    }
  }
  const Pooling pooling{reduction,
                        window_dimensions,
                        {window_strides, window_dilations, padding_dimensions, padding_mode,
                         rounding_mode == RoundingMode::ceil}};
  if (return_indices && !pooling.is_maximum()) {
    call.fail("got `return_indices` with an average, expected a maximum");
  }
  const Windows windows = windows_of(call, x, axes, pooling);
  std::vector<Tensor> results = {pooled(call, x, windows, pooling)};
  if (return_indices) results.push_back(places_of_maxima(call, x, results[0], windows));
  return results;
}

Tensor max_pooling3d_grad_grad(const Tensor& orig_input, const Tensor& grad_grad, const Shape& ksize,
                               const Window& window, Location caller) {
  Call call("max_pooling3d_grad_grad", caller);
  call.check_rank("orig_input", orig_input, 5);
  call.check_same_shape("grad_grad", grad_grad, "orig_input", orig_input);
  const Windows windows = windows_of(call, orig_input, spatial_axes(3), {PoolingMode::max, ksize, window});
  const Tensor places =
      places_of_maxima(call, orig_input, combined(call, Op::max, orig_input, windows), windows);
  const Shape& shape = grad_grad.shape();
  const Tensor flat = reshape(grad_grad, {shape[0], shape[1], shape[2] * shape[3] * shape[4]}, caller);
  return call.map(places.shape(), [&](const std::vector<Dim>& i) {
    const Expr place = element(places, i);
    return select(place < 0, constant(0, flat.dtype()), flat(i[0], i[1], place));
  });
}

}  // namespace opsmith
