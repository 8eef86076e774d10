#include "opsmith/dsl/ir/call.h"

namespace opsmith {

using namespace detail;

Tensor constant(const Array& elements, Location caller) {
  Call call("constant", caller);
  if (elements.byte_size() > INT32_MAX / 2) {
    call.fail("got {}, expected under 1 GiB; pass it as an input", elements);
  }
  if (elements.size() <= 1) {
    const Number only = elements.size() == 1 ? elements.get(0) : 0;
    return call.map(elements.shape(), [&](const auto&) { return constant(only, elements.dtype()); });
  }
  Stage table = call.stage(elements.dtype(), new_indices(Shape(elements.shape())));
  table.body = Table{elements.clone(),
                     content_hash({static_cast<const char*>(elements.bytes()), elements.byte_size()})};
  return make_tensor(std::move(table));
}

}  // namespace opsmith
