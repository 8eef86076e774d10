#include "opsmith/schedules/dot_products.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "opsmith/schedules/draft.h"
#include "opsmith/schedules/factors.h"
#include "opsmith/schedules/inlining.h"
#include "opsmith/schedules/ranges.h"
#include "opsmith/schedules/sliding.h"

namespace opsmith::detail {
namespace {

/// A factor, as an i32 that fits an i16, times what does not change along the sweep.
struct Quantised {
  Expr whole;
  std::vector<Expr> scales = {};
};

std::optional<Quantised> as_quantised(const Expr& factor, const std::vector<Dim>& sweep) {
  const std::vector<Expr>& operands = factor->operands;
  if (is_whole_number(factor.dtype())) {
    return range_of(factor).fits(i16) ? std::optional(Quantised{cast(factor, i32)}) : std::nullopt;
  }
  if (factor.dtype() != f32) return std::nullopt;
  if (factor->op == Op::cast) return as_quantised(operands[0], sweep);
  if (factor->op == Op::constant && convert(factor->value, i16) == factor->value) {
    return Quantised{cast(factor, i32)};
  }
  for (int side = 0; factor->op == Op::multiply && side < 2; ++side) {
    std::optional<Quantised> other =
        uses_any(operands[side], sweep) ? std::nullopt : as_quantised(operands[1 - side], sweep);
    if (!other) continue;
    other->scales.push_back(operands[side]);
    return other;
  }
  if (factor->op == Op::select && operands[2]->op == Op::constant && operands[2]->value == 0) {
    std::optional<Quantised> padded = as_quantised(operands[1], sweep);
    if (padded) padded->whole = select(operands[0], padded->whole, 0);
    return padded;
  }
  if (factor->op != Op::subtract) return std::nullopt;
  const std::optional<Quantised> a = as_quantised(operands[0], sweep);
  const std::optional<Quantised> b = as_quantised(operands[1], sweep);
  return a && b && a->scales.empty() && b->scales.empty() ? as_quantised(a->whole - b->whole, sweep)
                                                          : std::nullopt;
}

/// Weights, as what fits an i8 plus what does not change along the sweep.
struct Bytes {
  Expr byte;
  std::optional<Expr> offset = std::nullopt;
};

std::optional<Bytes> as_bytes(const Expr& whole, const std::vector<Dim>& sweep) {
  const Interval range = range_of(whole);
  if (range.fits(i8)) return Bytes{whole};
  const Expr middle = constant(range.low + 128, i32);
  if (range.high - range.low <= 255) return Bytes{whole - middle, middle};
  if (whole->op != Op::subtract || uses_any(whole->operands[1], sweep)) return std::nullopt;
  std::optional<Bytes> bytes = as_bytes(whole->operands[0], sweep);
  if (bytes) bytes->offset = bytes->offset.value_or(constant(0, i32)) - whole->operands[1];
  return bytes;
}

/// The axis whose neighbouring terms are paired. A window's taps cannot be made even by adding one.
std::optional<Dim> axis_to_pair(const Stage& stage, const Expr& a, const Expr& b, std::vector<Dim> sweep) {
  const auto is_tap = [&](const Dim& axis) {
    return !find_slides(a, stage.indices, {axis}).slides.empty() ||
           !find_slides(b, stage.indices, {axis}).slides.empty();
  };
  std::erase_if(sweep, [&](const Dim& axis) {
    return !uses(a, axis) || !uses(b, axis) || (is_tap(axis) && !proves_multiple(extent_of(axis), 2));
  });
  if (sweep.empty()) return std::nullopt;
  const auto backwards = std::views::reverse(sweep);
  const auto plain = std::ranges::find_if_not(backwards, is_tap);
  return plain != backwards.end() ? *plain : sweep.front();
}

/// Two neighbours along `axis` side by side in an unsigned integer, at the position `pair`.
Expr paired_up(const Expr& value, const Dim& axis, const Dim& pair, DType half, DType both) {
  const auto part = [&](int which) {
    return cast(cast(Rewriter({{axis}, {(2 * pair) + which}})(value), half), both);
  };
  return part(0) | (part(1) << (8 * size_of(half)));
}

class DotProducts {
 public:
  explicit DotProducts(const Separation& separation) : separation_(separation) {}

  Tensor constant_input(Stage stage) {
    const Tensor input = make_tensor(std::move(stage));
    constants_.insert(stage_of(input));
    return input;
  }

  std::optional<Stage> rewritten(Stage stage) {
    const Reduce* reduce = stage.reduction();
    if (reduce == nullptr || !is_sum_of_products(reduce->combine, reduce->value) ||
        (stage.dtype != i32 && stage.dtype != f32)) {
      return std::nullopt;
    }
    drop_unit_axes(stage);
    const std::vector<Dim> sweep = without_units(reduce->axes);
    const Dim terms = product_of(extents_of(sweep));
    const std::optional<Quantised> b = as_quantised(made_of(reduce->value->operands[1], stage), sweep);
    const std::optional<Quantised> a =
        b ? as_quantised(made_of(reduce->value->operands[0], stage), sweep) : std::nullopt;
    if (!a || !b || has_index(terms) || proves_at_most(terms, 2)) return std::nullopt;
    return is_weight(a->whole) ? with_pairs(stage, *b, *a, sweep) : with_pairs(stage, *a, *b, sweep);
  }

 private:
  /// Back to the narrow tensors that it comes from.
  Expr made_of(const Expr& factor, const Stage& reader) const {
    return written_out(factor, reader, separation_, [](const Tensor& map) {
      return size_of(map.dtype()) >= 4 || cost_of({map->value()}) == 0;
    });
  }

  bool is_weight(const Expr& value) const {
    return std::ranges::all_of(
        loads_in({value}), [&](const Expr& node) { return constants_.contains(stage_of(tensor_of(node))); });
  }

  /// A read of the factor from a stage of i16, which may have `last` as its last axis.
  Expr as_halves(const Stage& owner, const Expr& whole, const std::optional<Dim>& last) {
    const Expr own = stored_factor(owner, cast(whole, i16), last);
    return read(halves_.shared(tensor_of(own)), own->operands);
  }

  std::optional<Stage> with_pairs(Stage stage, const Quantised& a, const Quantised& b,
                                  const std::vector<Dim>& sweep) {
    const std::vector<Dim> rows = without_units(stage.indices);
    const std::optional<Dim> axis = axis_to_pair(stage, a.whole, b.whole, sweep);
    const Number largest_term =
        std::max<Number>(range_of(a.whole).magnitude() * range_of(b.whole).magnitude(), 1);
    const bool may_wrap =
        !proves_at_most(product_of(extents_of(sweep)), static_cast<int64_t>(INT32_MAX / largest_term));
    if (!axis || is_weight(a.whole) || own_rows(b.whole, a.whole, rows).empty() ||
        (own_rows(a.whole, b.whole, rows).empty() && !is_weight(b.whole)) ||
        (stage.dtype == f32 && may_wrap)) {
      return std::nullopt;
    }

    // An odd axis gains a term, in which `b` is 0.
    const Dim& length = extent_of(*axis);
    const Dim pair = new_index("k", ceil_div(length, 2));
    const Dim even = new_index("k", proves_multiple(length, 2) ? length : 2 * extent_of(pair));
    Rewriter to_even({{*axis}, {min(even, length - 1)}});
    const auto with_axis = [&](const Dim& replacement) {
      std::vector<Dim> axes = sweep;
      std::ranges::replace(axes, *axis, replacement);
      return axes;
    };
    Stage total = stage;
    total.dtype = i32;
    total.body = Reduce{Op::add, with_axis(even), 0};

    const Expr left = as_halves(total, to_even(a.whole), even);
    const std::optional<Bytes> bytes = is_weight(b.whole) ? as_bytes(b.whole, sweep) : std::nullopt;
    Expr right = select(Expr(even) < length, to_even(bytes ? bytes->byte : b.whole), 0);
    if (!is_weight(b.whole)) right = as_halves(total, right, std::nullopt);
    const Expr words = bytes ? make(Op::widen_pair, {paired_up(right, even, pair, u8, u16)})
                             : cast(paired_up(right, even, pair, u16, u32), i32);
    total.body = Reduce{Op::add, with_axis(pair),
                        make(Op::dot, {cast(paired_up(left, even, pair, u16, u32), i32), words})};
    const std::optional<Expr> offset = bytes ? bytes->offset : std::nullopt;
    if (stage.dtype == i32 && !offset) return total;

    total.is_fence = false;
    Expr value = element(make_tensor(total), stage.indices);
    if (offset) value = value + (*offset * line_sums(stage, Rewriter({{even}, {*axis}})(left), sweep));
    value = cast(value, stage.dtype);
    std::vector<Expr> scales = a.scales;
    scales.insert(scales.end(), b.scales.begin(), b.scales.end());
    for (const Expr& scale : scales) value = value * scale;
    stage.body = Map{value};
    return stage;
  }

  /// What the weights' offset is multiplied by. It is stored, or it would claim the contraction's loop.
  static Expr line_sums(const Stage& stage, const Expr& factor, const std::vector<Dim>& sweep) {
    std::vector<Dim> lines = stage.indices;
    std::erase_if(lines, [&](const Dim& row) { return !uses(factor, row); });
    return element(make_tensor({.name = stage.name + " sums",
                                .location = stage.location,
                                .node = stage.node,
                                .dtype = i32,
                                .shape = extents_of(lines),
                                .indices = lines,
                                .body = Reduce{Op::add, sweep, cast(factor, i32)},
                                .is_fence = true}),
                   lines);
  }

  const Separation& separation_;
  std::unordered_set<const Stage*> constants_;
  SharedMaps halves_;
};

}  // namespace

std::vector<Tensor> use_dot_products(const std::vector<Tensor>& tensors, const std::vector<bool>& is_constant,
                                     const Separation& separation) {
  std::unordered_set<const Stage*> given;
  for (size_t i = 0; i < is_constant.size(); ++i) {
    if (is_constant[i]) given.insert(stage_of(tensors[i]));
  }
  DotProducts products(separation);
  return rewrite_stages(tensors, {}, [&](Stage stage, const Tensor& original) {
    if (given.contains(stage_of(original))) return products.constant_input(std::move(stage));
    std::optional<Stage> paired = stage.reduction() != nullptr ? products.rewritten(stage) : std::nullopt;
    return make_tensor(paired ? *std::move(paired) : std::move(stage));
  });
}

}  // namespace opsmith::detail
