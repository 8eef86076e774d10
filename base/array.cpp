#include "opsmith/base/array.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "opsmith/base/bits.h"
#include "opsmith/base/memory.h"
#include "opsmith/base/text.h"

namespace opsmith {

using detail::fail_at;

static_assert(std::endian::native == std::endian::little, "elements are copied into the low bytes of a word");

Array::Array(DType dtype, std::vector<int64_t> shape, std::shared_ptr<void> data, Location caller)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {
  int64_t bytes = size_of(dtype);  // Of the non-empty axes, so that an empty array's strides fit too.
  for (const int64_t extent : shape_) {
    if (extent < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes)) {
      fail_at(caller, "Array: got {}, expected sizes from 0 up that fit in memory", *this);
    }
    size_ *= extent;
  }
}

Array::Array(DType dtype, std::vector<int64_t> shape, Location caller)
    : Array(uninitialised(dtype, std::move(shape), caller)) {
  std::memset(bytes(), 0, byte_size());
}

Array Array::uninitialised(DType dtype, std::vector<int64_t> shape, Location caller) {
  Array array(dtype, std::move(shape), nullptr, caller);
  array.data_ = detail::allocate(array.byte_size());
  return array;
}

Array Array::clone() const {
  Array copy = uninitialised(dtype_, shape_, Location::unknown());
  if (size_ > 0) std::memcpy(copy.bytes(), bytes(), byte_size());
  return copy;
}

Array Array::of(DType dtype, std::vector<int64_t> shape, const std::vector<Number>& values, Location caller) {
  Array array(dtype, std::move(shape), caller);
  if (std::ssize(values) != array.size()) {
    fail_at(caller, "Array::of: got {} values, expected {} for {}", values.size(), array.size(), array);
  }
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, values[i]);
  return array;
}

Array Array::view(DType dtype, std::vector<int64_t> shape, void* data, Location caller) {
  Array array(dtype, std::move(shape), std::shared_ptr<void>(std::shared_ptr<void>(), data), caller);
  if (data == nullptr && array.size() > 0) {
    fail_at(caller, "Array::view: got a null pointer, expected the elements of {}", array);
  }
  return array;
}

Array Array::view(DType dtype, std::vector<int64_t> shape, const void* data, Location caller) {
  Array array = view(dtype, std::move(shape), const_cast<void*>(data), caller);
  array.writable_ = false;
  return array;
}

Array Array::shared(DType dtype, std::vector<int64_t> shape, const std::shared_ptr<const void>& data,
                    Location caller) {
  Array array = view(dtype, std::move(shape), data.get(), caller);
  array.data_ = std::const_pointer_cast<void>(data);
  return array;
}

void Array::check_dtype(DType wanted, Location caller) const {
  if (wanted != dtype_) fail_at(caller, "Array::data: got a request for {}, expected {}", wanted, dtype_);
}

std::byte* Array::element(int64_t position, Location caller) const {
  if (position < 0 || position >= size_) {
    fail_at(caller, "Array: got position {}, expected one in [0, {}) for {}", position, size_, *this);
  }
  return static_cast<std::byte*>(bytes()) + (position * size_of(dtype_));
}

Number Array::get(int64_t position, Location caller) const {
  uint64_t bits = 0;
  std::memcpy(&bits, element(position, caller), size_of(dtype_));
  return detail::from_bits(bits, dtype_);
}

void Array::set(int64_t position, Number value, Location caller) const {
  if (!writable_) fail_at(caller, "Array::set: got a view of const memory, expected a writable array");
  const uint64_t bits = detail::to_bits(convert(value, dtype_), dtype_);
  std::memcpy(element(position, caller), &bits, size_of(dtype_));
}

std::string to_string(const Array& array) { return to_string(array.dtype(), array.shape()); }

}  // namespace opsmith
