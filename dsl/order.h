#pragma once

// Calls that depend on the order along an axis: sorting, and running totals.

#include "opsmith/dsl/tensor.h"

namespace opsmith {

enum class SortDirection : uint8_t { ascend, descend };
enum class SortReturn : uint8_t { value, indices, both };

/// The values, their positions, or both in that order. Equal values keep their order, and NaN counts as the
/// largest. Positions are i32 by default. `need_cast` rounds the values to bf16.
std::vector<Tensor> sort(const Tensor& x, int sort_axis = -1, SortDirection direction = SortDirection::ascend,
                         SortReturn return_type = SortReturn::value,
                         std::optional<DType> indices_dtype = std::nullopt, bool need_cast = false,
                         Location caller = {});

/// The first `k` of that order, so by default the smallest.
std::vector<Tensor> topk(const Tensor& x, const Dim& k, int sort_axis = -1,
                         SortDirection direction = SortDirection::ascend,
                         SortReturn return_type = SortReturn::value,
                         std::optional<DType> indices_dtype = std::nullopt, bool need_cast = false,
                         Location caller = {});

/// The i64 positions of a matrix's rows, in ascending order by the first column, then by the second, and so
/// on.
Tensor argsort_rows(const Tensor& x, Location caller = {});

/// Takes each class's boxes from the highest score down, and keeps those whose intersection over union with
/// each one that it has kept is at most `most_overlap`. `boxes` are f32[batch, count, 4], as two opposite
/// corners, and `scores` f32[batch, classes, count]. A score has to exceed `least_score`. The result is
/// i32[batch, classes, most]: the numbers of the first boxes kept, and then -1.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Dim& most,
                           const Expr& most_overlap, const std::optional<Expr>& least_score = std::nullopt,
                           Location caller = {});

// `exclusive` leaves each element out of its own total, and `reverse` starts from the end.
Tensor cumsum(const Tensor& x, int axis, bool exclusive = false, bool reverse = false, Location caller = {});
Tensor cumprod(const Tensor& x, int axis, bool exclusive = false, bool reverse = false, Location caller = {});

}  // namespace opsmith
