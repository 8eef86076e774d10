#include "core.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <iostream>
#include <mutex>
#include <set>

#include "opsmith/base/version.h"
#include "opsmith/cli/command_line.h"
#include "opsmith/cli/exit_status.h"
#include "opsmith/runtime/context.h"

namespace opsmith::python {
namespace {

/// A message may quote names from a damaged file, which need not be UTF-8.
nb::object text_of(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

void raise_in_python(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised = nb::handle(static_cast<PyObject*>(type))(text_of(error.what()));
    raised.attr("_parts") =
        nb::make_tuple(text_of(error.location().file), error.location().line, text_of(error.message()));
    PyErr_SetObject(static_cast<PyObject*>(type), raised.ptr());
  }
}

int run_command(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  const int status = cli::exit_status_of(
      "opsmith", [&] { return cli::run_command_line(static_cast<int>(arguments.size()), arguments.data()); });
  std::cout.flush();
  return status;
}

}  // namespace

void run_signal_handlers() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

Location location_at(const std::string& file, int line) {
  static auto* const files = new std::set<std::string>;  // A `Location` does not own its name.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return {files->insert(file).first->c_str(), line};
}

}  // namespace opsmith::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro's own.
  using namespace opsmith::python;
  const nb::object error_type = nb::module_::import_("opsmith._errors").attr("Error");
  nb::register_exception_translator(raise_in_python, error_type.inc_ref().ptr());
  nb::set_leak_warnings(false);  // Sessions that a program keeps until it ends are no leak.
  module.attr("version") = OPSMITH_VERSION;
  module.def("run_command", run_command, nb::call_guard<nb::gil_scoped_release>());
  module.def("set_seed", opsmith::set_seed);
  bind_arrays(module);
  bind_device_arrays(module);
  bind_sessions(module);
  bind_calls(module);
  bind_operators(module);
  bind_torch_call(module);
}
