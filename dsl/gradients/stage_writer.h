#pragma once

#include <algorithm>

#include "opsmith/base/bits.h"
#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

inline bool is_real(DType dtype) { return is_float(dtype) || is_narrow_float(dtype); }
/// Cotangents are carried in at least f32, and rounded once at the end.
inline DType cotangent_dtype(DType dtype) { return dtype == f64 ? f64 : f32; }
inline Expr widened(const Expr& value) { return cast(value, cotangent_dtype(value.dtype())); }

struct Cotangent {
  Tensor tensor;
  bool is_masked = false;  // Some of its zeros may come from a branch that a `select` did not take.
};
using Cotangents = std::vector<std::optional<Cotangent>>;

/// What one reader adds to the cotangent of `target`.
struct Contribution {
  Tensor target;
  Cotangent cotangent;
};
using Contributions = std::vector<Contribution>;

/// The points at which a formula is evaluated. An index's extent may use earlier ones, and loaded ones.
struct Domain {
  std::vector<Dim> indices;
  std::vector<CheckedIndex> loaded = {};
};

/// Makes the stages of a gradient, which have the line, the mode and the size checks of their forward stage.
class StageWriter {
 public:
  explicit StageWriter(Tensor forward) : forward_(std::move(forward)) {}

  template <class Body>
  Tensor stage(DType dtype, const std::vector<Dim>& indices, Body body) const {
    return make_tensor({.name = forward_.name() + "_gradient",
                        .location = forward_.location(),
                        .impl_mode = forward_->impl_mode,
                        .dtype = dtype,
                        .shape = extents_of(indices),
                        .indices = indices,
                        .body = std::move(body),
                        .checks = forward_->checks});
  }
  Tensor map(const std::vector<Dim>& indices, const Expr& value) const;
  Tensor map(const Shape& shape, const std::function<Expr(const std::vector<Dim>&)>& formula) const;
  /// Over the indices of `domain` that are not `kept`.
  Tensor fold(Op combine, const std::vector<Dim>& kept, const Domain& domain, const Expr& value) const;
  Tensor zeros(const Shape& shape, DType dtype) const;

  Location location() const { return forward_.location(); }
  [[noreturn]] void refuse(std::string_view what, std::string_view advice) const;

 private:
  Tensor forward_;
};

inline bool is_among(const Dim& index, const std::vector<Dim>& indices) {
  return std::ranges::count(indices, index) > 0;
}
bool mentions_any(const Expr& value, const std::vector<Dim>& indices);

/// For a `Rewriter` whose substitution may take a read outside its tensor.
Expr clamped_again(const Expr& node);
/// 0 where the condition fails. It goes into one factor if it can, so that a sum of products stays one.
Expr masked_by(const Expr& condition, const Expr& value);

}  // namespace opsmith::detail
