#pragma once

// What the families of ONNX operators share.
//
// An operator takes the inputs and attributes of its latest opset, and has another registration only where
// its meaning changed. The importer passes an old attribute as the input that has its name, and fills in an
// attribute called `num_outputs` and an input called `stream`.

#include <algorithm>

#include "opsmith/dsl/contents.h"
#include "opsmith/dsl/movement.h"
#include "opsmith/dsl/require.h"
#include "opsmith/ops/common.h"
#include "opsmith/ops/onnx/element_types.h"

namespace opsmith::ops::onnx {

using Optional = std::optional<Tensor>;
using Tensors = std::vector<Tensor>;
using Integers = std::vector<int64_t>;
using List = std::optional<Integers>;
using Exprs = std::vector<Expr>;

template <class Compute>
Registration define(const std::string& name, const Compute& compute,
                    std::initializer_list<ParameterName> names, int first_opset = 1, Location caller = {}) {
  const std::string doc =
      "As ONNX defines it" + (first_opset > 1 ? " from opset " + std::to_string(first_opset) : "");
  return register_op_compute(name, compute, names, {doc, onnx_domain, first_opset}, caller);
}

template <class Compute>
Registration define_step(const std::string& name, const Compute& compute,
                         std::initializer_list<ParameterName> names, const std::string& doc,
                         Location caller = {}) {
  return register_op_compute(name, compute, names, {doc, onnx_steps_domain}, caller);
}

/// The first result of an operator of the library's, or of another of these.
Tensor library(const std::string& op, const std::vector<Optional>& inputs, const Attributes& attributes = {});
Tensor standard(const std::string& op, const std::vector<Optional>& inputs,
                const Attributes& attributes = {});

[[noreturn]] void refuse(const std::string& what, const std::string& got, const std::string& expected);
void expect_rank(const Tensor& x, const std::string& name, int least, int most);
void expect_count(size_t count, const std::string& name, size_t expected);
void expect_positive(int64_t value, const std::string& name);

inline int axis_in(const Tensor& x, int64_t axis) { return shape_util::axis_check(x.rank(), axis); }

/// Entries `first` up to `last`, where a negative one counts from the end.
template <class T>
std::vector<T> part(const std::vector<T>& list, int first, std::optional<int> last = std::nullopt) {
  const auto at = [&](int position) { return (position < 0 ? list.end() : list.begin()) + position; };
  return {at(first), last ? at(*last) : list.end()};
}

template <class T>
std::vector<T> chain(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class T>
std::vector<T> replaced(std::vector<T> list, int64_t position, const std::type_identity_t<T>& value) {
  list[position] = value;
  return list;
}

inline Dim count_of(const Shape& shape) { return shape.element_count(); }
inline Tensor flat(const Tensor& x) { return reshape(x, {count_of(x.shape())}); }
/// The one element of a tensor of any rank.
inline Expr scalar(const Tensor& x) { return reshape(x, {})(); }

/// The elements of a short tensor of integers: as sizes where they are known, and otherwise as reads.
Exprs elements_of(const Tensor& x);
/// The elements of an input that decides a formula's structure.
Integers integers_of(const Tensor& x);
/// The axes that an input lists, counted from the front, in its order. Without one, all of them.
Integers axes_of(const Optional& axes, const Tensor& x);

/// The entry that an index picks.
Expr pick(const Exprs& entries, const Index& position);
Tensor vector_of(const Exprs& entries);
/// Sizes, each worked out at compile time if it can be.
inline Shape sizes_of(const Exprs& entries) { return as_dims(vector_of(entries)); }
inline Dim size_from(const Expr& entry) { return sizes_of({entry})[0]; }

/// `x` with one axis moved to another place.
Tensor move_axis(const Tensor& x, int from, int to);
/// The elements from `begin` up to `end` along one axis.
Tensor slice_along(const Tensor& x, int axis, const Dim& begin, const Dim& end);
/// `x` at an offset of `before`, in a tensor of `shape` that is otherwise `value`. It may hang over any edge.
Tensor placed(const Tensor& x, const Exprs& before, const Shape& shape, const Expr& value);

/// Where a position lands among `size`, when mirrors stand at the first and the last of those.
Expr reflected(const Expr& position, const Expr& size);

/// `cast_to`, but what is too large for a narrow float becomes its largest value, and not infinity or NaN.
Tensor saturated_to(const Tensor& x, DType dtype);

}  // namespace opsmith::ops::onnx
