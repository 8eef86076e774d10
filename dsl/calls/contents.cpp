#include "opsmith/dsl/contents.h"

#include <algorithm>
#include <utility>

#include "opsmith/dsl/convert.h"
#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/ir/inquiry.h"
#include "opsmith/dsl/shapes/known.h"

namespace opsmith {

using namespace detail;

namespace {

thread_local Inquiry* current_inquiry = nullptr;

}  // namespace

InquiryScope::InquiryScope(Inquiry& inquiry) : outer_(std::exchange(current_inquiry, &inquiry)) {}
InquiryScope::~InquiryScope() { current_inquiry = outer_; }

std::optional<Shape> known_dims(const Tensor& tensor) {
  const SharedContents contents = contents_of(tensor);
  if (!contents) return std::nullopt;
  Shape dims;
  for (size_t i = 0; i < contents->elements.size(); ++i) {
    const std::optional<Dim> dim = contents->dim_at(i);
    if (!dim) return std::nullopt;
    dims.push_back(*dim);
  }
  return dims;
}

std::optional<Array> known_constant(const Tensor& tensor) {
  const SharedContents contents = contents_of(tensor);
  return contents ? contents->as_array(tensor.dtype(), tensor.shape()) : std::nullopt;
}

Shape as_dims(const Tensor& tensor, Location caller) {
  const Call call("as_dims", caller);
  call.check_dtype("tensor", tensor, integers);
  const int64_t count = as_constant(tensor.shape().element_count(), caller);
  if (count > most_known_elements) {
    call.fail("got {}, expected at most {} sizes", tensor, most_known_elements);
  }
  const SharedContents contents = contents_of(tensor);
  Shape dims;
  std::vector<std::string> symbols(count);
  for (int64_t i = 0; i < count; ++i) {
    if (const std::optional<Dim> dim = contents ? contents->dim_at(i) : std::nullopt) {
      dims.push_back(*dim);
    } else if (current_inquiry != nullptr) {
      symbols[i] = formatted("{}_{}", current_inquiry->symbol_prefix, current_inquiry->symbol_count++);
      dims.emplace_back(symbols[i]);
    } else {
      call.fail("got sizes that depend on data, which only a graph can bind; expected the operator in one");
    }
  }
  if (!std::ranges::all_of(symbols, &std::string::empty)) {
    current_inquiry->sources.push_back({cast_to(tensor, i64), symbols});
  }
  return dims;
}

Array as_constant(const Tensor& tensor, Location caller) {
  if (const std::optional<Array> array = known_constant(tensor)) return *array;
  if (current_inquiry != nullptr) current_inquiry->wanted_tensor = tensor;
  Call("as_constant", caller)
      .fail("got {} with elements that are known only at run time, expected a constant", tensor);
}

int64_t as_constant(const Dim& size, Location caller) {
  if (const std::optional<int64_t> value = size.constant()) return *value;
  if (current_inquiry != nullptr) current_inquiry->wanted_size = size;
  Call("as_constant", caller)
      .fail("got the size {}, which is known only at run time, expected a constant", size);
}

Expr run_number() { return Dim(run_number_symbol); }
Expr random_seed() { return Dim(random_seed_symbol); }

}  // namespace opsmith
