#pragma once

// The inside of `Expr`: an immutable graph that shares its subexpressions.

#include <functional>
#include <optional>
#include <span>
#include <unordered_map>

#include "opsmith/base/algebra.h"
#include "opsmith/dsl/tensor.h"

namespace opsmith::detail {

/// Only a contraction's schedule makes these:
/// - `multiply_add` may or may not round its product.
/// - `dot` takes each i32 as a pair of i16, and adds the two products.
/// - `dot_bytes` takes the first as four u8, and the second as four i8. A third operand is only a hint: see
///   `saturation_risks`.
/// - `add_dot_bytes` adds to its third operand what the target's own instruction makes of two such words: see
///   `ByteProducts`.
/// - `add_byte_pairs` adds two of those products to each i16 of its third operand. They have to fit.
/// - `widen_pair` makes a pair of i16 of the two i8 in a u16.
// clang-format off
enum class Op : uint8_t {
  constant, size, read, look_up, cast, bitcast, select,
  add, subtract, multiply, multiply_add, dot, dot_bytes, add_dot_bytes, add_byte_pairs, widen_pair,
  divide, modulo, min, max, gcd, negate, abs,
  less, less_equal, equal,
  bit_and, bit_or, bit_xor, bit_not, shift_left, shift_right,
  floor, ceil, trunc, round, sqrt,
  rsqrt, exp, expm1, log, log1p, tanh, sigmoid, erf, sin, cos,
  tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, atan2, pow,
};
// clang-format on

/// A set of dtypes, and how an error names it.
struct Kinds {
  bool (*contains)(DType);
  const char* name;
};
inline constexpr Kinds any_dtype{[](DType) { return true; }, "any dtype"};
inline constexpr Kinds ordered{[](DType dtype) { return !is_narrow(dtype); }, "a dtype that is not narrow"};
inline constexpr Kinds numbers{[](DType dtype) { return dtype < boolean; }, "a float or an integer"};
inline constexpr Kinds floats{is_float, "a float"};
inline constexpr Kinds integers{is_integer, "an integer"};
inline constexpr Kinds bit_patterns{[](DType dtype) { return is_integer(dtype) || dtype == boolean; },
                                    "an integer or a boolean"};
inline constexpr Kinds booleans{[](DType dtype) { return dtype == boolean; }, "a boolean"};

struct OpTraits {
  const char* name;
  Kinds operands;
  int cost;  // Roughly, in vector instructions.
};
const OpTraits& traits(Op op);
/// Whether a float result is approximate, and so depends on the `ImplMode`.
inline bool is_math_function(Op op) { return op >= Op::rsqrt; }

/// The bounds of an `Axis` that does not simply run from 0 to a size. The axis is `origin + variable`, and
/// the variable's own extent only encloses the range, until a reduction cuts it to that.
struct AxisRange {
  Dim variable;
  Dim origin;
  Expr begin;
  Expr end;
};

/// An axis that a formula reads up to `reach` of, with an index that was surely not meant to be clamped.
struct Reach {
  Tensor tensor;
  int axis;
  Dim reach;
  std::optional<int64_t> position;                   // The index as it was written, if it is a constant.
  std::shared_ptr<const AxisRange> range = nullptr;  // That of the index, if it has one.
};

/// How a size depends on the indices that `compute` and `reduce_axis` give out. It stays `computed` where the
/// algebra finds it to be a constant, as `i / 8 - 1` is on a short axis.
enum class IndexUse : uint8_t { none, bare, computed };

struct ExprNode {
  Op op;
  DType dtype;
  std::vector<Expr> operands;  // A read's are its indices: i64, and in range by construction.
  Number value = 0;
  Dim size;
  std::optional<Tensor> tensor;
  std::shared_ptr<const std::vector<uint32_t>> table;
  bool is_literal = false;    // A constant that has not met a dtype yet.
  bool may_be_empty = false;  // A read of a tensor that may have no elements. It then gives 0.
  IndexUse index_use = IndexUse::none;
  std::shared_ptr<const AxisRange> range;
  std::vector<Reach> reaches;  // For the call that takes the formula to check.
};

inline const ExprNode* node_of(const Expr& expr) { return expr.operator->(); }
/// The tensor that a read reads.
const Tensor& tensor_of(const Expr& read);

/// Applies `op` to operands of one dtype. Arithmetic on sizes and indices stays a size, so that the
/// algebra sees it; arithmetic on data is kept exactly as written.
Expr make(Op op, std::vector<Expr> operands);
Expr bitcast(const Expr& x, DType dtype);
/// The u32 at a position that the caller knows to be in range, in a table that becomes part of the code.
Expr look_up(std::shared_ptr<const std::vector<uint32_t>> table, const Expr& position);

/// A read whose indices the caller knows to be in range.
Expr read(const Tensor& tensor, std::vector<Expr> indices, bool may_be_empty = false);
Expr element(const Tensor& tensor, const std::vector<Dim>& indices);
/// What stands for an index variable in a user's formula.
Expr bare_index(const Dim& index);
Expr bare_index(const AxisRange& range);
Expr with_reaches(const Expr& node, std::vector<Reach> reaches);
/// Those outside any `select`. Under one, a read may leave its tensor on purpose, as in a pad.
std::vector<Reach> reaches_in(const Expr& formula);
/// The indices of a read, unless one depends on data.
std::optional<std::vector<Dim>> static_indices(const Expr& read);

/// `d`, if the node is `d < 0` for a size `d`. Every comparison of sizes is made of these.
std::optional<Dim> compared_sizes(const Expr& node);

/// Gives a literal its default dtype.
Expr typed(const Expr& x);
/// Gives a literal or a size `dtype`. Throws if an integer dtype cannot hold the literal.
Expr adapted(const Expr& x, DType dtype);
inline bool is_adaptable(const Expr& x) { return x->is_literal || x->op == Op::size; }

/// The value that leaves a reduction by `op` unchanged.
Number identity_of(Op op, DType dtype);

/// Each node under `roots` once, operands first. It does not look inside nodes that `stop` accepts.
std::vector<Expr> post_order(const std::vector<Expr>& roots,
                             const std::function<bool(const Expr&)>& stop = {});
/// The index variables that `expr` mentions, each once.
std::vector<Dim> indices_in(const Expr& expr);

/// Rebuilds expressions, each shared node once, so that what was shared stays shared.
class Rewriter {
 public:
  /// Gets each node after its operands and sizes have been rewritten, and returns what stands for it.
  using Hook = std::function<Expr(const Expr&)>;

  explicit Rewriter(Substitution substitution = {}, Hook hook = {})
      : substitution_(std::move(substitution)), hook_(std::move(hook)) {}

  /// Puts `replacement`, as it is, wherever `node` occurs.
  void replace(const Expr& node, const Expr& replacement);
  Expr operator()(const Expr& expr);
  Dim operator()(const Dim& dim) { return substitution_(dim); }

 private:
  Substitution substitution_;
  Hook hook_;
  std::unordered_map<const ExprNode*, std::pair<Expr, Expr>> done_;  // Holding the original keeps its key.
};

/// One text per root, after a line "t0 = …" in `definitions` for each shared or long subexpression.
std::vector<std::string> to_strings(const std::vector<Expr>& roots, std::vector<std::string>& definitions,
                                    const std::function<std::string(const Tensor&)>& name_of = {});

}  // namespace opsmith::detail
