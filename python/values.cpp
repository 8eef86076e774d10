#include "values.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::python {

using namespace detail;

namespace {

nb::object numpy_type(const char* name) { return nb::module_::import_("numpy").attr(name); }

bool is_array(nb::handle object) { return nb::isinstance(object, numpy_type("ndarray")); }

bool is_bool(nb::handle object) {
  return PyBool_Check(object.ptr()) || nb::isinstance(object, numpy_type("bool_"));
}
bool is_whole(nb::handle object) {
  return PyLong_Check(object.ptr()) || nb::isinstance(object, numpy_type("integer"));
}

bool is_sequence(nb::handle object) {
  if (is_array(object)) return nb::cast<int>(object.attr("ndim")) > 0;
  return PyAnySet_Check(object.ptr()) ||
         (PySequence_Check(object.ptr()) != 0 && !nb::isinstance<nb::str>(object) &&
          !nb::isinstance<nb::bytes>(object) && opaque_in(object) == nullptr);
}

template <class T>
T whole_number(nb::handle object) {
  if (!is_whole(object)) refuse(object, "an integer");
  T value = 0;
  if (!nb::try_cast(nb::int_(object), value)) {
    fail("got {}, expected an integer that {} holds", nb::str(object).c_str(), dtype_of<T>());
  }
  return value;
}

template <class T>
T unwrapped(nb::handle object, std::string_view expected) {
  if (const T* value = held_by<T>(object)) return *value;
  refuse(object, expected);
}

nb::object wrapped(const char* class_name, std::any value) {
  const nb::object type = nb::module_::import_("opsmith.dsl").attr(class_name);
  nb::object object = nb::handle(reinterpret_cast<PyObject*>(&PyBaseObject_Type)).attr("__new__")(type);
  object.attr("_value") = nb::cast(Opaque{std::move(value)});
  return object;
}

/// Fills a struct in from a dict.
class Fields {
 public:
  explicit Fields(nb::handle object) : entries_(entries_of(object)) {}

  template <class T>
  Fields& take(const char* key, T& field) {
    keys_.emplace_back(key);
    for (const auto& [name, value] : entries_) {
      if (name == key) field = from_python<T>(value, key);
    }
    return *this;
  }

  void refuse_the_rest() const {
    for (const auto& [name, value] : entries_) {
      if (std::ranges::count(keys_, name) > 0) continue;
      fail("got the key `{}`, expected one of {}{}", name, joined(keys_), spelling_advice(name, keys_));
    }
  }

 private:
  std::vector<std::pair<std::string, nb::object>> entries_;
  std::vector<std::string> keys_;
};

template <class Map>
Map map_of(nb::handle object) {
  Map map;
  if (object.is_none()) return map;
  for (const auto& [name, value] : entries_of(object)) {
    map.emplace(name, from_python<typename Map::mapped_type>(value, name));
  }
  return map;
}

}  // namespace

const Opaque* opaque_in(nb::handle object) {
  const nb::object inside = nb::getattr(object, "_value", nb::none());
  return nb::isinstance<Opaque>(inside) ? nb::inst_ptr<Opaque>(inside) : nullptr;
}

void refuse(nb::handle object, std::string_view expected) {
  constexpr size_t longest = 60;
  const std::string text = nb::repr(object).c_str();
  const bool is_short = text.size() <= longest && text.find('\n') == std::string::npos;
  fail("got {}, expected {}", is_short ? text : formatted("a long {}", nb::inst_name(object).c_str()),
       expected);
}

std::vector<nb::object> items_of(nb::handle object) {
  if (!is_sequence(object)) return {nb::borrow(object)};
  std::vector<nb::object> items;
  for (const nb::handle item : object) items.push_back(nb::borrow(item));
  return items;
}

std::vector<std::pair<std::string, nb::object>> entries_of(nb::handle object) {
  if (!nb::hasattr(object, "items")) refuse(object, "a dict");
  std::vector<std::pair<std::string, nb::object>> entries;
  for (const nb::handle item : object.attr("items")()) {
    entries.emplace_back(from_python<std::string>(item[0]), item[1]);
  }
  return entries;
}

size_t enumerator_of(nb::handle object, const std::vector<std::string>& names) {
  if (nb::isinstance<nb::str>(object)) {
    // TBE writes some of them in capitals.
    for (auto name : {nb::cast<std::string>(object), nb::cast<std::string>(object.attr("lower")())}) {
      if (name == "bool") name = "boolean";
      const auto found = std::ranges::find(names, name);
      if (found != names.end() && !name.empty()) return found - names.begin();
    }
  }
  refuse(object, "one of " + enum_type_name(names));
}

bool converted(nb::handle object, As<bool>) {
  if (!is_bool(object) && !is_whole(object)) refuse(object, "True or False");
  return static_cast<bool>(nb::bool_(object));
}

int converted(nb::handle object, As<int>) { return whole_number<int>(object); }
int64_t converted(nb::handle object, As<int64_t>) { return whole_number<int64_t>(object); }
double converted(nb::handle object, As<double>) { return static_cast<double>(from_python<Number>(object)); }

Number converted(nb::handle object, As<Number>) {
  if (is_bool(object)) return from_python<bool>(object) ? 1 : 0;
  if (is_whole(object)) {
    return nb::int_(object) > nb::int_(0) ? static_cast<Number>(whole_number<uint64_t>(object))
                                          : static_cast<Number>(whole_number<int64_t>(object));
  }
  const bool is_scalar = nb::isinstance(object, numpy_type("generic")) && nb::hasattr(object, "__float__") &&
                         !nb::isinstance(object, numpy_type("flexible")) &&
                         !nb::isinstance(object, numpy_type("complexfloating"));
  if (!PyFloat_Check(object.ptr()) && !is_scalar) refuse(object, "a number");
  return nb::cast<double>(nb::float_(object));
}

std::string converted(nb::handle object, As<std::string>) {
  std::string text;
  if (!nb::try_cast(object, text)) refuse(object, "a string");
  return text;
}

std::filesystem::path converted(nb::handle object, As<std::filesystem::path>) {
  std::filesystem::path path;
  if (!object.is_none() && !nb::try_cast(object, path)) refuse(object, "a path");
  return path;
}

DType converted(nb::handle object, As<DType>) {
  return parse_dtype(
      nb::cast<std::string>(nb::module_::import_("opsmith._arrays").attr("dtype_name")(object)));
}

Target converted(nb::handle object, As<Target>) { return parse_target(from_python<std::string>(object)); }

Dim converted(nb::handle object, As<Dim>) {
  if (is_whole(object)) return whole_number<int64_t>(object);
  if (nb::isinstance<nb::str>(object)) return parse_dim(nb::cast<std::string>(object));
  return unwrapped<Dim>(object, "a size: an integer, a Dim or a symbol's name");
}

Expr converted(nb::handle object, As<Expr>) {
  if (const Dim* size = held_by<Dim>(object)) return *size;
  if (const auto* tensor = held_by<Tensor>(object); tensor != nullptr && tensor->rank() == 0) {
    return (*tensor)();
  }
  if (opaque_in(object) != nullptr) return unwrapped<Expr>(object, "a scalar");
  const auto value = from_python<Number>(object);
  if (is_bool(object)) return value != 0;
  if (!is_whole(object)) return value;
  return value < 0 ? Expr(static_cast<int64_t>(value)) : Expr(static_cast<uint64_t>(value));
}

Tensor converted(nb::handle object, As<Tensor>) {
  if (held_by<Expr>(object) != nullptr) {
    refuse(object, "a Tensor, which dsl.broadcast(x, ()) makes of an element");
  }
  return is_array(object) ? table_of(object, std::nullopt, Location::unknown())
                          : unwrapped<Tensor>(object, "a Tensor");
}

Operand converted(nb::handle object, As<Operand>) {
  if (held_by<Tensor>(object) != nullptr || is_array(object)) {
    return {from_python<Tensor>(object), Location::unknown()};
  }
  return {from_python<Expr>(object), Location::unknown()};
}

RowIds converted(nb::handle object, As<RowIds>) {
  if (const auto* tensor = held_by<Tensor>(object)) return *tensor;
  if (is_sequence(object)) return from_python<std::vector<int64_t>>(object);
  return from_python<int64_t>(object);
}

ElementFormula converted(nb::handle object, As<ElementFormula>) {
  if (PyCallable_Check(object.ptr()) == 0) {
    return [value = from_python<Expr>(object)](const Indices&) { return value; };
  }
  return [object](const Indices& indices) {
    return from_python<Expr>(object(*to_python(indices)), "the formula's result");
  };
}

std::vector<AxisMove> converted(nb::handle object, As<std::vector<AxisMove>>) {
  const nb::object pairs =
      nb::isinstance<nb::dict>(object) ? nb::borrow<nb::dict>(object).items() : nb::borrow(object);
  std::vector<AxisMove> moves;
  for (const auto& [from, to] : from_python<std::vector<std::pair<Axes, Axes>>>(pairs)) {
    moves.push_back({from, to});
  }
  return moves;
}

SizeRange converted(nb::handle object, As<SizeRange>) {
  const auto [low, high] = from_python<std::pair<int64_t, std::optional<int64_t>>>(object);
  return {low, high};
}

TensorDesc converted(nb::handle object, As<TensorDesc>) {
  TensorDesc desc;
  Fields(object)
      .take("shape", desc.shape)
      .take("dtype", desc.dtype)
      .take("format", desc.format)
      .take("range", desc.range)
      .take("ori_shape", desc.ori_shape)
      .take("ori_format", desc.ori_format)
      .refuse_the_rest();
  return desc;
}

Attribute converted(nb::handle object, As<Attribute>) {
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (is_sequence(object)) return from_python<std::vector<Attribute>>(object);
  return from_python<Number>(object);
}

Attributes converted(nb::handle object, As<Attributes>) { return map_of<Attributes>(object); }
Sizes converted(nb::handle object, As<Sizes>) { return map_of<Sizes>(object); }
Schedule converted(nb::handle object, As<Schedule>) { return unwrapped<Schedule>(object, "a Schedule"); }
Kernel converted(nb::handle object, As<Kernel>) { return unwrapped<Kernel>(object, "a Kernel"); }

BuildConfig converted(nb::handle object, As<BuildConfig>) {
  BuildConfig config;
  Sizes knobs;
  std::string device = detail::to_string(config.device);
  Fields(object)
      .take("name", config.name)
      .take("tensor_list", config.tensor_list)
      .take("impl_mode", config.impl_mode)
      .take("bool_storage_as_1bit", config.bool_storage_as_1bit)
      .take("target", config.target)
      .take("print_ir", config.print_ir)
      .take("need_build", config.need_build)
      .take("output_dir", config.output_dir)
      .take("knobs", knobs)
      .take("output_formats", config.output_formats)
      .take("device", device)
      .take("gradient", config.gradient)
      .refuse_the_rest();
  config.device = detail::parse_device(device);
  for (const auto& [name, value] : knobs) config.knobs.push_back({name, value});
  return config;
}

CheckInput converted(nb::handle object, As<CheckInput>) {
  CheckInput input;
  Fields(object)
      .take("name", input.name)
      .take("shape", input.shape)
      .take("dtype", input.dtype)
      .take("values", input.values)
      .refuse_the_rest();
  return input;
}

Tensor table_of(nb::handle array, std::optional<DType> dtype, Location caller) {
  Borrowings borrowings;
  const Array given = borrowings.to_read(array, "the array", from_python<DType>(array.attr("dtype")));
  const Array elements(dtype.value_or(given.dtype()), given.shape());
  for (int64_t i = 0; i < given.size(); ++i) {
    elements.set(i, given.get(i));
    if (is_float(elements.dtype()) || elements.get(i) == given.get(i)) continue;
    fail("got an array with the element {}, expected values that {} holds", static_cast<double>(given.get(i)),
         elements.dtype());
  }
  return constant(elements, caller);
}

Operand operand_beside(nb::handle object, nb::handle other) {
  const auto* model = held_by<Tensor>(other);
  if (model == nullptr || !is_array(object)) return from_python<Operand>(object);
  return {table_of(object, model->dtype(), Location::unknown()), Location::unknown()};
}

nb::object to_python(const std::string& text) { return nb::cast(text); }
nb::object to_python(Format format) { return nb::cast(to_string(format)); }
nb::object to_python(ImplMode mode) { return nb::cast(to_string(mode)); }
nb::object to_python(Target target) { return nb::cast(to_string(target)); }
nb::object to_python(const Expr& expr) { return wrapped("Expr", expr); }
nb::object to_python(const Tensor& tensor) { return wrapped("Tensor", tensor); }
nb::object to_python(const Schedule& schedule) { return wrapped("Schedule", schedule); }
nb::object to_python(const Kernel& kernel) { return wrapped("Kernel", kernel); }
nb::object to_python(const Array& array) { return as_numpy(array); }

nb::object to_python(DType dtype) {
  return nb::module_::import_("opsmith._arrays").attr("NUMPY_NAMES")[to_string(dtype).c_str()];
}

nb::object to_python(const Dim& size) {
  const std::optional<int64_t> value = size.constant();
  return value ? nb::cast(*value) : wrapped("Dim", size);
}

nb::object to_python(const TensorDesc& desc) {
  nb::dict fields;
  fields["shape"] = to_python(desc.shape);
  fields["dtype"] = to_python(desc.dtype);
  fields["format"] = to_python(desc.format);
  fields["ori_shape"] = to_python(desc.ori_shape);
  fields["ori_format"] = to_python(desc.ori_format);
  nb::list ranges;
  for (const auto& [low, high] : desc.range) ranges.append(tuple_of(low, high));
  fields["range"] = ranges;
  return fields;
}

nb::object to_python(const Parameter& parameter) {
  return nb::module_::import_("opsmith.dsl")
      .attr("Parameter")(*tuple_of(parameter.name, parameter.is_output, parameter.dtype, parameter.shape,
                                   parameter.format, parameter.is_packed, parameter.ori_shape,
                                   parameter.ori_format, parameter.updates));
}

}  // namespace opsmith::python
