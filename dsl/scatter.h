#pragma once

// Calls that send slices to places that data picks. Updates apply one by one in order, so the last of several
// replacements wins. An index that is out of range is skipped; TBE's flag that turns the check off is
// accepted, and the check stays.

#include "opsmith/dsl/tensor.h"

namespace opsmith {

enum class ScatterOp : uint8_t { add, sub, mul, div, max, min, update };

// The last axis of `indices` holds coordinates along the axes of `var` from `scatter_axis` on: a constant
// number `r` of them for `scatter_nd`, and one for `scatter`. The shape of `update` is
// `var[:scatter_axis] + indices[:-1] + var[scatter_axis+r:]`. With `is_ref`, the result is `in_place`.
Tensor scatter(const Tensor& var, const Tensor& indices, const Tensor& update,
               ScatterOp reduction = ScatterOp::add, int scatter_axis = 0, bool is_ref = true,
               bool support_out_of_bound_index = true, Location caller = {});
Tensor scatter_nd(const Tensor& var, const Tensor& indices, const Tensor& update,
                  ScatterOp reduction = ScatterOp::add, int scatter_axis = 0, bool is_ref = true,
                  bool support_out_of_bound_index = true, Location caller = {});

/// Numbers of rows: a tensor of integers, a list, or a single one.
class RowIds {
 public:
  RowIds(Tensor ids) : tensor_(std::move(ids)) {}
  RowIds(std::initializer_list<int64_t> ids) : list_(ids) {}
  template <std::integral T>
  RowIds(const std::vector<T>& ids) : list_(ids.begin(), ids.end()) {}
  template <std::integral T>
  RowIds(T id) : list_{static_cast<int64_t>(id)}, is_single_(true) {}

  const std::optional<Tensor>& tensor() const { return tensor_; }
  const std::vector<int64_t>& list() const { return list_; }
  bool is_single() const { return is_single_; }

 private:
  std::optional<Tensor> tensor_;
  std::vector<int64_t> list_;
  bool is_single_ = false;
};

// `x` with row `ids[k]` increased by, decreased by or replaced with `v[k]`, as a new tensor. A single id
// takes a single row, and a scalar `v` fills its rows. A listed id that is out of range is an error.
Tensor inplace_add(const Tensor& x, const RowIds& ids, const Operand& v, Location caller = {});
Tensor inplace_sub(const Tensor& x, const RowIds& ids, const Operand& v, Location caller = {});
Tensor inplace_update(const Tensor& x, const RowIds& ids, const Operand& v, Location caller = {});

enum class SegmentOp : uint8_t { segmentensor_sum, segmentensor_min, segmentensor_max, segmentensor_prod };

// Row `s` of the result combines the rows of `x` whose id is `s`. `ids` has the leading axes of `x`, and a
// negative id drops its row. Float sums and products are worked in f64.

/// Every segment starts from `init_value`.
Tensor segment(const Tensor& x, const RowIds& ids, const Dim& num_segments, const Expr& init_value,
               SegmentOp segment_op = SegmentOp::segmentensor_sum, bool support_out_of_bound_index = true,
               Location caller = {});

// In these, `init_value` only fills the segments that have no rows. As in TBE, a product over a tensor of ids
// fills them with 1 instead.
Tensor unsorted_segment_sum(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                            const Expr& init_value = 0, Location caller = {});
Tensor unsorted_segment_mean(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                             const Expr& init_value = 0, Location caller = {});
Tensor unsorted_segment_prod(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                             const Expr& init_value = 0, Location caller = {});
Tensor unsorted_segment_min(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                            const Expr& init_value = 0, Location caller = {});
Tensor unsorted_segment_max(const Tensor& x, const RowIds& ids, const Dim& num_segments,
                            const Expr& init_value = 0, Location caller = {});

}  // namespace opsmith
