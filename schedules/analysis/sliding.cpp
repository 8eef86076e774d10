#include "opsmith/schedules/analysis/sliding.h"

#include <algorithm>
#include <numeric>

namespace opsmith::detail {
namespace {

/// `a : b` in lowest terms, if those are positive and one of them is 1 or both are small.
std::optional<std::pair<int64_t, int64_t>> ratio_of(const Dim& a, const Dim& b) {
  constexpr int64_t longest_with_both = 8;
  if (a == 0 || b == 0) return std::nullopt;
  const auto leading = [](const Dim& dim) {
    return dim.is_constant() ? constant_term(dim) : terms(dim)[0].coefficient;
  };
  const int64_t common = std::gcd(leading(a), leading(b)) * (leading(a) < 0 ? -1 : 1);
  const std::pair ratio(leading(a) / common, leading(b) / common);
  const auto [low, high] = std::minmax(ratio.first, ratio.second);
  const bool fits = low == 1 || (low > 1 && high <= longest_with_both);
  return fits && a * ratio.second == b * ratio.first ? std::optional(ratio) : std::nullopt;
}

/// An output and a tap, which need not be in range, at which the slide is at its place.
std::vector<Dim> at_place(const Slide& slide) {
  if (slide.stride == 1) return {slide.place, 0};
  int64_t taps = 1;
  while (taps * slide.dilation % slide.stride != 1) ++taps;
  return {(1 - (taps * slide.dilation)) / slide.stride * slide.place, taps * slide.place};
}

/// The ways in which `sizes` seem to use `tap` together with an output axis. In a flat offset every axis is
/// some multiple of every other, so the closest come first.
std::vector<Slide> candidates(const std::vector<Dim>& sizes, const std::vector<Dim>& outputs,
                              const Dim& tap) {
  std::vector<Slide> slides;
  const auto look_at = [&](const Dim& size) {
    const Dim by_tap = stride_of(size, tap).value_or(0);
    for (auto output = outputs.begin(); by_tap != 0 && output != outputs.end(); ++output) {
      const Dim by_output = stride_of(size, *output).value_or(0);
      if (const auto ratio = ratio_of(by_output, by_tap)) {
        slides.push_back({*output, tap, ratio->first, ratio->second});
      }
    }
  };
  for (const Dim& size : sizes) {
    look_at(size);
    for_each_atom(size, [&](const AtomPtr& atom) {
      if (atom->is_leaf()) return;
      look_at(atom->a);
      look_at(atom->b);
    });
  }
  std::ranges::stable_sort(slides, {}, [](const Slide& slide) { return slide.stride * slide.dilation; });
  return slides;
}

}  // namespace

Sliding find_slides(Expr value, const std::vector<Dim>& outputs, const std::vector<Dim>& taps,
                    const std::function<bool(const Slide&)>& is_wanted) {
  std::vector<Slide> slides;
  for (const Dim& tap : taps) {
    if (!proves_at_most(1, extent_of(tap))) continue;
    std::vector<Dim> sizes;
    for (const Expr& node : post_order({value})) {
      if (node->op == Op::size) sizes.push_back(node->size);
    }
    for (Slide slide : candidates(sizes, outputs, tap)) {
      if (is_wanted && !is_wanted(slide)) continue;
      const Dim last = Substitution({slide.output, tap},
                                    {extent_of(slide.output) - 1, extent_of(tap) - 1})(slide.position());
      slide.place = new_index("i", max(last + 1, 0));
      const Substitution merge({slide.output, tap}, at_place(slide));
      if (Substitution({slide.place}, {slide.position()})(merge(sizes)) != sizes) continue;
      value = Rewriter(merge)(value);
      slides.push_back(slide);
      break;
    }
  }
  return {value, slides};
}

std::optional<WindowReduction> as_window_reduction(const Group& group) {
  constexpr int64_t most_taps = 1024;  // They are added up in one run.
  // With a longer stride or dilation, most of a padded copy would go unread.
  constexpr int64_t longest_step = 8;
  if (group.reductions.size() != 1 || group.has_combiner() || !group.inner_writes.empty() ||
      group.parallel_axes.size() < 2 || size_of(group.reductions[0].value.dtype()) < 4) {
    return std::nullopt;
  }
  const int64_t taps = count_of(group.reduction_axes).constant().value_or(0);
  if (taps < 2 || taps > most_taps) return std::nullopt;

  const auto slides_over = [&](const Expr& image,
                               const std::optional<Expr>& weight) -> std::optional<WindowReduction> {
    const Sliding sliding = find_slides(image, group.parallel_axes, group.reduction_axes);
    const auto is_close = [](const Slide& slide) {
      return slide.stride <= longest_step && slide.dilation <= longest_step;
    };
    const auto overlaps = [](const Slide& slide) {
      return proves_at_most(slide.stride + 1, extent_of(slide.tap));
    };
    const bool fits = sliding.slides.size() == group.reduction_axes.size() &&
                      std::ranges::all_of(sliding.slides, is_close) &&
                      std::ranges::any_of(sliding.slides, overlaps);
    return fits ? std::optional(WindowReduction{sliding, weight}) : std::nullopt;
  };
  const Op combine = group.reductions[0].combine;
  const Expr& value = group.reductions[0].value;
  for (int i = 0; i < 2 && combine == Op::add && value->op == Op::multiply; ++i) {
    if (auto window = slides_over(value->operands[i], value->operands[1 - i])) return window;
  }
  return slides_over(value, std::nullopt);
}

bool is_padding(const Tensor& stage) {
  const auto* map = stage->as<Map>();
  if (map == nullptr || map->value->op != Op::select) return false;
  const std::vector<Expr>& operands = map->value->operands;
  return loads_in({operands[0]}).empty() && operands[1]->op == Op::read && operands[2]->op == Op::constant;
}

}  // namespace opsmith::detail
