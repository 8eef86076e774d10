#include "opsmith/schedules/analysis/cost.h"

#include "opsmith/schedules/analysis/contractions.h"

namespace opsmith::detail {

double arithmetic_cost(const Group& group, const Batches& batches) {
  if (const std::shared_ptr<const StepLoop>& loop = group.step_loop) {
    double step = 0;
    for (const Group& part : loop->step) step += arithmetic_cost(part, batches);
    return step * estimate_count(group.parallel_axes, batches) * estimate_count(group.reduction_axes);
  }
  std::vector<Expr> per_term = values_of(group.inner_writes);
  for (const Reduction& reduction : group.reductions) per_term.push_back(reduction.value);
  // A contraction's loads are shared among its multiply-adds, and a stencil's image is worked out once.
  const std::optional<Matmul> matmul = find_matmul(group);
  const bool is_shared = group.is_stencil || matmul;
  const int instructions = 1 + (matmul && matmul->is_pairwise ? cost_of({matmul->product}) : 0);
  const auto work_of = [](const std::vector<Expr>& values) {
    return cost_of(values) + static_cast<double>(loads_in(values).size() + values.size());
  };
  const double term = is_shared ? instructions : work_of(per_term);
  const double row = (group.is_map() ? 0 : term * estimate_count(group.reduction_axes)) +
                     work_of(values_of(group.outer_writes));
  return vector_cost(estimate_count(group.parallel_axes, batches) * row);
}

double memory_cost(const Group& group) {
  double cost = 0;
  for (const std::vector<Tensor>& buffers : {group.inputs(), group.outputs()}) {
    for (const Tensor& buffer : buffers) {
      const double bytes = estimate(buffer.shape().element_count()) * size_of(buffer.dtype());
      cost += bytes * stored_byte_cost(bytes);
    }
  }
  return cost;
}

}  // namespace opsmith::detail
