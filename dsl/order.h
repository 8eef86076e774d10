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

// `exclusive` leaves each element out of its own total, and `reverse` starts from the end.
Tensor cumsum(const Tensor& x, int axis, bool exclusive = false, bool reverse = false, Location caller = {});
Tensor cumprod(const Tensor& x, int axis, bool exclusive = false, bool reverse = false, Location caller = {});

}  // namespace opsmith
