// The thin half of the Python package. Arrays cross as (dtype, shape, bytes), and `opsmith/_arrays.py` does
// the rest. Only a run on plain NumPy arrays takes a shorter way.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/plugins.h"
#include "opsmith/compiler/settings.h"

namespace {

namespace nb = nanobind;
using namespace opsmith;
using detail::Settings;

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using RawFeeds = std::map<std::string, std::tuple<std::string, std::vector<int64_t>, Bytes>>;

Feeds views_of(const RawFeeds& raw) {
  Feeds feeds;
  for (const auto& [name, parts] : raw) {
    const auto& [dtype, shape, bytes] = parts;
    const Array view =
        Array::view(parse_dtype(dtype), shape, static_cast<const void*>(bytes.data()), Location::unknown());
    if (view.byte_size() != bytes.size()) {
      throw Error("input `" + name + "`: its bytes do not match its shape");
    }
    feeds.emplace(name, view);
  }
  return feeds;
}

/// With this, a NumPy array keeps the elements alive.
nb::capsule owner_of(const Array& array) {
  return {new Array(array), [](void* held) noexcept { delete static_cast<Array*>(held); }};
}

nb::tuple shared_with_python(const Array& array) {
  return nb::make_tuple(to_string(array.dtype()), array.shape(),
                        nb::ndarray<nb::numpy, uint8_t>(array.bytes(), {array.byte_size()}, owner_of(array)));
}

template <class Body>
auto without_the_gil(const Body& body) {
  const nb::gil_scoped_release released;
  return body();
}

/// It gets copies, which it may keep. What it raises stops the run, and waits in `raised`.
StepCallback callback_for(nb::handle function, std::exception_ptr& raised) {
  if (function.is_none()) return {};
  return [function, &raised](const StepInfo& step) {
    const nb::gil_scoped_acquire held;
    try {
      const auto copies = [](const std::vector<NamedArray>& arrays) {
        nb::dict named;
        for (const auto& [name, array] : arrays) named[name.c_str()] = shared_with_python(array.clone());
        return named;
      };
      return nb::cast<bool>(function(step.name, step.nodes, copies(step.inputs), copies(step.outputs)));
    } catch (...) {
      raised = std::current_exception();
      return false;
    }
  };
}

nb::list described(const std::vector<ValueInfo>& infos) {
  nb::list all;
  for (const ValueInfo& info : infos) {
    const std::optional<DType> dtype = info.dtype;
    nb::list shape;
    for (const auto& [value, name] : info.shape.value_or(std::vector<DeclaredSize>())) {
      shape.append(value >= 0 ? nb::cast(value) : name.empty() ? nb::none() : nb::cast(name));
    }
    all.append(nb::make_tuple(info.name, info.type, shape, dtype ? to_string(*dtype) : ""));
  }
  return all;
}

InferenceOptions options_with(const Settings& settings, const RawFeeds& values) {
  InferenceOptions options = without_the_gil([&] { return detail::options_from(settings); });
  for (const auto& [name, view] : views_of(values)) options.import.values.emplace(name, view.clone());
  return options;
}

/// The dtype of a buffer's elements, if NumPy and opsmith both know it by that letter.
std::optional<DType> dtype_of_buffer(const Py_buffer& buffer) {
  constexpr std::string_view letters = "efdbhilBHIL?";
  constexpr DType dtypes[] = {f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean};
  const size_t place =
      std::strlen(buffer.format) == 1 ? letters.find(buffer.format[0]) : std::string_view::npos;
  return place != std::string_view::npos && size_of(dtypes[place]) == buffer.itemsize
             ? std::optional(dtypes[place])
             : std::nullopt;
}

/// A view of a contiguous NumPy array.
std::optional<Array> plain_view(nb::handle object, nb::handle array_type) {
  if (!object.type().is(array_type)) return std::nullopt;
  Py_buffer taken;
  if (PyObject_GetBuffer(object.ptr(), &taken, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&taken, PyBuffer_Release);
  const std::optional<DType> dtype = dtype_of_buffer(taken);
  if (!dtype) return std::nullopt;
  return Array::view(*dtype, {taken.shape, taken.shape + taken.ndim}, static_cast<const void*>(taken.buf),
                     Location::unknown());
}

nb::object as_numpy(const Array& array) {
  if (array.dtype() == bf16) {
    const nb::object bytes = shared_with_python(array)[2];
    return bytes.attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16"))
        .attr("reshape")(array.shape());
  }
  using Code = nb::dlpack::dtype_code;
  const DType dtype = array.dtype();
  const Code code = dtype == boolean           ? Code::Bool
                    : is_float(dtype)          ? Code::Float
                    : is_signed_integer(dtype) ? Code::Int
                                               : Code::UInt;
  const std::vector<size_t> shape(array.shape().begin(), array.shape().end());
  return nb::ndarray<nb::numpy>(array.bytes(), shape.size(), shape.data(), owner_of(array), nullptr,
                                {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1})
      .cast();
}

struct Handle {
  InferenceOptions options;
  InferenceSession session;

  nb::dict run(const RawFeeds& raw, nb::handle before, nb::handle after) const {
    const Feeds feeds = views_of(raw);
    std::exception_ptr raised;
    const Feeds outputs = without_the_gil([&] {
      return session.run(feeds, callback_for(before, raised), callback_for(after, raised),
                         Location::unknown());
    });
    if (raised) std::rethrow_exception(raised);
    nb::dict named;
    for (const auto& [name, array] : outputs) named[nb::cast(name)] = shared_with_python(array);
    return named;
  }

  /// Every output, a few microseconds sooner. None, with nothing done, if an array needs converting.
  nb::object run_plain(const nb::dict& arrays, nb::handle array_type) const {
    Feeds feeds;
    std::vector<nb::object> held;  // Another thread may change the dict meanwhile.
    for (const auto& [name, object] : arrays) {
      const std::optional<Array> view =
          nb::isinstance<nb::str>(name) ? plain_view(object, array_type) : std::nullopt;
      if (!view) return nb::none();
      feeds.emplace(nb::cast<std::string>(name), *view);
      held.push_back(nb::borrow(object));
    }
    const Feeds outputs = without_the_gil([&] { return session.run(feeds, {}, {}, Location::unknown()); });
    nb::list results;
    for (const ValueInfo& output : session.outputs()) results.append(as_numpy(outputs.at(output.name)));
    return results;
  }

  Model model(const RawFeeds& raw) const {
    return without_the_gil([&] { return session.model(views_of(raw), Location::unknown()); });
  }
};

Handle open_file(const std::filesystem::path& path, const Settings& settings, const RawFeeds& values) {
  const InferenceOptions options = options_with(settings, values);
  return {options, without_the_gil([&] { return InferenceSession(path, options, Location::unknown()); })};
}

Handle open_bytes(const nb::bytes& contents, const std::string& folder, const Settings& settings,
                  const RawFeeds& values) {
  const InferenceOptions options = options_with(settings, values);
  const std::span bytes(static_cast<const std::byte*>(contents.data()), contents.size());
  return {options,
          without_the_gil([&] { return InferenceSession(bytes, options, folder, Location::unknown()); })};
}

/// A message may quote names from a damaged file, which need not be UTF-8.
void raise_in_python(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string text = error.what();
    PyErr_SetObject(static_cast<PyObject*>(type),
                    nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")).ptr());
  }
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro's own.
  const nb::object error_type = nb::module_::import_("opsmith._errors").attr("Error");
  nb::register_exception_translator(raise_in_python, error_type.inc_ref().ptr());
  nb::set_leak_warnings(false);  // Sessions that a program keeps until it ends are no leak.
  module.attr("version") = version();
  module.def("load_operators", load_operators, nb::call_guard<nb::gil_scoped_release>());
  module.def("open_file", open_file);
  module.def("open_bytes", open_bytes);

  nb::class_<Settings>(module, "Settings")
      .def(nb::init())
      .def_rw("ops", &Settings::ops)
      .def_rw("shapes", &Settings::shapes)
      .def_rw("impl_mode", &Settings::impl_mode)
      .def_rw("op_precision", &Settings::op_precision)
      .def_rw("targets", &Settings::targets)
      .def_rw("device", &Settings::device)
      .def_rw("threads", &Settings::threads)
      .def_rw("no_fusion", &Settings::no_fusion)
      .def_rw("fusion_switch_file", &Settings::fusion_switch_file)
      .def_rw("save_graphs", &Settings::save_graphs)
      .def_rw("save_graphs_path", &Settings::save_graphs_path)
      .def_rw("ir_source", &Settings::ir_source);

  nb::class_<Handle>(module, "Handle")
      .def("inputs", [](const Handle& self) { return described(self.session.inputs()); })
      .def("initializers",
           [](const Handle& self) { return described(self.session.overridable_initializers()); })
      .def("outputs", [](const Handle& self) { return described(self.session.outputs()); })
      .def("metadata",
           [](const Handle& self) {
             const ModelMetadata& data = self.session.metadata();
             return nb::make_tuple(data.producer_name, data.graph_name, data.graph_description, data.domain,
                                   data.description, data.version, data.custom);
           })
      .def("compile_count", [](const Handle& self) { return self.session.compile_count(); })
      .def("run", &Handle::run, nb::arg("feeds"), nb::arg("before").none(), nb::arg("after").none())
      .def("run_plain", &Handle::run_plain)
      .def("save", [](const Handle& self,
                      const std::filesystem::path& path) { self.model({}).save(path, Location::unknown()); })
      .def("explain",
           [](const Handle& self, const RawFeeds& feeds) {
             const Explanation explanation = explain(self.model(feeds));
             return std::pair(to_json(explanation), to_string(explanation));
           })
      .def("verify", [](const Handle& self, const RawFeeds& feeds) {
        const Verification found = without_the_gil(
            [&] { return detail::verify_session(self.session, self.options, views_of(feeds)); });
        return std::pair(found.difference ? std::optional(found.difference->node) : std::nullopt,
                         to_string(found));
      });
}
