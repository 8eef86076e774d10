#include "opsmith/schedules/analysis/sliding.h"

#include <algorithm>

namespace opsmith::detail {
namespace {

/// `a / b`, if that is a whole number from 1 up, and otherwise 0.
int64_t ratio_of(const Dim& a, const Dim& b) {
  if (a == 0 || b == 0) return 0;
  const auto leading = [](const Dim& dim) {
    return dim.is_constant() ? constant_term(dim) : terms(dim)[0].coefficient;
  };
  const int64_t ratio = leading(a) / leading(b);
  return ratio > 0 && a == ratio * b ? ratio : 0;
}

/// The ways in which `sizes` seem to use `tap` together with a row. In a flat offset every axis is some
/// multiple of every other, so the closest come first.
std::vector<Slide> candidates(const std::vector<Dim>& sizes, const std::vector<Dim>& rows, const Dim& tap) {
  std::vector<Slide> slides;
  const auto look_at = [&](const Dim& size) {
    const Dim by_tap = stride_of(size, tap).value_or(0);
    for (auto row = rows.begin(); by_tap != 0 && row != rows.end(); ++row) {
      const Dim by_row = stride_of(size, *row).value_or(0);
      if (const int64_t stride = ratio_of(by_row, by_tap)) {
        slides.push_back({*row, tap, stride, 1});
      } else if (const int64_t dilation = ratio_of(by_tap, by_row)) {
        slides.push_back({*row, tap, 1, dilation});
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

Sliding find_slides(Expr value, const std::vector<Dim>& rows, const std::vector<Dim>& taps) {
  std::vector<Slide> slides;
  for (const Dim& tap : taps) {
    if (!proves_at_most(1, extent_of(tap))) continue;
    std::vector<Dim> sizes;
    for (const Expr& node : post_order({value})) {
      if (node->op == Op::size) sizes.push_back(node->size);
    }
    for (Slide slide : candidates(sizes, rows, tap)) {
      const Dim last =
          Substitution({slide.row, tap}, {extent_of(slide.row) - 1, extent_of(tap) - 1})(slide.position());
      slide.place = new_index("i", max(last + 1, 0));
      const Substitution merge({slide.row, tap}, slide.stride == 1 ? std::vector<Dim>{slide.place, 0}
                                                                   : std::vector<Dim>{0, slide.place});
      if (Substitution({slide.place}, {slide.position()})(merge(sizes)) != sizes) continue;
      value = Rewriter(merge)(value);
      slides.push_back(slide);
      break;
    }
  }
  return {value, slides};
}

bool is_padding(const Tensor& stage) {
  const auto* map = stage->as<Map>();
  if (map == nullptr || map->value->op != Op::select) return false;
  const std::vector<Expr>& operands = map->value->operands;
  return loads_in({operands[0]}).empty() && operands[1]->op == Op::read && operands[2]->op == Op::constant;
}

}  // namespace opsmith::detail
