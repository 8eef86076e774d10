#pragma once

// The compiled half of the Python package.

#include <nanobind/nanobind.h>

#include "opsmith/base/error.h"

namespace opsmith::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_sessions(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_torch_call(nb::module_& module);
void bind_operators(nb::module_& module);

template <class Body>
auto without_the_gil(const Body& body) {
  const nb::gil_scoped_release released;
  return body();
}

/// A line of a Python file.
Location location_at(const std::string& file, int line);

}  // namespace opsmith::python
