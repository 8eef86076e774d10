#include "opsmith/schedules/rewrites/wide_windows.h"

#include <algorithm>
#include <ranges>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/inlining.h"
#include "opsmith/schedules/analysis/sliding.h"

namespace opsmith::detail {
namespace {

constexpr int64_t pass_cost = 8;  // Of storing an element and loading it again, in taps.
constexpr int64_t radix = 8;

int64_t taps_of(const Slide& slide) { return extent_of(slide.tap).evaluate(); }

Tensor in_steps(Stage stage);

/// A read at `places` of a new stage, which combines `value` over `tap`.
Expr first_step(const Stage& owner, const std::vector<Dim>& indices, const Dim& tap, const Expr& value,
                const std::vector<Dim>& places) {
  Stage step{.name = owner.name + " in part",
             .location = owner.location,
             .node = owner.node,
             .dtype = owner.dtype,
             .shape = extents_of(indices),
             .indices = indices,
             .body = Reduce{owner.reduction()->combine, {tap}, value}};
  return element(in_steps(std::move(step)), places);
}

/// The first slide, and then the others.
std::optional<Reduce> axis_by_axis(const Stage& stage, const Sliding& image) {
  const Slide& first = image.slides[0];
  std::vector<Dim> indices = stage.indices;
  std::vector<Dim> places = stage.indices;
  std::vector<Dim> taps;
  int64_t spread = 1;  // The first step's results, for each of the stage's.
  for (const Slide& slide : image.slides | std::views::drop(1)) {
    std::ranges::replace(indices, slide.output, slide.place);
    std::ranges::replace(places, slide.output, slide.position());
    taps.push_back(slide.tap);
    spread *= slide.stride;
  }
  const int64_t others = count_of(taps).evaluate();
  if ((spread * (taps_of(first) + pass_cost)) + others >= taps_of(first) * others) return std::nullopt;
  const Expr value = Rewriter({{first.place}, {first.position()}})(image.value);
  return Reduce{stage.reduction()->combine, taps, first_step(stage, indices, first.tap, value, places)};
}

/// Runs of taps, then those runs, and the few taps that are left over. With a stride, a run is that long.
std::optional<Map> run_by_run(const Stage& stage, const Sliding& image) {
  const Slide& slide = image.slides[0];
  const int64_t length = slide.stride > 1 ? slide.stride : radix;
  const int64_t runs = taps_of(slide) / length;
  const int64_t left = taps_of(slide) % length;
  if (runs < 2 || length + runs + left + (2 * pass_cost) >= taps_of(slide)) return std::nullopt;
  const Op combine = stage.reduction()->combine;
  const auto at = [&](const Dim& output, const Dim& tap) {
    return Rewriter({{slide.place}, {(slide.stride * output) + (slide.dilation * tap)}})(image.value);
  };
  const int64_t gap = length * slide.dilation / slide.stride;
  const Dim start =
      new_index("i", extent_of(slide.output) + (min(extent_of(slide.output), 1) * gap * (runs - 1)));
  const Dim within = new_index("k", length);
  const Dim run = new_index("k", runs);
  std::vector<Dim> indices = stage.indices;
  std::vector<Dim> places = stage.indices;
  std::ranges::replace(indices, slide.output, start);
  std::ranges::replace(places, slide.output, slide.output + (gap * run));
  const Expr of_run = first_step(stage, indices, within, at(start, within), places);
  const Expr total = first_step(stage, stage.indices, run, of_run, stage.indices);
  if (left == 0) return Map{total};
  const Dim rest = new_index("k", left);
  return Map{make(combine,
                  {total, left == 1 ? at(slide.output, runs * length)
                                    : first_step(stage, stage.indices, rest,
                                                 at(slide.output, (runs * length) + rest), stage.indices)})};
}

Tensor in_steps(Stage stage) {
  const Reduce* reduce = stage.reduction();
  if (reduce == nullptr || reduce->value->op != Op::read ||
      !(count_of(reduce->axes).constant() > pass_cost)) {
    return make_tensor(std::move(stage));
  }
  drop_unit_axes(stage);
  const std::vector<Dim> taps = without_units(reduce->axes);
  const Sliding image =
      find_slides(reduce->value, without_units(stage.indices), taps, [](const Slide& slide) {
        return !proves_at_most(extent_of(slide.output), radix - 1);  // Or there is too little to share.
      });
  if (image.slides.size() != taps.size()) return make_tensor(std::move(stage));
  if (taps.size() == 1) {
    if (const std::optional<Map> joined = run_by_run(stage, image)) stage.body = *joined;
  } else if (const std::optional<Reduce> rest = axis_by_axis(stage, image)) {
    stage.body = *rest;
    return in_steps(std::move(stage));
  }
  return make_tensor(std::move(stage));
}

}  // namespace

std::vector<Tensor> split_wide_windows(const std::vector<Tensor>& tensors) {
  return rewrite_stages(tensors, in_steps);
}

}  // namespace opsmith::detail
