#include "opsmith/schedules/rewrites/precision.h"

#include "opsmith/schedules/analysis/contractions.h"

namespace opsmith::detail {

namespace {

Expr in_f64(const Expr& node) {
  if (!is_math_function(node->op) || node.dtype() != f32) return node;
  std::vector<Expr> operands = node->operands;
  for (Expr& operand : operands) operand = cast(operand, f64);
  return cast(make(node->op, operands), f32);
}

bool rounds(Op combine) { return combine == Op::add || combine == Op::multiply; }

}  // namespace

std::vector<Tensor> apply_impl_modes(const std::vector<Tensor>& tensors, ImplMode by_default) {
  return rewrite_stages(tensors, [&](Stage stage) {
    if (stage.impl_mode.value_or(by_default) == ImplMode::high_performance) {
      return make_tensor(std::move(stage));
    }
    Rewriter widen({}, in_f64);
    rewrite_body(stage, widen);
    if (auto* general = std::get_if<GeneralReduce>(&stage.body)) {
      if (general->combiner) {
        Combiner precise = *general->combiner;
        for (Expr& result : precise.results) result = widen(result);
        general->combiner = std::make_shared<const Combiner>(std::move(precise));
      } else if (stage.dtype == f32 && rounds(general->combine)) {
        general->terms[0] = cast(general->terms[0], stage.dtype = f64);
      }
    }
    if (const auto* component = stage.as<Component>(); component != nullptr && component->number == 0 &&
                                                       stage.dtype == f32 &&
                                                       component->value.dtype() == f64) {
      Stage wide = stage;
      wide.dtype = f64;
      stage.body = Map{cast(element(make_tensor(std::move(wide)), stage.indices), f32)};
    }
    const Reduce* reduce = stage.reduction();
    if (reduce != nullptr && stage.dtype == f32 && rounds(reduce->combine)) {
      Stage wide = stage;
      wide.dtype = f64;
      // A dot product widens its factors, so that it is still a contraction.
      const std::vector<Expr>& factors = reduce->value->operands;
      const bool contracts = is_contraction(reduce->combine, reduce->value, stage.indices);
      wide.body =
          Reduce{reduce->combine, reduce->axes,
                 contracts ? cast(factors[0], f64) * cast(factors[1], f64) : cast(reduce->value, f64)};
      stage.body = Map{cast(element(make_tensor(std::move(wide)), stage.indices), f32)};
    }
    return make_tensor(std::move(stage));
  });
}

}  // namespace opsmith::detail
