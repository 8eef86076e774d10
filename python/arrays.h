#pragma once

#include <nanobind/ndarray.h>

#include "core.h"
#include "opsmith/base/array.h"

namespace opsmith::python {

/// Views of Python's arrays, which last as long as this does. It needs the GIL until it is gone.
class Borrowings {
 public:
  /// It copies only what is not contiguous, or has the other byte order. Lists and numbers take `declared`.
  Array to_read(nb::handle value, const std::string& name, std::optional<DType> declared);
  Array to_write(nb::handle value, const std::string& name);

 private:
  Array converted(nb::object parts, bool is_written);

  std::vector<nb::object> owners_;
};

nb::dlpack::dtype dlpack_type_of(DType dtype);

/// It shares the elements, and keeps them alive.
nb::object as_numpy(const Array& array);

}  // namespace opsmith::python
