#include "opsmith/schedules/analysis/stencils.h"

#include <algorithm>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/analysis/locality.h"

namespace opsmith::detail {
namespace {

constexpr int64_t most_stencil_taps = 1024;  // They are added up in one run.
constexpr int64_t longest_stride = 8;        // Each of its phases is copied by a loop of its own.
constexpr int64_t longest_span = 2048;       // A task copies this much beyond its tile.

/// Windows that do not overlap share nothing, so their taps may as well be channels.
bool is_shared(const Slide& slide) {
  const int64_t taps = extent_of(slide.tap).constant().value_or(0);
  return slide.stride < taps && slide.stride <= longest_stride && slide.dilation * taps <= longest_span &&
         !proves_at_most(extent_of(slide.output), slide.dilation);
}

}  // namespace

std::vector<Dim> Stencil::taps() const {
  std::vector<Dim> all(pixels.size());
  std::ranges::transform(pixels, all.begin(), &Slide::tap);
  return all;
}

std::optional<Stencil> as_stencil(const Reduce& reduce, const std::vector<Dim>& parallel_axes) {
  const Expr& value = reduce.value;
  const std::vector<Dim> axes = without_units(reduce.axes);
  if (size_of(value.dtype()) < 4 || is_dot_product(value) || count_of(axes) == 0 ||
      has_index(count_of(axes))) {
    return std::nullopt;
  }
  Stencil stencil{.image = value, .channels = axes};
  std::vector<Dim> outputs = used_by(value, parallel_axes);
  if (is_sum_of_products(reduce.combine, value)) {
    const Expr& image = value->operands[0];
    const Expr& weight = value->operands[1];
    const std::vector<Dim> own = own_axes(image, weight, parallel_axes);
    if (!own.empty() && find_slides(weight, parallel_axes, axes, is_shared).slides.empty()) {
      stencil.image = image;
      stencil.weight = weight;
      outputs = own;
    }
  }
  if (outputs.empty()) return std::nullopt;
  for (const Dim& axis : parallel_axes) {
    if (std::ranges::count(outputs, axis) > 0) continue;
    (uses(stencil.image, axis) ? stencil.batch : stencil.filters).push_back(axis);
  }

  const Sliding sliding = find_slides(stencil.image, outputs, axes, is_shared);
  stencil.image = sliding.value;
  for (const Dim& output : outputs) {
    const auto slide = std::ranges::find(sliding.slides, output, &Slide::output);
    stencil.pixels.push_back(slide != sliding.slides.end() ? *slide
                                                           : Slide{output, new_index("k", 1), 1, 1, output});
    std::erase(stencil.channels, stencil.pixels.back().tap);
  }
  return proves_at_most(count_of(stencil.taps()), most_stencil_taps) ? std::optional(stencil) : std::nullopt;
}

std::optional<Stencil> find_stencil(const Group& group) {
  if (!group.is_stencil || group.reductions.size() != 1 || !group.inner_writes.empty() ||
      group.outer_writes.empty()) {
    return std::nullopt;
  }
  const Reduction& reduction = group.reductions[0];
  std::optional<Stencil> stencil =
      as_stencil({reduction.combine, group.reduction_axes, reduction.value}, group.parallel_axes);
  if (!stencil) return std::nullopt;
  const std::vector<Expr> loads = loads_in({stencil->image});
  std::ranges::stable_sort(stencil->pixels, std::greater(), [&](const Slide& pixel) {
    double longest = 0;
    for (const Expr& node : loads) {
      longest = std::max(longest, estimate_stride(node->operands[0]->size, pixel.place));
    }
    return longest;
  });
  return stencil;
}

}  // namespace opsmith::detail
