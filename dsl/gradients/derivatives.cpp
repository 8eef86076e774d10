#include "opsmith/dsl/gradients/derivatives.h"

#include <numbers>
#include <ranges>

namespace opsmith::detail {
namespace {

Expr power_rule(const Expr& a, const Expr& b) {
  if (b->op != Op::constant) return select(b == 0, 0, b * pow(a, b - 1));
  return b->value == 0 || b->value == 1 ? b : b * pow(a, constant(b->value - 1, b.dtype()));
}

/// What operand `side` gets of `g`, where y = op(a, b).
Expr chain_rule(Op op, size_t side, const Expr& g, const Expr& a, const Expr& b, const Expr& y) {
  const bool is_first = side == 0;
  const Expr& own = is_first ? a : b;
  const Expr& other = is_first ? b : a;
  switch (op) {
    case Op::add: return g;
    case Op::subtract: return is_first ? g : -g;
    case Op::negate: return -g;
    case Op::multiply: return g * other;
    case Op::divide: return is_first ? g / b : -(g / b) * y;
    case Op::modulo: return is_first ? g : g * round((y - a) / b);
    case Op::min: return select(other < own, 0, select(a == b, g * 0.5, g));
    case Op::max: return select(own < other, 0, select(a == b, g * 0.5, g));
    case Op::abs: return select(a < 0, -g, select(a == 0, 0, g));
    case Op::sqrt: return g / (y + y);
    case Op::rsqrt: return g * (y * y * y * -0.5);
    case Op::exp: return g * y;
    case Op::expm1: return g * exp(a);
    case Op::log: return g / a;
    case Op::log1p: return g / (a + 1);
    case Op::tanh: return g * (1 - (y * y));
    case Op::sigmoid: return g * (y * (1 - y));
    case Op::erf: return g * (exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi));
    case Op::sin: return g * cos(a);
    case Op::cos: return -g * sin(a);
    case Op::tan: return g * (1 + (y * y));
    case Op::asin: return g / sqrt((1 - a) * (1 + a));
    case Op::acos: return -g / sqrt((1 - a) * (1 + a));
    case Op::atan: return g / (1 + (a * a));
    case Op::sinh: return g * cosh(a);
    case Op::cosh: return g * sinh(a);
    case Op::asinh: return g / sqrt((a * a) + 1);
    case Op::acosh: return g / sqrt((a - 1) * (a + 1));
    case Op::atanh: return g / ((1 - a) * (1 + a));
    case Op::atan2: return select(a == 0 && b == 0, 0, g * (is_first ? b : -a) / ((a * a) + (b * b)));
    case Op::pow: return g * (is_first ? power_rule(a, b) : select(a == 0 && b >= 0, 0, y * log(a)));
    default: throw InternalError(std::string("no derivative for ") + traits(op).name);
  }
}

/// Whether a 0 stays a 0 on its way to this operand, whatever the operands are.
bool keeps_zeros(const Expr& node, size_t side) {
  const bool is_scaled = node->op == Op::multiply || node->op == Op::divide;
  if (is_scaled) {
    return node->operands[1 - side]->op == Op::constant && (side == 0 || node->op == Op::multiply);
  }
  return node->op == Op::add || node->op == Op::subtract || (node->op >= Op::min && node->op <= Op::abs);
}

void add_facts(const Expr& condition, bool holds, std::vector<Dim>& facts) {
  if (const std::optional<Dim> negative = compared_sizes(condition)) {
    facts.push_back(holds ? -*negative - 1 : *negative);
  } else if (condition->op == Op::bit_not || condition->op == (holds ? Op::bit_and : Op::bit_or)) {
    for (const Expr& part : condition->operands) {
      add_facts(part, holds != (condition->op == Op::bit_not), facts);
    }
  }
}

void accumulate(Adjoint& total, const Adjoint& more) {
  total.value = total.value + more.value;
  total.is_masked |= more.is_masked;
  std::erase_if(total.facts, [&](const Dim& fact) { return !is_among(fact, more.facts); });
}

bool read_one_element(const Expr& a, const Expr& b) {
  return tensor_of(a).is(tensor_of(b)) && static_indices(a) && static_indices(a) == static_indices(b);
}

Adjoint adjoint_of_operand(const Expr& node, size_t side, Adjoint adjoint, const Differentiand& term) {
  const std::vector<Expr>& operands = node->operands;
  const bool is_root = node_of(node) == node_of(term.formula);
  const Expr g = adjoint.value;
  if (node->op == Op::cast) {
    adjoint.value = cast(g, cotangent_dtype(operands[0].dtype()));
  } else if (node->op == Op::select) {
    adjoint.value = side == 1 ? select(operands[0], g, 0) : select(operands[0], 0, g);
    adjoint.is_masked = true;
    add_facts(operands[0], side == 1, adjoint.facts);
  } else {
    const Expr y = widened(is_root ? term.result.value_or(node) : node);
    const Expr own = chain_rule(node->op, side, g, widened(operands[0]), widened(operands.back()), y);
    // 0 times a NaN has to be 0 behind a select. Only a contraction is left as it is, so that it stays one.
    const bool is_contraction = is_root && term.is_summed && node->op == Op::multiply;
    const bool is_guarded = adjoint.is_masked && !keeps_zeros(node, side) && !is_contraction;
    adjoint.value = is_guarded ? select(own != own && g == 0, 0, own) : own;
  }
  return adjoint;
}

}  // namespace

std::vector<std::pair<Expr, Adjoint>> adjoints_of_reads(const StageWriter& writer, const Differentiand& term,
                                                        const Activity& activity) {
  const auto active = activity.active_in({term.formula});
  std::unordered_map<const ExprNode*, Adjoint> adjoints;
  const auto send = [&](const Expr& node, const Adjoint& adjoint) {
    if (const auto [known, is_new] = adjoints.emplace(node_of(node), adjoint); !is_new) {
      accumulate(known->second, adjoint);
    }
  };
  if (active.contains(node_of(term.formula))) send(term.formula, term.seed);

  std::vector<std::pair<Expr, Adjoint>> reads;
  const std::vector<Expr> order = post_order({term.formula});
  for (const Expr& node : order | std::views::reverse) {
    if (!adjoints.contains(node_of(node))) continue;
    const Adjoint adjoint = adjoints.at(node_of(node));
    if (node->op == Op::bitcast) {
      writer.refuse("the bits of a float", "stop_gradient before it, or a `gradient` for its operator");
    }
    if (node->op == Op::read) {
      const auto same =
          std::ranges::find_if(reads, [&](const auto& known) { return read_one_element(known.first, node); });
      if (same == reads.end()) {
        reads.emplace_back(node, adjoint);
      } else {
        accumulate(same->second, adjoint);
      }
      continue;
    }
    for (size_t side = 0; side < node->operands.size(); ++side) {
      const Expr& operand = node->operands[side];
      if (active.contains(node_of(operand))) send(operand, adjoint_of_operand(node, side, adjoint, term));
    }
  }
  return reads;
}

}  // namespace opsmith::detail
