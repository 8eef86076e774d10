#include "opsmith/dsl/order.h"
#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

SortDirection direction_of(bool descending) {
  return descending ? SortDirection::descend : SortDirection::ascend;
}

std::vector<Tensor> sorted(const Tensor& x, int axis, bool descending) {
  return sort(x, axis, direction_of(descending), SortReturn::both);
}
const auto sort_op = register_op_compute(
    "Sort", sorted, {"x", {"axis", -1}, {"descending", false}},
    builtin("The values in order, and their positions; it is stable, and NaN is the largest"));

std::vector<Tensor> top_k(const Tensor& x, int64_t k, int axis, bool largest) {
  return topk(x, k, axis, direction_of(largest), SortReturn::both);
}
const auto top_k_op =
    register_op_compute("TopK", top_k, {"x", "k", {"axis", -1}, {"largest", true}},
                        builtin("The `k` largest or smallest values in order, and their positions"));

}  // namespace
}  // namespace opsmith::ops
