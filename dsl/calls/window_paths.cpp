#include "opsmith/dsl/calls/window_paths.h"

#include <algorithm>
#include <numeric>

#include "opsmith/dsl/movement.h"

namespace opsmith::detail {

Windows::Windows(Call& call, std::string_view name, const Shape& input, const std::vector<int>& axes,
                 const Shape& size, const Window& window, bool keeps_last)
    : location_(call.location()) {
  const auto or_default = [&](std::string_view list_name, const std::vector<int64_t>& list, size_t length,
                              int64_t least) {
    if (list.empty()) return std::vector(length, least);
    if (list.size() != length) {
      call.fail("argument `{}`: got {} entries, expected {} for the window {} over {}", list_name,
                list.size(), length, size, input);
    }
    call.check_at_least(list_name, list, least);
    if (std::ranges::max(list) > INT32_MAX) {
      call.fail("argument `{}`: got [{}], expected each to be below 2^31", list_name, joined(list));
    }
    return list;
  };
  const std::vector<int64_t> strides = or_default("strides", window.strides, size.size(), 1);
  const std::vector<int64_t> dilations = or_default("dilations", window.dilations, size.size(), 1);
  const std::vector<int64_t> pads = or_default("pads", window.pads, 2 * size.size(), 0);
  if (std::ranges::any_of(pads, std::identity()) && window.padding_mode != PaddingMode::calculated) {
    call.fail("got pads [{}] and a padding mode that sets them, expected one or the other", joined(pads));
  }

  for (size_t i = 0; i < size.size(); ++i) {
    WindowPath path{.axis = axes[i],
                    .size = input[axes[i]],
                    .stride = strides[i],
                    .dilation = dilations[i],
                    .before = pads[2 * i],
                    .after = pads[(2 * i) + 1]};
    const auto subject = [&] {
      return formatted("the window {} over `{}` {}, axis {}", size, name, input, axes[i]);
    };
    call.check_size(size[i], Relation::at_least, 1, subject);
    path.tap = new_index("k", size[i]);
    Dim results = ceil_div(path.size, path.stride);
    if (window.padding_mode == PaddingMode::same) {
      const Dim missing = max(((results - 1) * path.stride) + path.span() - path.size, 0);
      path.before = missing / 2;
      path.after = missing - path.before;
    } else {
      const Dim padded = path.before + path.size + path.after;
      call.check_size(path.span(), Relation::at_most, padded, subject);
      results = ((padded - path.span()) / path.stride) + 1;
      if (window.ceil_mode && window.padding_mode == PaddingMode::calculated) {
        const Dim most = ceil_div(padded - path.span(), path.stride) + 1;
        results =
            keeps_last ? most : max(most - 1, min(most, ceil_div(path.size + path.before, path.stride)));
      }
    }
    path.result = new_index("i", results);
    paths_.push_back(path);
  }
}

std::vector<Dim> Windows::taps() const {
  std::vector<Dim> indices(paths_.size());
  std::ranges::transform(paths_, indices.begin(), &WindowPath::tap);
  return indices;
}

std::vector<Dim> Windows::results(std::vector<Dim> indices) const {
  for (const WindowPath& path : paths_) indices[path.axis] = path.result;
  return indices;
}

std::vector<Dim> Windows::positions(std::vector<Dim> indices) const {
  for (const WindowPath& path : paths_) indices[path.axis] = path.position();
  return indices;
}

Tensor Windows::padded(const Tensor& x, Number value) const {
  const Shape none = std::vector<Dim>(x.rank());
  Shape before = none;
  Shape after = none;
  for (const WindowPath& path : paths_) {
    before[path.axis] = path.before;
    after[path.axis] =
        max(((extent_of(path.result) - 1) * path.stride) + path.span() - path.before - path.size, 0);
  }
  return before == none && after == none ? x : pad(x, before, after, constant(value, x.dtype()), location_);
}

std::vector<int> spatial_axes(int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), 2);
  return axes;
}

Tensor channels_first(const Call& call, const Tensor& x) {
  return x.ori_format() == Format::NHWC ? transpose(x, {0, 3, 1, 2}, call.location()) : x;
}

Tensor channels_like(const Call& call, const Tensor& result, const Tensor& model) {
  if (model.ori_format() != Format::NHWC) return result;
  Stage transposed = call.copy(transpose(result, {0, 2, 3, 1}, call.location()));
  transposed.layout = {Format::NHWC, Format::NHWC};
  return make_tensor(std::move(transposed));
}

}  // namespace opsmith::detail
