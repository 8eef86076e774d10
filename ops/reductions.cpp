#include <cmath>

#include "opsmith/dsl/order.h"
#include "opsmith/dsl/scatter.h"
#include "opsmith/ops/common.h"

namespace opsmith::ops {
namespace {

using ReduceCall = Tensor (*)(const Tensor& x, const Axes& axes, bool keepdims);

Axes or_all(const std::optional<Axes>& axes, const Tensor& x) {
  return axes && !axes->empty() ? *axes : axes_from(0, x);
}

Registration register_reduction(const std::string& name, ReduceCall reduce, const std::string& doc,
                                Location caller = {}) {
  const auto function = [reduce](const Tensor& x, const std::optional<Axes>& axes, bool keepdims) {
    return reduce(x, or_all(axes, x), keepdims);
  };
  return register_op_compute(name, function, {"x", "axes", {"keepdims", false}},
                             builtin(doc + " over `axes`, or over every axis if none is given"), caller);
}

/// A statistic that was worked out with its axes kept, in the shape and dtype that the caller asked for.
Tensor as_result(const Tensor& kept, const Tensor& x, const Axes& axes, bool keepdims) {
  return cast_to(keepdims ? kept : reduce_max(kept, axes), x.dtype());
}

Tensor l2_norm(const Tensor& x, const Axes& axes, bool keepdims) {
  const Tensor wide = widened(x);
  return cast_to(vsqrt(reduce_sum(wide * wide, axes, keepdims)), x.dtype());
}

Tensor log_sum_exp(const Tensor& x, const Axes& axes, bool keepdims) {
  const Tensor wide = widened(x);
  const Tensor largest = stop_gradient(reduce_max(wide, axes, /*keepdims=*/true));
  const Tensor shift = vsel(vabs(largest) < INFINITY, largest, 0);  // An infinity would cancel itself.
  return as_result(vlog(reduce_sum(vexp(wide - shift), axes, /*keepdims=*/true)) + shift, x, axes, keepdims);
}

[[maybe_unused]] const Registration reduction_ops[] = {
    register_reduction(
        "ReduceSum", [](const Tensor& x, const Axes& axes, bool keep) { return reduce_sum(x, axes, keep); },
        "The sum"),
    register_reduction(
        "ReduceMean", [](const Tensor& x, const Axes& axes, bool keep) { return reduce_mean(x, axes, keep); },
        "The mean"),
    register_reduction(
        "ReduceProd", [](const Tensor& x, const Axes& axes, bool keep) { return reduce_prod(x, axes, keep); },
        "The product"),
    register_reduction(
        "ReduceMax", [](const Tensor& x, const Axes& axes, bool keep) { return reduce_max(x, axes, keep); },
        "The largest"),
    register_reduction(
        "ReduceMin", [](const Tensor& x, const Axes& axes, bool keep) { return reduce_min(x, axes, keep); },
        "The smallest"),
    register_reduction(
        "ReduceAll", [](const Tensor& x, const Axes& axes, bool keep) { return reduce_all(x, axes, keep); },
        "Whether all are non-zero"),
    register_reduction(
        "ReduceAny", [](const Tensor& x, const Axes& axes, bool keep) { return reduce_any(x, axes, keep); },
        "Whether any is non-zero"),
    register_reduction("ReduceL2", l2_norm, "sqrt(sum(x * x))"),
    register_reduction("ReduceLogSumExp", log_sum_exp, "log(sum(exp(x)))"),
};

std::vector<Tensor> moments(const Tensor& x, const std::optional<Axes>& given, bool keepdims) {
  const Axes axes = or_all(given, x);
  const Tensor wide = widened(x);
  const Tensor mean = reduce_mean(wide, axes, /*keepdims=*/true);
  const Tensor centred = wide - mean;
  return {as_result(mean, x, axes, keepdims),
          cast_to(reduce_mean(centred * centred, axes, keepdims), x.dtype())};
}
const auto moments_op = register_op_compute("Moments", moments, {"x", "axes", {"keepdims", false}},
                                            builtin("The mean and the variance over `axes`"));

Tensor argmax_of(const Tensor& x, int axis, bool keepdims) { return argmax(x, axis, keepdims); }
const auto argmax_op = register_op_compute("ArgMax", argmax_of, {"x", {"axis", -1}, {"keepdims", false}},
                                           builtin("The position of the first maximum, or of a NaN"));

Tensor argmin_of(const Tensor& x, int axis, bool keepdims) { return argmin(x, axis, keepdims); }
const auto argmin_op = register_op_compute("ArgMin", argmin_of, {"x", {"axis", -1}, {"keepdims", false}},
                                           builtin("The position of the first minimum, or of a NaN"));

Tensor cumsum_of(const Tensor& x, int axis, bool exclusive, bool reverse) {
  return cumsum(x, axis, exclusive, reverse);
}
const auto cumsum_op =
    register_op_compute("Cumsum", cumsum_of, {"x", {"axis", 0}, {"exclusive", false}, {"reverse", false}},
                        builtin("The running sum along `axis`"));

Tensor cumprod_of(const Tensor& x, int axis, bool exclusive, bool reverse) {
  return cumprod(x, axis, exclusive, reverse);
}
const auto cumprod_op =
    register_op_compute("Cumprod", cumprod_of, {"x", {"axis", 0}, {"exclusive", false}, {"reverse", false}},
                        builtin("The running product along `axis`"));

using Segmented = Tensor (*)(const Tensor&, const RowIds&, const Dim&, const Expr&, Location);

Registration register_segments(const std::string& name, Segmented combine, Number (*empty)(DType),
                               const std::string& doc, Location caller = {}) {
  const auto function = [=](const Tensor& x, const Tensor& ids, int64_t num_segments) {
    return combine(x, ids, num_segments, constant(empty(x.dtype()), x.dtype()), Location());
  };
  return register_op_compute(name, function, {"x", "segment_ids", "num_segments"},
                             builtin(doc + " of the rows that have each id"), caller);
}

[[maybe_unused]] const Registration segment_ops[] = {
    register_segments(
        "UnsortedSegmentSum", unsorted_segment_sum, [](DType) { return 0.0L; }, "The sum"),
    register_segments(
        "UnsortedSegmentMean", unsorted_segment_mean, [](DType) { return 0.0L; }, "The mean"),
    register_segments(
        "UnsortedSegmentProd", unsorted_segment_prod, [](DType) { return 1.0L; }, "The product"),
    register_segments("UnsortedSegmentMax", unsorted_segment_max, lowest, "The largest"),
    register_segments("UnsortedSegmentMin", unsorted_segment_min, highest, "The smallest"),
};

}  // namespace
}  // namespace opsmith::ops
