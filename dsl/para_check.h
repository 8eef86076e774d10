#pragma once

// Checks for an operator's arguments. Each throws an `Error` that leads with the caller's line.

#include "opsmith/dsl/tensor_desc.h"

namespace opsmith::para_check {

/// Both ends of each limit are included. Sizes that are unknown until run time pass.
struct ShapeLimits {
  int64_t min_dim = 0;
  int64_t max_dim = INT64_MAX;
  int min_rank = 0;
  int max_rank = INT32_MAX;
  int64_t min_size = 0;
  int64_t max_size = INT64_MAX;
};

void check_shape(const Shape& shape, const std::string& param_name = "shape", const ShapeLimits& limits = {},
                 Location caller = {});
/// TBE's older check, in which "dim" means rank. No size may be 0.
void check_shape_rule(const Shape& shape, int min_dim = 1, int max_dim = 8, Location caller = {});

/// The number of elements is strictly below `limit`.
void check_shape_size(const Shape& shape, int64_t limit = int64_t{1} << 31, Location caller = {});
void check_dtype(DType dtype, const std::vector<DType>& allowed, const std::string& param_name = "dtype",
                 Location caller = {});
void check_dtype_rule(DType dtype, const std::vector<DType>& allowed, const std::string& param_name = "dtype",
                      Location caller = {});
void check_format(Format format, const std::vector<Format>& allowed, const std::string& param_name = "format",
                  Location caller = {});
/// At most 200 letters, digits and underscores, not starting with a digit.
void check_kernel_name(const std::string& kernel_name, Location caller = {});
/// What `check_op_params` asks of a descriptor: its shapes, formats and ranges are valid and agree.
void check_desc(const TensorDesc& desc, const std::string& param_name, Location caller = {});

/// The ranges of neighbouring inputs overlap, aligned from the last axis. With `support_broadcast`, a side
/// that may be 1 is excused.
void check_elewise_shape_range(const std::vector<TensorDesc>& inputs, bool support_broadcast = false,
                               Location caller = {});

/// `desc` describes `result`: the same dtype and shape, where -1 matches any size.
void check_output(const TensorDesc& desc, const Tensor& result, const std::string& param_name,
                  Location caller = {});

/// True for `[1]` and for rank 0.
bool is_scalar(const Shape& shape);

}  // namespace opsmith::para_check
