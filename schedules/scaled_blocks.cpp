#include "opsmith/schedules/scaled_blocks.h"

#include <algorithm>

#include "opsmith/schedules/ranges.h"

namespace opsmith::detail {
namespace {

constexpr int largest_code = 15;
constexpr int64_t longest_block = 4096;  // Its sum is then exact in f32 too.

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
                                             const Dim& within) {
  const std::optional<Scaled> bytes = as_scaled(activations, within);
  std::optional<Scaled> codes = bytes && !bytes->offset ? as_scaled(weights, within) : std::nullopt;
  if (!bytes || !codes) return std::nullopt;
  const auto [low, high] = range_of(codes->whole);
  if (high - low > largest_code) return std::nullopt;
  if (low < 0 || high > largest_code) {
    codes->whole = codes->whole - constant(low, i32);
    add_to_offset(*codes, constant(low, f32));
  }
  return ScaledBlocks{*codes, *bytes};
}

std::optional<BlocksOfWords> blocks_of_words(const Roles& roles, const std::vector<Dim>& sweep) {
  const std::optional<ScaledBlocks> blocks =
      roles.is_in_panels ? as_scaled_blocks(roles.packed, roles.direct, sweep.back()) : std::nullopt;
  if (!blocks) return std::nullopt;
  BlocksOfWords words{*blocks, sweep};
  const Expr steady = words.weights.scale + words.weights.offset.value_or(0) + words.activations.scale;
  std::vector<Dim> within;
  while (words.sweep.size() > 1 && !uses(steady, words.sweep.back())) {
    within.insert(within.begin(), words.sweep.back());
    words.sweep.pop_back();
  }
  const int64_t terms = product_of(extents_of(within)).constant().value_or(0);
  if (terms == 0 || terms % 16 != 0 || terms > longest_block) return std::nullopt;

  const Dim word = words.sweep.emplace_back(new_index("k", terms / 4));
  for (Expr* whole : {&words.weights.whole, &words.activations.whole}) {
    const auto byte = [&](int i) {
      return cast(cast(Rewriter({within, unflatten((4 * word) + i, extents_of(within))})(*whole), u8), u32);
    };
    *whole = cast(byte(0) | (byte(1) << 8) | (byte(2) << 16) | (byte(3) << 24), i32);
  }
  return words;
}

}  // namespace opsmith::detail
