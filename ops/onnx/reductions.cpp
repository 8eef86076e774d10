#include "opsmith/dsl/order.h"
#include "opsmith/ops/onnx/common.h"

namespace opsmith::ops::onnx {
namespace {

using ReduceCall = Tensor (*)(const Tensor& x, const Axes& axes, bool keepdims);

enum class Work : uint8_t { as_given, in_floats };

Registration define_reduction(const std::string& name, Work work, ReduceCall reduce) {
  const auto function = [=](const Tensor& x, const Optional& given, bool keepdims,
                            bool noop_with_empty_axes) {
    Axes axes = given ? Axes(integers_of(*given)) : Axes();
    if (axes.empty() && !noop_with_empty_axes) axes = axes_from(0, x);
    const Tensor wide = is_float(x.dtype()) ? widened(x) : work == Work::in_floats ? cast_to(x, f64) : x;
    return cast_to(reduce(wide, axes, keepdims), x.dtype());
  };
  return define(name, function, {"data", "axes", {"keepdims", true}, {"noop_with_empty_axes", false}});
}

Tensor total(const Tensor& x, const Axes& axes, bool keep) { return reduce_sum(x, axes, keep); }
Tensor mean(const Tensor& x, const Axes& axes, bool keep) { return reduce_mean(x, axes, keep); }
Tensor product_over(const Tensor& x, const Axes& axes, bool keep) { return reduce_prod(x, axes, keep); }
Tensor largest(const Tensor& x, const Axes& axes, bool keep) { return reduce_max(x, axes, keep); }
Tensor smallest(const Tensor& x, const Axes& axes, bool keep) { return reduce_min(x, axes, keep); }
Tensor l1_norm(const Tensor& x, const Axes& axes, bool keep) { return reduce_sum(vabs(x), axes, keep); }
Tensor sum_square(const Tensor& x, const Axes& axes, bool keep) { return reduce_sum(x * x, axes, keep); }
Tensor l2_norm(const Tensor& x, const Axes& axes, bool keep) { return vsqrt(sum_square(x, axes, keep)); }
Tensor log_sum(const Tensor& x, const Axes& axes, bool keep) { return vlog(reduce_sum(x, axes, keep)); }
Tensor log_sum_exp(const Tensor& x, const Axes& axes, bool keep) {
  return axes.empty() ? x : library("ReduceLogSumExp", {x}, {{"axes", Integers(axes)}, {"keepdims", keep}});
}

[[maybe_unused]] const Registration reduction_ops[] = {
    define_reduction("ReduceSum", Work::as_given, total),
    define_reduction("ReduceMean", Work::in_floats, mean),
    define_reduction("ReduceProd", Work::as_given, product_over),
    define_reduction("ReduceMax", Work::as_given, largest),
    define_reduction("ReduceMin", Work::as_given, smallest),
    define_reduction("ReduceL1", Work::as_given, l1_norm),
    define_reduction("ReduceSumSquare", Work::as_given, sum_square),
    define_reduction("ReduceL2", Work::in_floats, l2_norm),
    define_reduction("ReduceLogSum", Work::in_floats, log_sum),
    define_reduction("ReduceLogSumExp", Work::in_floats, log_sum_exp),
};

Registration define_search(const std::string& name) {
  const auto function = [name](const Tensor& x, int axis, bool keepdims, bool from_the_end) {
    const Attributes along = {{"axis", axis}, {"keepdims", keepdims}};
    if (!from_the_end) return library(name, {x}, along);
    return (x.shape()[axis] - 1) - library(name, {library("Reverse", {x}, {{"axes", axis}})}, along);
  };
  return define(name, function, {"data", {"axis", 0}, {"keepdims", true}, {"select_last_index", false}});
}
const auto argmax_op = define_search("ArgMax");
const auto argmin_op = define_search("ArgMin");

using Running = Tensor (*)(const Tensor& x, int axis, bool exclusive, bool reverse, Location caller);

Registration define_running(const std::string& name, Running running) {
  const auto function = [running](const Tensor& x, const Tensor& axis, bool exclusive, bool reverse) {
    const Integers axes = axes_of(axis, x);
    expect_count(axes.size(), "axis", 1);
    return running(x, static_cast<int>(axes[0]), exclusive, reverse, {});
  };
  return define(name, function, {"x", "axis", {"exclusive", false}, {"reverse", false}});
}
const auto cumsum_op = define_running("CumSum", cumsum);
const auto cumprod_op = define_running("CumProd", cumprod);

Tensors top_k(const Tensor& x, const Tensor& k, int axis, bool takes_largest, bool /*sorted*/) {
  return topk(x, size_from(scalar(k)), axis, takes_largest ? SortDirection::descend : SortDirection::ascend,
              SortReturn::both, i64);
}
const auto top_k_op = define("TopK", top_k, {"X", "k", {"axis", -1}, {"largest", true}, {"sorted", true}});

using AlongAxis = Tensor (*)(const Tensor& x, int axis);

/// Before opset 13, all the axes from `axis` on count as one.
Registration define_along_axis(const std::string& name, AlongAxis function) {
  const auto on_rows = [function](const Tensor& x, int axis) {
    const int first = axis_in(x, axis);
    const Shape rows = chain(part(x.shape(), 0, first), {count_of(part(x.shape(), first))});
    return reshape(function(reshape(x, rows), first), x.shape());
  };
  define(name, on_rows, {"input", {"axis", 1}});
  return define(name, function, {"input", {"axis", -1}}, 13);
}

Tensor soft_max(const Tensor& x, int axis) { return library("Softmax", {x}, {{"axis", axis}}); }
const auto softmax_op = define_along_axis("Softmax", soft_max);

Tensor log_soft_max(const Tensor& x, int axis) { return library("LogSoftmax", {x}, {{"axis", axis}}); }
const auto log_softmax_op = define_along_axis("LogSoftmax", log_soft_max);

Tensor hard_max(const Tensor& x, int axis) {
  const Tensor best = argmax(x, axis, /*keepdims=*/true);
  const int along = axis_in(x, axis);
  return compute(x.shape(),
                 [&](const Indices& i) { return cast(best(replaced(i, along, 0)) == i[along], x.dtype()); });
}
const auto hardmax_op = define_along_axis("Hardmax", hard_max);

}  // namespace
}  // namespace opsmith::ops::onnx
