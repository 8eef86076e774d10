// Operators that read an image at coordinates which come from data.

#include <cmath>

#include "opsmith/dsl/convolution.h"
#include "opsmith/ops/onnx/interpolation.h"
#include "opsmith/ops/onnx/windows.h"

namespace opsmith::ops::onnx {
namespace {

enum class Outside : uint8_t { zeros, border, reflection };

struct Sampler {
  Interpolation mode = Interpolation::linear;
  Outside outside = Outside::zeros;
  bool aligns_corners = false;

  /// The weighted elements that make up `image` at the indices `at`, then float `coordinates`, and then
  /// `after`.
  Exprs terms(const Tensor& image, const Indices& at, const Exprs& coordinates,
              const Indices& after = {}) const {
    if (coordinates.empty()) return {image(chain(at, after))};
    const Dim& size = image.shape()[at.size()];
    const bool is_nearest = mode == Interpolation::nearest;
    const int reach = reach_of(mode);
    const Expr base = is_nearest ? round(coordinates[0]) : floor(coordinates[0]);
    Exprs all;
    for (int tap = is_nearest ? 0 : 1 - reach; tap <= (is_nearest ? 0 : reach); ++tap) {
      const Expr position = cast(base + tap, i64);
      const Expr is_seen = outside != Outside::zeros || (position >= 0 && position < size);
      const Expr weight = is_nearest ? Expr(1) : weight_at(base + tap - coordinates[0], mode);
      for (const Expr& term :
           terms(image, chain(at, {folded_in(position, size)}), part(coordinates, 1), after)) {
        all.push_back(select(is_seen, is_nearest ? term : weight * term, constant(0, image.dtype())));
      }
    }
    return all;
  }

  Expr operator()(const Tensor& image, const Indices& at, const Exprs& coordinates) const {
    const Exprs all = terms(image, at, coordinates);
    return std::accumulate(all.begin() + 1, all.end(), all[0]);
  }

  Expr folded_in(const Expr& position, const Dim& size) const {
    if (outside != Outside::reflection) return position;  // A read clamps.
    if (aligns_corners) return reflected(position, size);
    const Expr phase = position % (2 * size);
    return min(phase, (2 * size) - 1 - phase);
  }
};

Tensor grid_sample(const Tensor& x, const Tensor& grid, bool aligns_corners, const std::string& mode,
                   Outside outside) {
  expect_rank(x, "X", 3, 5);
  expect_rank(grid, "grid", x.rank(), x.rank());
  const int count = x.rank() - 2;
  expect_shape(grid, "grid", replaced(replaced(grid.shape(), 0, x.shape()[0]), count + 1, count));
  const Sampler sample{Attribute(mode.starts_with("bi") ? mode.substr(2) : mode).as<Interpolation>(), outside,
                       aligns_corners};
  const DType wide = x.dtype() == f64 ? f64 : f32;
  const Tensor image = sample.mode == Interpolation::nearest ? x : cast_to(x, wide);
  return compute(chain(part(x.shape(), 0, 2), part(grid.shape(), 1, -1)), [&](const Indices& i) {
    Exprs coordinates;
    for (int axis = 0; axis < count; ++axis) {
      const Expr unit = cast(grid(chain(chain({i[0]}, part(i, 2)), {count - 1 - axis})), wide) + 1;
      const Dim& size = x.shape()[axis + 2];
      coordinates.push_back(aligns_corners ? unit / 2 * (size - 1) : ((unit * size) - 1) / 2);
    }
    return cast(sample(image, part(i, 0, 2), coordinates), x.dtype());
  });
}
const auto grid_sample_op =
    define("GridSample", grid_sample,
           {"X", "grid", {"align_corners", false}, {"mode", "linear"}, {"padding_mode", "zeros"}});

Tensor affine_grid(const Tensor& theta, const Tensor& size, bool aligns_corners) {
  const Shape sizes = as_dims(size);
  const int count = sizes.rank() - 2;
  if (count < 1) refuse("size", to_string(sizes), "a batch, channels and spatial sizes");
  expect_shape(theta, "theta", {sizes[0], count, count + 1});
  const Tensor wide = cast_to(theta, f64);  // The terms cancel where a point lands near the centre.
  return compute(chain(chain({theta.shape()[0]}, part(sizes, 2)), {count}), [&](const Indices& i) {
    Expr total = wide(i[0], i.back(), count);
    for (int axis = 0; axis < count; ++axis) {
      const Expr position = cast(i[axis + 1], f64);
      const Dim& length = sizes[axis + 2];
      const Expr unit = aligns_corners ? 2 * position / max(length - 1, 1) : ((2 * position) + 1) / length;
      total = total + (wide(i[0], i.back(), count - 1 - axis) * (unit - 1));
    }
    return cast(total, theta.dtype());
  });
}
const auto affine_grid_op = define("AffineGrid", affine_grid, {"theta", "size", {"align_corners", false}});

/// The samples of each window are laid out as channels, and a convolution of size 1 does the rest.
Tensor deformable_convolution(const Tensor& x, const Tensor& w, const Tensor& offsets, const Optional& bias,
                              const Optional& mask, const List& dilations, int64_t group,
                              const List& /*kernel_shape*/, int64_t offset_groups, const List& pads,
                              const List& strides) {
  expect_rank(w, "W", 3, 5);
  expect_positive(offset_groups, "offset_group");
  const Shape size = part(w.shape(), 2);
  const Window window = window_of(x, size, strides, dilations, pads);
  const Dim taps = count_of(size);
  Shape places;
  for (size_t i = 0; i < size.size(); ++i) {
    places.push_back(positions_of(window, size, part(x.shape(), 2), i));
  }
  const Dim& batch = x.shape()[0];
  const Tensor shifts = reshape(widened(offsets), chain({batch, offset_groups, taps, size.rank()}, places));
  const Tensor image = widened(x);
  const Tensor samples = compute(chain({batch, x.shape()[1], taps}, places), [&](const Indices& i) {
    const Expr kind = i[1] / (x.shape()[1] / offset_groups);
    Exprs coordinates;
    for (int axis = 0; axis < size.rank(); ++axis) {
      const Expr tap = i[2] / count_of(part(size, axis + 1)) % size[axis];
      const Expr regular =
          (i[axis + 3] * window.strides[axis]) + (tap * window.dilations[axis]) - window.pads[2L * axis];
      coordinates.push_back(cast(regular, image.dtype()) +
                            shifts(chain({i[0], kind, i[2], axis}, part(i, 3))));
    }
    const Expr value = cast(Sampler()(image, part(i, 0, 2), coordinates), x.dtype());
    return mask ? value * (*mask)(chain({i[0], (kind * taps) + i[2]}, part(i, 3))) : value;
  });
  const Tensor filters =
      reshape(w, chain({w.shape()[0], w.shape()[1] * taps}, std::vector<Dim>(size.size(), 1)));
  return conv(reshape(samples, chain({batch, x.shape()[1] * taps}, places)), filters,
              {.group = group, .bias_tensor = bias});
}
const auto deform_conv_op = define("DeformConv", deformable_convolution,
                                   {"X",
                                    "W",
                                    "offset",
                                    "B",
                                    "mask",
                                    "dilations",
                                    {"group", 1},
                                    "kernel_shape",
                                    {"offset_group", 1},
                                    "pads",
                                    "strides"});

enum class RoiMode : uint8_t { avg, max };
enum class RoiCoordinates : uint8_t { half_pixel, output_half_pixel };

Tensor checked_images(const Tensor& indices, const Tensor& x) {
  const Tensor wide = cast_to(indices, i64);
  return require(wide, vand(wide >= 0, wide < x.shape()[0]),
                 "got a batch index that is out of range, expected one of the images");
}

Tensor roi_align(const Tensor& x, const Tensor& rois, const Tensor& batch_indices, RoiCoordinates coordinates,
                 RoiMode mode, int64_t height, int64_t width, int64_t sampling_ratio, float scale) {
  expect_rank(x, "X", 4, 4);
  expect_shape(rois, "rois", {batch_indices.shape()[0], 4});
  const Tensor image = widened(x);
  const Tensor images = checked_images(batch_indices, x);
  const bool is_shifted = coordinates == RoiCoordinates::half_pixel;
  const Tensor corners = (cast_to(rois, image.dtype()) * scale) - (is_shifted ? 0.5 : 0);
  const Dim& count = rois.shape()[0];
  // Each region's bins along y and then x: their size, and the samples in each.
  const Tensor bins = compute({count, 2}, [&](const Index& roi, const Index& axis) {
    const Expr length = corners(roi, 3 - axis) - corners(roi, 1 - axis);
    return (is_shifted ? length : max(length, 1)) / cast(select(axis == 0, height, width), image.dtype());
  });
  const Tensor samples =
      sampling_ratio > 0 ? broadcast(sampling_ratio, {count, 2}, i64) : vmaxs(ceil(bins, i64), 0);
  const Tensor counts = compute({count}, [&](const Index& roi) { return samples(roi, 0) * samples(roi, 1); });
  // Regions have different numbers of samples, so those of all are in one list, which is scattered to them.
  const Tensor starts = cumsum(counts, 0, /*exclusive=*/true);
  const Dim total =
      sampling_ratio > 0 ? count * sampling_ratio * sampling_ratio : size_from(reduce_sum(counts, 0)());
  const Tensor passed = scatter(broadcast(0, {total}, i64), reshape(starts, {count, 1}),
                                broadcast(1, {count}, i64), ScatterOp::add, 0, /*is_ref=*/false);
  const Tensor owners = cumsum(passed, 0) - 1;

  const auto places_along = [&](int axis, int64_t extent) {
    return compute({total, extent}, [&](const Index& sample, const Index& i) {
      const Expr roi = owners(sample);
      const Expr number = sample - starts(roi);
      const Expr step = axis == 0 ? number / samples(roi, 1) : number % samples(roi, 1);
      const Expr bin = bins(roi, axis);
      return corners(roi, 1 - axis) + (cast(i, bin.dtype()) * bin) +
             ((cast(step, bin.dtype()) + 0.5) * bin / cast(samples(roi, axis), bin.dtype()));
    });
  };
  const Tensors places = {places_along(0, height), places_along(1, width)};
  // With the channels last, each corner of a sample is a run of memory.
  const Tensor pixels = transpose(image, {0, 2, 3, 1});
  const Tensor values = compute({total, height, width, x.shape()[1]}, [&](const Indices& i) {
    Exprs at;
    Expr is_inside = true;
    for (const int axis : {0, 1}) {
      const Expr place = places[axis](i[0], i[axis + 1]);
      is_inside = is_inside && place >= -1 && place <= x.shape()[axis + 2];
      at.push_back(min(max(place, 0), x.shape()[axis + 2] - 1));
    }
    const Exprs terms = Sampler{.outside = Outside::border}.terms(pixels, {images(owners(i[0]))}, at, {i[3]});
    return select(is_inside,
                  mode == RoiMode::max ? max(max(terms[0], terms[1]), max(terms[2], terms[3]))
                                       : terms[0] + terms[1] + terms[2] + terms[3],
                  0);
  });
  const bool is_max = mode == RoiMode::max;
  const Tensor pooled =
      scatter(broadcast(is_max ? -INFINITY : 0, replaced(values.shape(), 0, count), image.dtype()),
              reshape(owners, {total, 1}), values, is_max ? ScatterOp::max : ScatterOp::add, 0,
              /*is_ref=*/false);
  return compute({count, x.shape()[1], height, width}, [&](const Indices& i) {
    const Expr value = pooled(i[0], i[2], i[3], i[1]);
    return cast(select(counts(i[0]) == 0, 0, is_max ? value : value / cast(counts(i[0]), value.dtype())),
                x.dtype());
  });
}
Registration define_roi_align(const char* coordinates, int first_opset) {
  return define("RoiAlign", roi_align,
                {"X",
                 "rois",
                 "batch_indices",
                 {"coordinate_transformation_mode", coordinates},
                 {"mode", "avg"},
                 {"output_height", 1},
                 {"output_width", 1},
                 {"sampling_ratio", 0},
                 {"spatial_scale", 1}},
                first_opset);
}
const auto early_roi_align_op = define_roi_align("output_half_pixel", 1);
const auto roi_align_op = define_roi_align("half_pixel", 16);

Tensor max_roi_pool(const Tensor& x, const Tensor& rois, const Integers& pooled, float scale) {
  expect_rank(x, "X", 4, 4);
  expect_shape(rois, "rois", {rois.shape()[0], 5});
  expect_count(pooled.size(), "pooled_shape", 2);
  const Tensor images = checked_images(flat(slice_along(rois, 1, 0, 1)), x);
  const Tensor corners = round_half_up(cast_to(rois, f32) * scale, i64);
  return compute({rois.shape()[0], x.shape()[1], pooled[0], pooled[1]}, [&](const Indices& i) {
    const std::vector<Axis> at = {reduce_axis(x.shape()[2]), reduce_axis(x.shape()[3])};
    Expr is_inside = true;
    for (const int axis : {0, 1}) {
      const Expr start = corners(i[0], 2 - axis);
      const Expr bin = cast(max(corners(i[0], 4 - axis) - start + 1, 1), f32) / pooled[axis];
      is_inside = is_inside && at[axis] >= start + cast(floor(cast(i[axis + 2], f32) * bin), i64) &&
                  at[axis] < start + cast(ceil(cast(i[axis + 2] + 1, f32) * bin), i64);
    }
    return select(maximum(is_inside, at),
                  maximum(select(is_inside, x(images(i[0]), i[1], at[0], at[1]), -INFINITY), at), 0);
  });
}
const auto max_roi_pool_op =
    define("MaxRoiPool", max_roi_pool, {"X", "rois", "pooled_shape", {"spatial_scale", 1}});

}  // namespace
}  // namespace opsmith::ops::onnx
