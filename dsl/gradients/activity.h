#pragma once

#include <unordered_set>

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Which stages change smoothly with the inputs. Integers and `floor` change only in jumps, so nothing flows
/// through them.
class Activity {
 public:
  /// `stages` are producers first.
  Activity(const std::vector<Tensor>& stages, const std::vector<Tensor>& inputs);

  bool flows(const Tensor& tensor) const { return flowing_.contains(stage_of(tensor)); }
  /// The nodes of a formula that a gradient goes to. A `bit_cast` of what has come from an input is among
  /// them, so that it is refused rather than left out.
  std::unordered_set<const ExprNode*> active_in(const std::vector<Expr>& formulas) const;

 private:
  bool depends(const std::vector<Expr>& formulas) const;

  std::unordered_set<const Stage*> flowing_;
  std::unordered_set<const Stage*> dependent_;  // In any way.
};

}  // namespace opsmith::detail
