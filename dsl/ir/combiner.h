#pragma once

#include "opsmith/dsl/ir/expr_node.h"

namespace opsmith::detail {

/// How a user's reduction makes one tuple of two. It is associative and need not commute, so terms may be
/// grouped in any way, but have to stay in order.
struct Combiner {
  std::vector<Expr> earlier;  // The nodes that stand for the two tuples,
  std::vector<Expr> later;
  std::vector<Expr> results;  // in these, which read nothing else.
  std::vector<Expr> identity;

  std::vector<Expr> operator()(std::span<const Expr> a, std::span<const Expr> b) const;
};

/// For printing and for keys: the operation, or else all that the combiner does.
std::string name_of(Op combine, const std::shared_ptr<const Combiner>& combiner);

}  // namespace opsmith::detail
