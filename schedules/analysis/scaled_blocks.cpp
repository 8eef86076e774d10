#include "opsmith/schedules/analysis/scaled_blocks.h"

#include <utility>

#include "opsmith/schedules/analysis/axes.h"
#include "opsmith/schedules/analysis/ranges.h"

namespace opsmith::detail {
namespace {

constexpr int largest_code = 15;

void add_to_offset(Scaled& scaled, const Expr& term) {
  scaled.offset = scaled.offset ? *scaled.offset + term : term;
}

std::optional<Scaled> as_scaled(const Expr& factor, const Dim& within) {
  if (factor->op != Op::multiply || factor.dtype() != f32) return std::nullopt;
  const int side = uses(factor->operands[0], within) ? 0 : 1;
  Scaled scaled{factor->operands[side], std::nullopt, factor->operands[1 - side]};
  for (Expr& rest = scaled.whole;; rest = Expr(rest->operands[0])) {
    // Integers that are this small cannot have wrapped, and are exact as floats.
    const auto is_exact = [](const Expr& x) {
      return x.dtype() == f32 || (x.dtype() == i32 && range_of(x).fits(i16));
    };
    if (rest->op == Op::cast && rest.dtype() == f32 && is_whole_number(rest->operands[0].dtype())) continue;
    const bool is_sum = rest->op == Op::add || rest->op == Op::subtract;
    if (!is_sum || uses(rest->operands[1], within) || !is_exact(rest) || !is_exact(rest->operands[1])) break;
    const Expr term = cast(rest->operands[1], f32);
    add_to_offset(scaled, rest->op == Op::add ? term : -term);
  }
  if (uses(scaled.scale, within) || !is_whole_number(scaled.whole.dtype()) ||
      !range_of(scaled.whole).fits(i8)) {
    return std::nullopt;
  }
  scaled.whole = cast(scaled.whole, i32);
  return scaled;
}

}  // namespace

Expr Scaled::value() const { return (offset ? cast(whole, f32) + *offset : cast(whole, f32)) * scale; }

std::optional<ScaledBlocks> as_scaled_blocks(const Expr& weights, const Expr& activations,
                                             const std::vector<Dim>& k_axes) {
  const int64_t terms = product_of(extents_of(k_axes)).constant().value_or(0);
  for (const int64_t size : {32, 16}) {
    if (activations->op != Op::multiply || terms <= size || terms % size != 0) continue;
    const Dim block = new_index("k", terms / size);
    const Dim term = new_index("k", size);
    Rewriter split({k_axes, unflatten((block * size) + term, extents_of(k_axes))});
    const std::optional<Scaled> bytes = as_scaled(split(activations), term);
    std::optional<Scaled> codes = bytes && !bytes->offset ? as_scaled(split(weights), term) : std::nullopt;
    if (!bytes || !codes) continue;
    const auto [low, high] = range_of(codes->whole);
    if (high - low > largest_code) break;
    if (low < 0 || high > largest_code) {
      codes->whole = codes->whole - constant(low, i32);
      add_to_offset(*codes, constant(low, f32));
    }
    return ScaledBlocks{*codes, *bytes, block, term};
  }
  return std::nullopt;
}

std::optional<ScaledBlocks> blocks_of_words(const Matmul& matmul) {
  std::optional<ScaledBlocks> blocks =
      matmul.b_is_packed ? as_scaled_blocks(matmul.b, matmul.a, matmul.k) : std::nullopt;
  if (!blocks) return std::nullopt;
  const Dim word = new_index("k", extent_of(blocks->term) / 4);
  const Dim term = std::exchange(blocks->term, word);
  const auto side_by_side = [&](const Expr& value) {
    const auto byte = [&](int i) { return Rewriter({{term}, {(4 * word) + i}})(value) << (8 * i); };
    return byte(0) | byte(1) | byte(2) | byte(3);
  };
  // LLVM makes one shift and one mask of the first, and one load of the second.
  blocks->weights.whole = side_by_side(blocks->weights.whole);
  blocks->activations.whole = side_by_side(cast(cast(blocks->activations.whole, u8), i32));
  return blocks;
}

}  // namespace opsmith::detail
