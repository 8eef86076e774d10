#include "opsmith/schedules/rewrites/sizes.h"

#include <unordered_set>

namespace opsmith::detail {

std::vector<SizeCheck> size_checks_of(const std::vector<Tensor>& tensors) {
  std::vector<SizeCheck> checks;
  std::unordered_set<std::string> seen;
  for (const Tensor& stage : stages_of(tensors)) {
    for (const SizeCheck& check : stage->checks) {
      if (seen.insert(describe_failure(check)).second) checks.push_back(check);
    }
  }
  return checks;
}

std::vector<Tensor> unify_sizes(const std::vector<Tensor>& tensors, const std::vector<SizeCheck>& checks) {
  std::vector<Dim> symbols;
  std::vector<Dim> values;
  const auto try_define = [&](const Dim& symbol, const Dim& value) {
    if (as_atom(symbol) == nullptr || !as_atom(symbol)->is_leaf() || depends_on(value, symbol)) return false;
    values = Substitution({symbol}, {value})(values);
    symbols.push_back(symbol);
    values.push_back(value);
    return true;
  };
  for (const SizeCheck& check : checks) {
    if (check.relation != SizeCheck::Relation::equal) continue;
    const std::vector<Dim> sides = Substitution(symbols, values)({check.got, check.expected});
    if (!try_define(sides[0], sides[1])) try_define(sides[1], sides[0]);
  }
  if (symbols.empty()) return tensors;

  const Substitution unify(symbols, values);
  return rewrite_stages(tensors, [&](Stage stage) {
    stage.shape = unify(stage.shape);
    stage.indices = unify(stage.indices);
    Rewriter rewrite(unify);
    rewrite_body(stage, rewrite);
    return make_tensor(std::move(stage));
  });
}

}  // namespace opsmith::detail
