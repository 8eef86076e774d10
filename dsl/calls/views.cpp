#include "opsmith/dsl/views.h"

#include <algorithm>

#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

namespace {

/// The size that -1 stands for. Common factors cancel first, so that it is right even where they are 0.
Dim inferred_size(std::vector<Dim> from, const std::vector<Dim>& others) {
  Dim divisor = 1;
  for (const Dim& size : others) {
    if (const auto same = std::ranges::find(from, size); same != from.end()) {
      from.erase(same);
    } else {
      divisor = divisor * size;
    }
  }
  const auto [quotient, rest] = divide_terms(product_of(from), divisor);
  return rest == 0 ? quotient : product_of(from) / divisor;
}

/// Axes that both shapes begin or end with keep their indices, which leaves the least to simplify.
std::vector<Dim> reshaped_indices(const std::vector<Dim>& indices, const Shape& from, const Shape& to) {
  const int shared = std::min(from.rank(), to.rank());
  int head = 0;
  while (head < shared && from[head] == to[head]) ++head;
  int tail = 0;
  while (head + tail < shared && from[from.rank() - 1 - tail] == to[to.rank() - 1 - tail]) ++tail;
  const auto middle = [&](const std::vector<Dim>& dims) {
    return std::vector(dims.begin() + head, dims.end() - tail);
  };
  std::vector<Dim> result = unflatten(flatten(middle(indices), middle(to)), middle(from));
  result.insert(result.begin(), indices.begin(), indices.begin() + head);
  result.insert(result.end(), indices.end() - tail, indices.end());
  return result;
}

}  // namespace

Tensor broadcast(const Operand& value, const Shape& shape, std::optional<DType> output_dtype,
                 Location caller) {
  Call call("broadcast", caller);
  if (const Tensor* tensor = value.tensor()) {
    if (tensor->shape() == shape) return *tensor;
    return call.map(shape, [&](const std::vector<Dim>& i) { return call.broadcast_element(*tensor, i); });
  }
  return call.map(shape, [&](const std::vector<Dim>&) {
    return call.scalar("value", value.scalar(), output_dtype.value_or(value.scalar().dtype()));
  });
}

Tensor reshape(const Tensor& x, const Shape& shape, Location caller) {
  Call call("reshape", caller);
  Shape result = shape;
  if (const auto unknown = std::ranges::find(result, Dim(-1)); unknown != result.end()) {
    Shape others = shape;
    if (std::erase(others, Dim(-1)) > 1) call.fail("got shape {}, expected at most one -1", shape);
    if (others.element_count() == 0) {
      call.fail("got shape {}, expected no 0 beside a -1, which could then be anything", shape);
    }
    call.check_extents(others);
    *unknown = inferred_size(x.shape(), others);
  }
  call.check_extents(result);
  call.check_size(result.element_count(), Relation::equal, x.shape().element_count(),
                  [&] { return formatted("the number of elements in {} against `x` {}", shape, x.shape()); });
  if (result == x.shape() && std::ranges::count(shape, Dim(-1)) == 0) return x;
  return call.map(
      result, [&](const std::vector<Dim>& i) { return element(x, reshaped_indices(i, x.shape(), result)); });
}

}  // namespace opsmith
