#include <numeric>

#include "opsmith/dsl/reduce.h"
#include "opsmith/dsl/registry.h"

namespace opsmith {
namespace {

Tensor sum_over(const Tensor& x, const std::optional<Axes>& axes, bool keepdims) {
  if (axes && !axes->empty()) return reduce_sum(x, *axes, keepdims);
  std::vector<int> all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  return reduce_sum(x, all, keepdims);
}
const auto reduce_sum_op = register_op_compute(
    "ReduceSum", sum_over, {"x", "axes", {"keepdims", false}},
    {.doc = "The sum over `axes`, or over every axis if none is given", .domain = builtin_domain});

}  // namespace
}  // namespace opsmith
