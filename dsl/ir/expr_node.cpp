// Making expression nodes, with the little folding that cannot change a result.

#include "opsmith/dsl/ir/expr_node.h"

#include <algorithm>
#include <cmath>

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/semantics.h"

namespace opsmith {
namespace detail {
namespace {

/// Frees nodes from a list, since destructors would recurse as deep as the longest chain of calls.
void release(const ExprNode* node) {
  thread_local std::vector<const ExprNode*>* waiting = nullptr;
  if (waiting != nullptr) {
    waiting->push_back(node);
    return;
  }
  std::vector<const ExprNode*> list = {node};
  waiting = &list;
  while (!list.empty()) {
    const ExprNode* next = list.back();
    list.pop_back();
    delete next;
  }
  waiting = nullptr;
}

Expr from_node(ExprNode node) {
  return Expr(std::shared_ptr<const ExprNode>(new ExprNode(std::move(node)), release));
}

/// Sizes are assumed never to overflow while i64 data wraps, so only modest arithmetic counts as a size.
bool is_modest(const Dim& dim) {
  constexpr int64_t limit = int64_t{1} << 30;
  const auto is_small = [](int64_t value) { return value > -limit && value < limit; };
  return is_small(constant_term(dim)) && std::ranges::all_of(terms(dim), [&](const Term& term) {
           return is_small(term.coefficient) && term.factors.size() <= 3;
         });
}

std::optional<Dim> as_size(const Expr& x) {
  if (x->op == Op::size) return x->size;
  if (x->op != Op::constant || x.dtype() != i64) return std::nullopt;
  const Dim value = static_cast<int64_t>(x->value);
  return is_modest(value) ? std::optional(value) : std::nullopt;
}

Expr is_negative(const Dim& dim) {
  if (proves_nonnegative(dim)) return constant(0, boolean);
  if (proves_at_most(dim, -1)) return constant(1, boolean);
  return from_node({.op = Op::less, .dtype = boolean, .operands = {dim, Dim(0)}});
}

std::optional<Expr> fold_sizes(Op op, const Dim& a, const Dim& b) {
  const auto if_modest = [](const Dim& dim) {
    return is_modest(dim) ? std::optional<Expr>(dim) : std::nullopt;
  };
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply:
      if (!is_modest(a) || !is_modest(b) || (has_index(a) && has_index(b))) return std::nullopt;
      return if_modest(a * b);
    case Op::divide: return proves_at_most(1, b) ? std::optional<Expr>(a / b) : std::nullopt;
    case Op::modulo: return proves_at_most(1, b) ? std::optional<Expr>(a % b) : std::nullopt;
    case Op::min: return min(a, b);
    case Op::max: return max(a, b);
    case Op::less: return is_negative(a - b);
    case Op::less_equal: return is_negative(a - b - 1);
    case Op::equal: return make(Op::bit_and, {is_negative(a - b - 1), is_negative(b - a - 1)});
    default: return std::nullopt;
  }
}

Expr folded_from(const std::vector<Expr>& operands, const Expr& result) {
  const auto uses_index = [](const Expr& operand) { return operand->index_use != IndexUse::none; };
  if (result->op != Op::size || std::ranges::none_of(operands, uses_index)) return result;
  return from_node({.op = Op::size, .dtype = i64, .size = result->size, .index_use = IndexUse::computed});
}

std::optional<Expr> fold_conditions(Op op, const std::vector<Expr>& operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]->op != Op::constant || operands[i].dtype() != boolean) continue;
    const bool holds = operands[i]->value != 0;
    if (op == Op::select && i == 0) return operands[holds ? 1 : 2];
    if (op == Op::bit_not) return constant(holds ? 0 : 1, boolean);
    if (op == Op::bit_and) return operands[holds ? 1 - i : i];
    if (op == Op::bit_or) return operands[holds ? i : 1 - i];
  }
  return std::nullopt;
}

}  // namespace

const OpTraits& traits(Op op) {
  // clang-format off
  static constexpr OpTraits table[] = {
      {"constant", any_dtype, 0}, {"size", any_dtype, 0}, {"read", any_dtype, 0}, {"look_up", any_dtype, 4},
      {"cast", any_dtype, 1},
      {"bitcast", any_dtype, 0}, {"select", any_dtype, 1},
      {"+", numbers, 1}, {"-", numbers, 1}, {"*", numbers, 1}, {"multiply_add", floats, 1},
      {"dot", integers, 1}, {"dot_bytes", integers, 1}, {"add_dot_bytes", integers, 1},
      {"add_byte_pairs", integers, 1},
      {"widen_pair", integers, 1}, {"/", numbers, 8}, {"%", numbers, 16},
      {"min", ordered, 1}, {"max", ordered, 1}, {"gcd", integers, 200}, {"negate", numbers, 1},
      {"abs", numbers, 1},
      {"<", ordered, 1}, {"<=", ordered, 1}, {"==", ordered, 1},
      {"&", bit_patterns, 1}, {"|", bit_patterns, 1}, {"^", bit_patterns, 1}, {"not", bit_patterns, 1},
      {"<<", integers, 1}, {">>", integers, 1},
      {"floor", floats, 1}, {"ceil", floats, 1}, {"trunc", floats, 1}, {"round", floats, 1}, {"sqrt", floats, 8},
      {"rsqrt", floats, 16}, {"exp", floats, 18}, {"expm1", floats, 24}, {"log", floats, 26},
      {"log1p", floats, 36}, {"tanh", floats, 28}, {"sigmoid", floats, 28}, {"erf", floats, 26},
      {"sin", floats, 60}, {"cos", floats, 60}, {"tan", floats, 70}, {"asin", floats, 26}, {"acos", floats, 26},
      {"atan", floats, 26}, {"sinh", floats, 50}, {"cosh", floats, 36}, {"asinh", floats, 60}, {"acosh", floats, 56},
      {"atanh", floats, 46}, {"atan2", floats, 36}, {"pow", numbers, 120},
  };
  // clang-format on
  static_assert(std::size(table) == static_cast<size_t>(Op::pow) + 1);
  return table[static_cast<int>(op)];
}

const Tensor& tensor_of(const Expr& read) {
  const std::optional<Tensor>& tensor = read->tensor;
  if (!tensor) throw InternalError("expected a read");
  return *tensor;
}

Expr make(Op op, std::vector<Expr> operands) {
  if (op == Op::negate && operands[0]->op == Op::size) return folded_from(operands, -operands[0]->size);
  if (operands.size() == 2 && (operands[0]->op == Op::size || operands[1]->op == Op::size)) {
    const std::optional<Dim> a = as_size(operands[0]);
    const std::optional<Dim> b = as_size(operands[1]);
    const std::optional<Expr> folded = a && b ? fold_sizes(op, *a, *b) : std::nullopt;
    if (folded) return folded_from(operands, *folded);
  }
  if (const std::optional<Expr> folded = fold_conditions(op, operands)) return *folded;
  if (op == Op::pow && operands[1]->op == Op::constant && operands[1]->value == 2) {
    return make(Op::multiply, {operands[0], operands[0]});
  }
  const bool compares = op == Op::less || op == Op::less_equal || op == Op::equal;
  const DType dtype = compares                                      ? boolean
                      : op == Op::widen_pair || op == Op::dot_bytes ? i32
                                                                    : operands.back().dtype();
  return from_node({.op = op, .dtype = dtype, .operands = std::move(operands)});
}

Expr bitcast(const Expr& x, DType dtype) {
  return from_node({.op = Op::bitcast, .dtype = dtype, .operands = {x}});
}

Expr look_up(std::shared_ptr<const std::vector<uint32_t>> table, const Expr& position) {
  return from_node({.op = Op::look_up, .dtype = u32, .operands = {position}, .table = std::move(table)});
}

Expr read(const Tensor& tensor, std::vector<Expr> indices, bool may_be_empty) {
  return from_node({.op = Op::read,
                    .dtype = tensor.dtype(),
                    .operands = std::move(indices),
                    .tensor = tensor,
                    .may_be_empty = may_be_empty});
}

Expr element(const Tensor& tensor, const std::vector<Dim>& indices) {
  return read(tensor, {indices.begin(), indices.end()});
}

Expr bare_index(const Dim& index) {
  return from_node({.op = Op::size, .dtype = i64, .size = index, .index_use = IndexUse::bare});
}

Expr bare_index(const AxisRange& range) {
  return from_node({.op = Op::size,
                    .dtype = i64,
                    .size = range.origin + range.variable,
                    .index_use = IndexUse::bare,
                    .range = std::make_shared<const AxisRange>(range)});
}

Expr with_reaches(const Expr& node, std::vector<Reach> reaches) {
  if (reaches.empty()) return node;
  ExprNode copy = *node_of(node);
  copy.reaches = std::move(reaches);
  return from_node(std::move(copy));
}

std::vector<Reach> reaches_in(const Expr& formula) {
  std::vector<Reach> all;
  for (const Expr& node : post_order({formula}, [](const Expr& each) { return each->op == Op::select; })) {
    all.insert(all.end(), node->reaches.begin(), node->reaches.end());
  }
  return all;
}

std::optional<std::vector<Dim>> static_indices(const Expr& read) {
  std::vector<Dim> indices;
  for (const Expr& index : read->operands) {
    if (index->op != Op::size) return std::nullopt;
    indices.push_back(index->size);
  }
  return indices;
}

std::optional<Dim> compared_sizes(const Expr& node) {
  const bool matches =
      node->op == Op::less && node->operands[0]->op == Op::size && node->operands[1]->op == Op::size;
  return matches ? std::optional(node->operands[0]->size - node->operands[1]->size) : std::nullopt;
}

Expr typed(const Expr& x) { return x->is_literal ? constant(x->value, x.dtype()) : x; }

Expr adapted(const Expr& x, DType dtype) {
  if (x->is_literal && !is_float(dtype) && !is_narrow_float(dtype) && convert(x->value, dtype) != x->value) {
    fail("got the literal {} beside {}, expected a value that {} holds", x, dtype, dtype);
  }
  return is_adaptable(x) ? cast(x, dtype) : x;
}

Number identity_of(Op op, DType dtype) {
  switch (op) {
    case Op::multiply: return 1;
    case Op::min: return highest(dtype);
    case Op::max: return lowest(dtype);
    default: return 0;
  }
}

}  // namespace detail

using detail::from_node;
using detail::Op;

Expr::Expr(Number literal, DType fallback) {
  if (fallback == i32 && convert(literal, i32) != literal) fallback = literal > highest(i64) ? u64 : i64;
  if (fallback == f32 && std::isinf(convert(literal, f32)) && !std::isinf(literal)) fallback = f64;
  *this = from_node({.op = Op::constant, .dtype = fallback, .value = literal, .is_literal = true});
}

Expr::Expr(const Dim& size) : Expr(from_node({.op = Op::size, .dtype = i64, .size = size})) {}

DType Expr::dtype() const { return node_->dtype; }

Expr constant(Number value, DType dtype) {
  return from_node({.op = Op::constant, .dtype = dtype, .value = convert(value, dtype)});
}

Expr cast(const Expr& x, DType dtype) {
  if (x.dtype() == dtype && !x->is_literal) return x;
  if (x->op == Op::size && x->size.is_constant()) return cast(constant(x->size.evaluate(), i64), dtype);
  if (x->op != Op::constant) return from_node({.op = Op::cast, .dtype = dtype, .operands = {x}});
  return constant(detail::apply_cast(x->value, x.dtype(), dtype), dtype);
}

}  // namespace opsmith
