#pragma once

// The elements of small tensors, worked out at compile time. This is why shape arithmetic leaves no kernel.

#include "opsmith/base/array.h"
#include "opsmith/dsl/tensor.h"

namespace opsmith::detail {

inline constexpr int64_t most_known_elements = 1024;

struct Contents {
  /// In row-major order. Each that is known reads no tensor: it is a constant, or arithmetic on sizes.
  std::vector<std::optional<Expr>> elements;

  bool is_complete() const;
  std::vector<std::string> symbols() const;
  std::optional<Dim> dim_at(size_t position) const;
  /// If every element is a constant.
  std::optional<Array> as_array(DType dtype, const Shape& shape) const;
  /// A formula for complete contents.
  Tensor as_tensor(DType dtype, const Shape& shape) const;
};
using SharedContents = std::shared_ptr<const Contents>;

/// Whether the elements of such a weight are tracked.
bool is_small(DType dtype, const Shape& shape);

// Both give null where nothing is known.
SharedContents contents_of(const Array& array);
SharedContents contents_of(const Tensor& tensor);

}  // namespace opsmith::detail
