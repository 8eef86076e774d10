#include "opsmith/dsl/gradients/activity.h"

#include "opsmith/dsl/gradients/stage_writer.h"

namespace opsmith::detail {

Activity::Activity(const std::vector<Tensor>& stages, const std::vector<Tensor>& inputs) {
  for (const Tensor& input : inputs) {
    if (is_real(input.dtype())) flowing_.insert(stage_of(input));
  }
  dependent_ = flowing_;
  for (const Tensor& stage : stages) {
    const std::vector<Expr> formulas = stage->formulas();
    if (stage->stops_gradient || !depends(formulas)) continue;
    dependent_.insert(stage_of(stage));
    const auto active = active_in(formulas);
    const bool is_tuple = stage->as<Recurrence>() != nullptr || stage->as<GeneralReduce>() != nullptr;
    const bool is_given = stage->given_gradient && stage->given_gradient->is_result;
    const bool is_reached = stage->as<Component>() != nullptr
                                ? flows(tensor_of(stage->value()))
                                : is_given || std::ranges::any_of(formulas, [&](const Expr& root) {
                                    return active.contains(node_of(root));
                                  });
    if (is_reached && (is_tuple || is_real(stage.dtype()))) flowing_.insert(stage_of(stage));
  }
}

bool Activity::depends(const std::vector<Expr>& formulas) const {
  return std::ranges::any_of(post_order(formulas), [&](const Expr& node) {
    return node->op == Op::read && dependent_.contains(stage_of(tensor_of(node)));
  });
}

std::unordered_set<const ExprNode*> Activity::active_in(const std::vector<Expr>& formulas) const {
  std::unordered_set<const ExprNode*> active;
  const auto is_active = [&](const Expr& node) {
    switch (node->op) {
      case Op::read: return flows(tensor_of(node));
      case Op::bitcast: return depends({node});
      case Op::floor:
      case Op::ceil:
      case Op::trunc:
      case Op::round: return false;
      default:
        return std::ranges::any_of(node->operands,
                                   [&](const Expr& x) { return active.contains(node_of(x)); });
    }
  };
  for (const Expr& node : post_order(formulas)) {
    if (is_real(node.dtype()) && is_active(node)) active.insert(node_of(node));
  }
  return active;
}

}  // namespace opsmith::detail
