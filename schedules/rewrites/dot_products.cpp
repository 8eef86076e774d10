// A quantised matmul, as ONNX writes it, and what it becomes:
//
//   y = sum over k < 512 of  (f32(a[m, k] - za) * sa) * (f32(b[k, n] - zb) * sb)
//
//   total = sum over w < 128 of  dot_bytes(a[m, 4w .. 4w + 3], b[4w .. 4w + 3, n])
//   y = f32(total - zb * (sum of a[m, :]) - za * (sum of b[:, n] - zb)) * sa * sb

#include "opsmith/schedules/rewrites/dot_products.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/contractions.h"
#include "opsmith/schedules/analysis/inlining.h"
#include "opsmith/schedules/analysis/ranges.h"
#include "opsmith/schedules/analysis/scaled_blocks.h"
#include "opsmith/schedules/analysis/sliding.h"
#include "opsmith/schedules/rewrites/matmul_operands.h"

namespace opsmith::detail {
namespace {

constexpr int64_t bytes_per_run = 16;  // The fewest that `risk_loads` looks at.

bool has_small_integers(const Expr& factor) {
  return std::ranges::any_of(post_order({factor}), [](const Expr& node) {
    return is_whole_number(node.dtype()) && node.dtype() != i64;
  });
}

/// The axis whose neighbouring terms are paired. A window's taps cannot be made even by adding one.
std::optional<Dim> axis_to_pair(const Stage& stage, const Expr& a, const Expr& b, std::vector<Dim> k_axes) {
  const auto is_tap = [&](const Dim& axis) {
    return !find_slides(a, stage.indices, {axis}).slides.empty() ||
           !find_slides(b, stage.indices, {axis}).slides.empty();
  };
  std::erase_if(k_axes, [&](const Dim& axis) {
    return !uses(a, axis) || !uses(b, axis) || (is_tap(axis) && !proves_multiple(extent_of(axis), 2));
  });
  if (k_axes.empty()) return std::nullopt;
  const auto backwards = std::views::reverse(k_axes);
  const auto plain = std::ranges::find_if_not(backwards, is_tap);
  return plain != backwards.end() ? *plain : k_axes.front();
}

/// An axis of K, as words of a few terms each. Terms are added to fill the last ones.
struct Words {
  Words(const Dim& axis, int terms_per_word, int64_t unit)
      : axis(axis),
        count(terms_per_word),
        term(new_index("k", proves_multiple(extent_of(axis), unit) ? extent_of(axis)
                                                                   : unit * ceil_div(extent_of(axis), unit))),
        word(new_index("k", ceil_div(extent_of(term), count))) {}

  /// The terms that are added repeat the last one.
  Expr at_terms(const Expr& value) const {
    return Rewriter({{axis}, {min(term, extent_of(axis) - 1)}})(value);
  }
  Expr padded(const Expr& value) const { return select(Expr(term) < extent_of(axis), at_terms(value), 0); }

  /// The terms of a word, each as `part`, side by side in `whole`.
  Expr side_by_side(const Expr& value, DType part, DType whole) const {
    const auto at = [&](int i) {
      return cast(cast(Rewriter({{term}, {(count * word) + i}})(value), part), whole);
    };
    Expr bits = at(0);
    for (int i = 1; i < count; ++i) bits = bits | (at(i) << (8 * size_of(part) * i));
    return bits;
  }

  Dim axis;
  int count;
  Dim term;
  Dim word;
};

std::vector<Dim> with_replaced(std::vector<Dim> axes, const Dim& axis, const Dim& replacement) {
  std::ranges::replace(axes, axis, replacement);
  return axes;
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
    const std::vector<Dim> k_axes = without_units(reduce->axes);
    const Dim terms = product_of(extents_of(k_axes));
    if (has_index(terms) || proves_at_most(terms, 2)) return std::nullopt;
    const Expr second = made_of(reduce->value->operands[1], stage);
    if (!has_small_integers(second)) return std::nullopt;
    const Expr first = made_of(reduce->value->operands[0], stage);
    const std::optional<Quantised> a = as_quantised(first, k_axes);
    const std::optional<Quantised> b = as_quantised(second, k_axes);
    if (a && b && a->integer && b->integer) {
      return is_weight(*a->integer) ? in_words(stage, *b, *a, k_axes) : in_words(stage, *a, *b, k_axes);
    }
    return is_weight(first) ? in_blocks(stage, first, second, k_axes)
                            : in_blocks(stage, second, first, k_axes);
  }

 private:
  /// Back to the narrow tensors that it comes from.
  Expr made_of(const Expr& factor, const Stage& reader) const {
    return with_maps_inlined(factor, reader, separation_, [](const Tensor& map) {
      return size_of(map.dtype()) >= 4 || cost_of({map->value()}) == 0;
    });
  }

  bool is_weight(const Expr& value) const {
    return std::ranges::all_of(
        loads_in({value}), [&](const Expr& node) { return constants_.contains(stage_of(tensor_of(node))); });
  }

  /// A read of the factor from a stage of `dtype`, which may have `last` as its last axis.
  Expr stored_as(DType dtype, const Stage& owner, const Expr& whole, const std::optional<Dim>& last) {
    const Expr own = stored_factor(owner, cast(whole, dtype), last);
    return read(factors_.shared(tensor_of(own)), own->operands);
  }

  std::optional<Stage> in_words(Stage stage, const Quantised& first, const Quantised& second,
                                const std::vector<Dim>& k_axes) {
    const Expr a = first.integer.value_or(first.whole);
    const Expr b = second.integer.value_or(second.whole);
    const std::vector<Dim> parallel_axes = without_units(stage.indices);
    const std::optional<Dim> axis = axis_to_pair(stage, a, b, k_axes);
    const Number largest_term = std::max<Number>(range_of(a).magnitude() * range_of(b).magnitude(), 1);
    const bool may_wrap =
        !proves_at_most(product_of(extents_of(k_axes)), static_cast<int64_t>(INT32_MAX / largest_term));
    if (!axis || is_weight(a) || own_axes(b, a, parallel_axes).empty() ||
        (own_axes(a, b, parallel_axes).empty() && !is_weight(b)) || (stage.dtype == f32 && may_wrap)) {
      return std::nullopt;
    }

    const std::optional<Quantised> weights = is_weight(b) ? second.within(i8) : std::nullopt;
    const std::optional<Quantised> bytes =
        weights && suits_bytes(stage, a, *axis) ? first.within(u8) : std::nullopt;
    const Words words(*axis, bytes ? 4 : 2, bytes ? bytes_per_run : 2);
    Stage total = stage;
    total.dtype = i32;
    total.body = Reduce{Op::add, with_replaced(k_axes, *axis, words.term), 0};
    const Expr left =
        stored_as(bytes ? u8 : i16, total, words.at_terms(bytes ? bytes->whole : a), words.term);
    const Expr right = weights        ? words.padded(weights->whole)
                       : is_weight(b) ? words.padded(b)
                                      : stored_as(i16, total, words.padded(b), std::nullopt);
    const auto word = [&](const Expr& value) {
      return cast(words.side_by_side(value, bytes ? u8 : u16, u32), i32);
    };
    const Expr right_word =
        weights && !bytes ? make(Op::widen_pair, {words.side_by_side(right, u8, u16)}) : word(right);
    total.body = Reduce{Op::add, with_replaced(k_axes, *axis, words.word),
                        make(bytes ? Op::dot_bytes : Op::dot, {word(left), right_word})};

    // (A + p)(B + q) is AB + qA + p(B + q).
    std::vector<Expr> corrections;
    if (weights && weights->offset) {
      corrections.push_back(*weights->offset *
                            sums_of(Rewriter({{words.term}, {*axis}})(left), stage, k_axes));
    }
    if (bytes && bytes->offset) corrections.push_back(*bytes->offset * sums_of(b, stage, k_axes));
    if (stage.dtype == i32 && corrections.empty()) return total;

    total.is_fence = false;
    Expr value = element(make_tensor(total), stage.indices);
    for (const Expr& correction : corrections) value = value + correction;
    value = cast(value, stage.dtype);
    std::vector<Expr> scales = first.scales;
    scales.insert(scales.end(), second.scales.begin(), second.scales.end());
    for (const Expr& scale : scales) value = value * scale;
    stage.body = Map{value};
    return stage;
  }

  /// The contraction's loop unpacks both factors, so the activations' bytes get a stage of their own.
  std::optional<Stage> in_blocks(Stage stage, const Expr& weights, const Expr& activations,
                                 const std::vector<Dim>& k_axes) {
    std::optional<ScaledBlocks> blocks = is_weight(weights) && !is_weight(activations)
                                             ? as_scaled_blocks(weights, activations, k_axes)
                                             : std::nullopt;
    if (!blocks) return std::nullopt;
    Reduce& reduce = stage.body.emplace<Reduce>(Reduce{Op::add, {blocks->block, blocks->term}, 0});
    Quantised& bytes = blocks->activations;
    bytes.whole = stored_as(i8, stage, bytes.whole, std::nullopt);
    if (cost_of({bytes.scale()}) > 1) bytes.scales = {stored_as(f32, stage, bytes.scale(), std::nullopt)};
    reduce.value = bytes.value() * blocks->weights.value();
    return stage;
  }

  /// A short axis would be mostly padding, and a window's taps cannot be padded.
  static bool suits_bytes(const Stage& stage, const Expr& activations, const Dim& axis) {
    return proves_multiple(extent_of(axis), bytes_per_run) ||
           (proves_at_most(4 * bytes_per_run, extent_of(axis)) &&
            find_slides(activations, stage.indices, {axis}).slides.empty());
  }

  /// What the other factor's offset is multiplied by. It is stored, or it would claim the contraction's loop.
  static Expr sums_of(const Expr& factor, const Stage& stage, const std::vector<Dim>& k_axes) {
    std::vector<Dim> kept_axes = stage.indices;
    std::erase_if(kept_axes, [&](const Dim& axis) { return !uses(factor, axis); });
    return element(make_tensor({.name = stage.name + " sums",
                                .location = stage.location,
                                .node = stage.node,
                                .dtype = i32,
                                .shape = extents_of(kept_axes),
                                .indices = kept_axes,
                                .body = Reduce{Op::add, k_axes, cast(factor, i32)},
                                .is_fence = true}),
                   kept_axes);
  }

  const Separation& separation_;
  std::unordered_set<const Stage*> constants_;
  SharedMaps factors_;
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
