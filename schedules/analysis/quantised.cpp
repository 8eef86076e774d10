#include "opsmith/schedules/analysis/quantised.h"

#include "opsmith/schedules/analysis/axes.h"

namespace opsmith::detail {
namespace {

Expr plus(const std::optional<Expr>& offset, const Expr& term) {
  if (!offset) return term;
  return offset->dtype() == term.dtype() ? *offset + term : cast(*offset, f32) + cast(term, f32);
}

Expr minus(const std::optional<Expr>& offset, const Expr& term) {
  if (is_float(term.dtype()) || (offset && is_float(offset->dtype()))) return plus(offset, -cast(term, f32));
  return offset.value_or(constant(0, i32)) - term;
}

Expr as_float(const Expr& offset) {
  const bool is_negation = offset->op == Op::subtract && offset->operands[0]->op == Op::constant &&
                           offset->operands[0]->value == 0;
  return is_negation ? -cast(offset->operands[1], f32) : cast(offset, f32);
}

/// Padding takes the value of `whole` that comes to `padding`.
std::optional<Quantised> padded(Quantised inside, const Expr& condition, const Expr& padding) {
  if (!inside.integer) return std::nullopt;
  inside.whole = select(condition, inside.whole, inside.offset ? padding - *inside.offset : padding);
  inside.integer = select(condition, *inside.integer, padding);
  return range_of(inside.whole).fits(i16) ? std::optional(inside) : std::nullopt;
}

std::optional<Quantised> as_small_integer(const Expr& value, const std::vector<Dim>& axes) {
  if (!range_of(value).fits(i16)) return std::nullopt;
  const std::vector<Expr>& operands = value->operands;
  // These cannot have wrapped: i32 has room for any sum of two i16.
  const bool is_sum = (value->op == Op::add || value->op == Op::subtract) && value.dtype() == i32 &&
                      !uses_any(operands[1], axes) && range_of(operands[1]).fits(i16);
  std::optional<Quantised> parts;
  if (is_sum) {
    parts = as_small_integer(operands[0], axes);
    if (parts) parts->offset = (value->op == Op::add ? plus : minus)(parts->offset, operands[1]);
  } else if (value->op == Op::select && operands[2]->op == Op::constant) {
    parts = as_small_integer(operands[1], axes);
    if (parts) parts = padded(*parts, operands[0], cast(operands[2], i32));
  }
  if (!parts) parts = Quantised{cast(value, i32)};
  parts->integer = cast(value, i32);
  return parts;
}

/// An f32 sum or difference.
std::optional<Quantised> as_shifted(const Expr& sum, const std::vector<Dim>& axes) {
  const Expr& term = sum->operands[1];
  std::optional<Quantised> a = as_quantised(sum->operands[0], axes);
  if (!a || !a->scales.empty()) return std::nullopt;
  const std::optional<Quantised> b = as_quantised(term, axes);
  if (a->integer && b && b->integer && b->scales.empty()) {
    return as_small_integer(make(sum->op, {*a->integer, *b->integer}), axes);
  }
  if (uses_any(term, axes)) return std::nullopt;
  return Quantised{a->whole, (sum->op == Op::add ? plus : minus)(a->offset, term)};
}

}  // namespace

Expr Scaled::applied_to(Expr value) const {
  for (const Expr& scale : scales) value = value * scale;
  return value;
}

Scaled without_scales(const Expr& factor, const std::vector<Dim>& axes) {
  for (int side = 0; factor->op == Op::multiply && is_float(factor.dtype()) && side < 2; ++side) {
    if (uses_any(factor->operands[side], axes)) continue;
    Scaled scaled = without_scales(factor->operands[1 - side], axes);
    scaled.scales.push_back(factor->operands[side]);
    return scaled;
  }
  return {factor};
}

Expr Quantised::scale() const {
  if (scales.empty()) return constant(1, f32);
  return Scaled{whole, {scales.begin() + 1, scales.end()}}.applied_to(scales[0]);
}

Expr Quantised::value() const {
  return (offset ? cast(whole, f32) + as_float(*offset) : cast(whole, f32)) * scale();
}

std::optional<Quantised> Quantised::within(Interval range) const {
  std::vector<Quantised> ways = {*this};
  if (integer) ways.insert(ways.begin(), {*integer, std::nullopt, integer, scales});
  for (const Quantised& way : ways) {
    const auto [low, high] = range_of(way.whole);
    if (low >= range.low && high <= range.high) return way;
    if (high - low > range.high - range.low) continue;
    const Expr shift = constant(low - range.low, i32);
    return Quantised{way.whole - shift, plus(way.offset, shift), integer, scales};
  }
  return std::nullopt;
}

std::optional<Quantised> as_quantised(const Expr& factor, const std::vector<Dim>& axes) {
  if (is_whole_number(factor.dtype())) return as_small_integer(factor, axes);
  if (factor.dtype() != f32) return std::nullopt;
  const auto [rest, scales] = without_scales(factor, axes);
  const std::vector<Expr>& operands = rest->operands;
  std::optional<Quantised> parts;
  if (rest->op == Op::cast) {
    parts = as_quantised(operands[0], axes);
  } else if (rest->op == Op::constant && convert(rest->value, i16) == rest->value) {
    parts = as_small_integer(cast(rest, i32), axes);
  } else if (rest->op == Op::add || rest->op == Op::subtract) {
    parts = as_shifted(rest, axes);
  } else if (rest->op == Op::select && operands[2]->op == Op::constant && operands[2]->value == 0) {
    parts = as_quantised(operands[1], axes);
    if (parts) parts = padded(*parts, operands[0], constant(0, i32));
  }
  if (parts) parts->scales.insert(parts->scales.end(), scales.begin(), scales.end());
  return parts;
}

}  // namespace opsmith::detail
