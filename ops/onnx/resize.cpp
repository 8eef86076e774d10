// Resizing goes an axis at a time. Given sizes, a coordinate is one division of whole numbers in f64, so ties
// are exact. Given scales, it is worked in their own f32, as onnxruntime's is, so ties fall the same way.

#include <ranges>

#include "opsmith/ops/onnx/common.h"
#include "opsmith/ops/onnx/interpolation.h"

namespace opsmith::ops::onnx {
namespace {

enum class Coordinates : uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize
};
enum class Rounding : uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil, toward_the_coarser };
enum class AspectRatio : uint8_t { stretch, not_larger, not_smaller };

struct Method {
  Interpolation mode;
  Coordinates coordinates = Coordinates::asymmetric;
  Rounding rounding = Rounding::toward_the_coarser;
  bool antialias = false;
  float cubic_a = -0.75f;
  bool excludes_outside = false;
  float extrapolation = 0;
};

struct Stretch {
  int axis;
  Dim from;
  Dim to;
  Expr after;  // The scale, or what that is times `before`.
  std::optional<Expr> before = std::nullopt;
  Expr start = 0.0;
  Expr end = 1.0;

  Expr scale() const { return before ? after / *before : after; }
  /// The new size, before it is made whole.
  Expr unrounded() const { return before ? after : cast(from, after.dtype()) * after; }
};

Expr source_of(const Index& position, const Stretch& s, Coordinates coordinates) {
  const DType dtype = s.after.dtype();
  const auto unscaled = [&](const Expr& at) { return (s.before ? at * *s.before : at) / s.after; };
  const Expr x = cast(position, dtype);
  const Expr last = cast(s.from - 1, dtype);
  Expr centre = unscaled(x + 0.5) - 0.5;
  const Expr has_several = Expr(s.to) > 1;
  switch (coordinates) {
    case Coordinates::half_pixel: return centre;
    case Coordinates::half_pixel_symmetric:
      return (cast(s.from, dtype) / 2 * (1 - (s.to / s.unrounded()))) + centre;
    case Coordinates::pytorch_half_pixel: return select(has_several, centre, 0);
    case Coordinates::align_corners: return select(has_several, x * last / (s.to - 1), 0);
    case Coordinates::asymmetric: return unscaled(x);
    case Coordinates::tf_half_pixel_for_nn: return unscaled(x + 0.5);
    default:
      // The box is f32, and that rounding decides whether its last point lies outside.
      const Expr start = cast(s.start, f32);
      const Expr end = cast(s.end, f32);
      const Expr span = cast(last, f32);
      return select(has_several, (start * span) + (cast(x, f32) * (end - start) * span / (s.to - 1)),
                    (start + end) * span / 2);
  }
}

Expr nearest_to(const Expr& source, const Expr& scale, Rounding rounding) {
  switch (rounding) {
    case Rounding::round_prefer_floor: return ceil(source - 0.5);
    case Rounding::round_prefer_ceil: return floor(source + 0.5);
    case Rounding::floor: return floor(source);
    case Rounding::ceil: return ceil(source);
    default: return select(scale < 1, ceil(source), floor(source));
  }
}

Tensor interpolated(const Tensor& x, const Tensor& sources, const Stretch& s, const Method& method) {
  // Against aliasing, the filter widens as the tensor shrinks.
  const Expr squeeze = method.antialias ? cast(min(s.scale(), 1), f32) : constant(1, f32);
  const Dim reach = size_from(cast(ceil(reach_of(method.mode) / squeeze), i64));
  const Tensor firsts = floor(sources, i64) - (reach - 1);
  Tensor weights = compute({s.to, 2 * reach}, [&](const Index& i, const Index& tap) {
    const Expr position = firsts(i) + tap;
    const Expr weight =
        weight_at(cast((cast(position, f32) - sources(i)) * squeeze, x.dtype()), method.mode, method.cubic_a);
    return select(method.excludes_outside && (position < 0 || position >= s.from), 0, weight);
  });
  if (method.antialias || method.excludes_outside) {
    weights = weights / reduce_sum(weights, 1, /*keepdims=*/true);
  }
  return compute(replaced(x.shape(), s.axis, s.to), [&](const Indices& i) {
    const auto term = [&](const Expr& tap) {
      return weights(i[s.axis], tap) * x(replaced(i, s.axis, firsts(i[s.axis]) + tap));
    };
    if (method.antialias) {
      const Axis tap = reduce_axis(2 * reach);
      return sum(term(tap), tap);
    }
    Expr total = term(0);
    for (int tap = 1; tap < 2 * reach_of(method.mode); ++tap) total = total + term(tap);
    return total;
  });
}

Tensor resized(const Tensor& x, const std::vector<Stretch>& given, const Method& method) {
  // A step along the last axis gathers, where the others read whole rows. So it goes where the tensor is
  // smallest, which is last if it shrinks, as it does where aliasing is a concern.
  const std::vector<Stretch> stretches = method.antialias ? std::vector(given.rbegin(), given.rend()) : given;
  const bool is_nearest = method.mode == Interpolation::nearest;
  Tensor result = is_nearest ? x : cast_to(x, x.dtype() == f64 ? f64 : f32);
  Tensors all_sources;
  for (const Stretch& s : stretches | std::views::reverse) {
    const Tensor sources =
        compute({s.to}, [&](const Index& i) { return source_of(i, s, method.coordinates); });
    all_sources.insert(all_sources.begin(), sources);
    if (is_nearest) {
      const Tensor picks = each(
          sources, [&](const Expr& at) { return cast(nearest_to(at, s.scale(), method.rounding), i64); });
      result = compute(replaced(result.shape(), s.axis, s.to),
                       [&](const Indices& i) { return result(replaced(i, s.axis, picks(i[s.axis]))); });
    } else {
      result = interpolated(result, cast_to(sources, f32), s, method);
    }
  }
  result = is_nearest || is_float(x.dtype()) ? cast_to(result, x.dtype()) : round(result, x.dtype());
  if (method.coordinates != Coordinates::tf_crop_and_resize) return result;
  const auto is_outside = [&](const Indices& i) {
    Expr outside = false;
    for (size_t k = 0; k < stretches.size(); ++k) {
      const Expr at = all_sources[k](i[stretches[k].axis]);
      outside = outside || at < 0 || at > stretches[k].from - 1;
    }
    return outside;
  };
  return set_value(result, is_outside, method.extrapolation);
}

/// `keeps_all` lists even the axes whose size stays the same.
std::vector<Stretch> by_scales(const Tensor& x, const Integers& axes, const Tensor& scales, bool keeps_all) {
  expect_shape(scales, "scales", {axes.size()});
  std::vector<Stretch> stretches;
  Exprs sizes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::optional<Array> known = known_constant(slice_along(scales, 0, i, i + 1));
    if (known && known->get(0) == 1 && !keeps_all) continue;
    const Dim& from = x.shape()[axes[i]];
    const Expr scale = known ? constant(known->get(0), f32) : cast(scales(i), f32);
    stretches.push_back({static_cast<int>(axes[i]), from, 0, scale});
    sizes.push_back(cast(floor(stretches.back().unrounded()), i64));
  }
  const Shape shape = sizes_of(sizes);
  for (size_t i = 0; i < stretches.size(); ++i) stretches[i].to = shape[i];
  return stretches;
}

std::vector<Stretch> by_sizes(const Tensor& x, const Integers& axes, const Tensor& sizes, AspectRatio policy,
                              bool keeps_all) {
  const Shape wanted = as_dims(sizes);
  expect_count(wanted.size(), "sizes", axes.size());
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& from = x.shape()[axes[i]];
    if (wanted[i] == from && policy == AspectRatio::stretch && !keeps_all) continue;
    stretches.push_back({static_cast<int>(axes[i]), from, wanted[i], cast(wanted[i], f64), cast(from, f64)});
  }
  if (policy == AspectRatio::stretch || stretches.empty()) return stretches;
  Expr scale = stretches[0].scale();
  for (const Stretch& s : stretches) {
    scale = policy == AspectRatio::not_larger ? min(scale, s.scale()) : max(scale, s.scale());
  }
  for (Stretch& s : stretches) {
    s.after = scale;
    s.before.reset();
    s.to = size_from(cast(floor(s.unrounded() + 0.5), i64));
  }
  return stretches;
}

Tensor resize(const Tensor& x, const Optional& roi, const Optional& scales, const Optional& sizes,
              bool antialias, const List& given_axes, Coordinates coordinates, float cubic_a,
              bool excludes_outside, float extrapolation, AspectRatio policy, Interpolation mode,
              Rounding rounding) {
  const Integers axes =
      given_axes ? shape_util::wrap_axes_to_positive(*given_axes, x.rank()) : axes_from(0, x);
  const bool crops = coordinates == Coordinates::tf_crop_and_resize && roi;
  const bool has_sizes = sizes && count_of(sizes->shape()) != 0;
  std::vector<Stretch> stretches;
  if (has_sizes) {
    stretches = by_sizes(x, axes, *sizes, policy, crops);
  } else if (scales) {
    stretches = by_scales(x, axes, *scales, crops);
  } else {
    refuse("scales", "neither them nor `sizes`", "one or the other");
  }
  if (crops) {
    expect_shape(*roi, "roi", {2 * axes.size()});
    for (size_t i = 0; i < axes.size(); ++i) {
      stretches[i].start = cast((*roi)(i), f32);
      stretches[i].end = cast((*roi)(axes.size() + i), f32);
    }
  }
  return resized(x, stretches,
                 {mode, coordinates, rounding, antialias, cubic_a, excludes_outside, extrapolation});
}
const auto resize_op = define("Resize", resize,
                              {"X",
                               "roi",
                               "scales",
                               "sizes",
                               {"antialias", false},
                               "axes",
                               {"coordinate_transformation_mode", "half_pixel"},
                               {"cubic_coeff_a", -0.75f},
                               {"exclude_outside", false},
                               {"extrapolation_value", 0},
                               {"keep_aspect_ratio_policy", "stretch"},
                               {"mode", "nearest"},
                               {"nearest_mode", "round_prefer_floor"}},
                              11);

Tensor upsample(const Tensor& x, const Tensor& scales, const std::string& mode) {
  return resized(x, by_scales(x, axes_from(0, x), scales, false),
                 {Attribute(mode == "bilinear" ? "linear" : mode).as<Interpolation>()});
}
const auto early_resize_op = define("Resize", upsample, {"X", "scales", {"mode", "nearest"}});
const auto upsample_op = define("Upsample", upsample, {"X", "scales", {"mode", "nearest"}}, 7);

Tensor upsample_image(const Tensor& x, float height_scale, float width_scale, const std::string& mode) {
  return upsample(x, vector_of({1.0f, 1.0f, height_scale, width_scale}), mode);
}
const auto upsample_image_op =
    define("Upsample", upsample_image, {"X", "height_scale", "width_scale", {"mode", "nearest"}});

}  // namespace
}  // namespace opsmith::ops::onnx
