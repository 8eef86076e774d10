#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "opsmith/base/error.h"
#include "opsmith/base/shape.h"

namespace opsmith {

namespace detail {
class Recycler;
}

/// A dense row-major array in host memory. Copies share the elements.
class Array {
 public:
  /// Allocates zeroed elements.
  Array(DType dtype, std::vector<int64_t> shape, Location caller = {});

  /// Allocates elements that hold anything, for a caller that will write them all.
  static Array uninitialised(DType dtype, std::vector<int64_t> shape, Location caller = {});
  /// Allocates, and converts one value per element.
  static Array of(DType dtype, std::vector<int64_t> shape, const std::vector<Number>& values,
                  Location caller = {});

  /// Refers to the caller's memory, which must outlive it, and needs no padding or alignment.
  static Array view(DType dtype, std::vector<int64_t> shape, void* data, Location caller = {});
  /// The same for memory that may only be read: kernels refuse it as an output.
  static Array view(DType dtype, std::vector<int64_t> shape, const void* data, Location caller = {});
  /// A read-only view that keeps `data` alive.
  static Array shared(DType dtype, std::vector<int64_t> shape, const std::shared_ptr<const void>& data,
                      Location caller = {});
  template <class T>
  static Array view(T* data, std::vector<int64_t> shape, Location caller = {}) {
    return view(dtype_of<std::remove_const_t<T>>(), std::move(shape), data, caller);
  }

  /// A writable array with elements of its own.
  Array clone() const;

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }
  bool is_writable() const { return writable_; }

  void* bytes() const { return data_.get(); }
  /// The elements as `T`, which must be the dtype's own C++ type.
  template <class T>
  T* data(Location caller = {}) const {
    check_dtype(dtype_of<std::remove_const_t<T>>(), caller);
    return static_cast<T*>(bytes());
  }

  /// One element by its row-major position, for any dtype. `set` converts as `convert` does.
  Number get(int64_t position, Location caller = {}) const;
  void set(int64_t position, Number value, Location caller = {}) const;

 private:
  friend class detail::Recycler;

  Array(DType dtype, std::vector<int64_t> shape, std::shared_ptr<void> data, Location caller);
  void check_dtype(DType wanted, Location caller) const;
  std::byte* element(int64_t position, Location caller) const;

  DType dtype_;
  bool writable_ = true;
  std::vector<int64_t> shape_;
  int64_t size_ = 1;
  std::shared_ptr<void> data_;
};

/// Its type: "f32[3, 8]".
std::string to_string(const Array& array);

}  // namespace opsmith
