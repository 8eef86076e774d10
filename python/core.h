#pragma once

// The compiled half of the Python package.

#include <nanobind/nanobind.h>

#include "opsmith/base/error.h"
#include "opsmith/base/interrupts.h"

namespace opsmith::python {

namespace nb = nanobind;

void bind_arrays(nb::module_& module);
void bind_device_arrays(nb::module_& module);
void bind_sessions(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_torch_call(nb::module_& module);
void bind_operators(nb::module_& module);

/// Throws what a signal's handler raises, such as `KeyboardInterrupt`.
void run_signal_handlers();

template <class Body>
auto without_the_gil(const Body& body) {
  const detail::InterruptScope interrupts(run_signal_handlers);
  const nb::gil_scoped_release released;
  return body();
}

/// A line of a Python file.
Location location_at(const std::string& file, int line);

}  // namespace opsmith::python
