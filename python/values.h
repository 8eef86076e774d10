#pragma once

// The DSL's values, to and from Python. There, dtypes and enums are strings, shapes are tuples, and
// descriptors are dicts.

#include <algorithm>
#include <any>

#include "core.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/build.h"
#include "opsmith/compiler/check_op.h"
#include "opsmith/dsl/movement.h"
#include "opsmith/dsl/registry.h"
#include "opsmith/dsl/scatter.h"
#include "opsmith/dsl/storage.h"

namespace opsmith::python {

/// What the package's `Tensor`, `Expr`, `Dim`, `Schedule` and `Kernel` each hold as `_value`.
struct Opaque {
  std::any value;
};

/// Null unless `object` is one of those.
const Opaque* opaque_in(nb::handle object);

template <class T>
const T* held_by(nb::handle object) {
  const Opaque* opaque = opaque_in(object);
  return opaque != nullptr ? std::any_cast<T>(&opaque->value) : nullptr;
}

[[noreturn]] void refuse(nb::handle object, std::string_view expected);
/// The items of a sequence or a set. Anything else is a single item.
std::vector<nb::object> items_of(nb::handle object);
/// The keys and values of a dict.
std::vector<std::pair<std::string, nb::object>> entries_of(nb::handle object);
size_t enumerator_of(nb::handle object, const std::vector<std::string>& names);

template <class T>
using As = std::type_identity<T>;

template <class T>
T from_python(nb::handle object);

/// An error says which argument or field `object` is.
template <class T>
T from_python(nb::handle object, std::string_view name) {
  return detail::called_from(Location::unknown(), detail::formatted("`{}`: ", name),
                             [&] { return from_python<T>(object); });
}

inline nb::handle converted(nb::handle object, As<nb::handle>) { return object; }
bool converted(nb::handle object, As<bool>);
int converted(nb::handle object, As<int>);
int64_t converted(nb::handle object, As<int64_t>);
double converted(nb::handle object, As<double>);
Number converted(nb::handle object, As<Number>);
std::string converted(nb::handle object, As<std::string>);
std::filesystem::path converted(nb::handle object, As<std::filesystem::path>);
DType converted(nb::handle object, As<DType>);
Target converted(nb::handle object, As<Target>);
Dim converted(nb::handle object, As<Dim>);
Expr converted(nb::handle object, As<Expr>);
Tensor converted(nb::handle object, As<Tensor>);
Operand converted(nb::handle object, As<Operand>);
RowIds converted(nb::handle object, As<RowIds>);
/// It calls `object`, which has to outlive it.
ElementFormula converted(nb::handle object, As<ElementFormula>);
std::vector<AxisMove> converted(nb::handle object, As<std::vector<AxisMove>>);
SizeRange converted(nb::handle object, As<SizeRange>);
TensorDesc converted(nb::handle object, As<TensorDesc>);
Attribute converted(nb::handle object, As<Attribute>);
Attributes converted(nb::handle object, As<Attributes>);
Sizes converted(nb::handle object, As<Sizes>);
Schedule converted(nb::handle object, As<Schedule>);
BuildConfig converted(nb::handle object, As<BuildConfig>);
Kernel converted(nb::handle object, As<Kernel>);
CheckInput converted(nb::handle object, As<CheckInput>);

template <class A, class B>
std::pair<A, B> converted(nb::handle object, As<std::pair<A, B>>) {
  const std::vector<nb::object> items = items_of(object);
  if (items.size() != 2) refuse(object, "a pair");
  return {from_python<A>(items[0]), from_python<B>(items[1])};
}

template <class T>
T from_python(nb::handle object) {
  if constexpr (requires { converted(object, As<T>()); }) {
    return converted(object, As<T>());
  } else if constexpr (detail::is_optional<T>) {
    return object.is_none() ? T() : T(std::in_place, from_python<typename T::value_type>(object));
  } else if constexpr (detail::List<T>) {
    std::vector<typename T::value_type> list;
    for (const nb::object& item : items_of(object)) list.push_back(from_python<typename T::value_type>(item));
    return T(std::move(list));
  } else {
    return static_cast<T>(enumerator_of(object, detail::enumerator_names<T>()));
  }
}

/// A NumPy array as a constant. An integer `dtype` has to hold each element.
Tensor table_of(nb::handle array, std::optional<DType> dtype, Location caller);
/// A NumPy array takes the dtype of a tensor beside it, as a literal does.
Operand operand_beside(nb::handle object, nb::handle other);

nb::object to_python(const std::string& text);
/// NumPy's name for it.
nb::object to_python(DType dtype);
nb::object to_python(Format format);
nb::object to_python(ImplMode mode);
nb::object to_python(Target target);
/// An int, if it is constant.
nb::object to_python(const Dim& size);
nb::object to_python(const Expr& expr);
nb::object to_python(const Tensor& tensor);
nb::object to_python(const TensorDesc& desc);
nb::object to_python(const Schedule& schedule);
nb::object to_python(const Kernel& kernel);
nb::object to_python(const Parameter& parameter);
nb::object to_python(const Array& array);
inline nb::object to_python(const nb::object& object) { return object; }

/// Sizes and axes make a tuple, and all else a list.
template <class T>
  requires std::is_arithmetic_v<T> || detail::is_optional<T> || detail::List<T>
nb::object to_python(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else if constexpr (detail::is_optional<T>) {
    return value ? to_python(*value) : nb::none();
  } else {
    nb::list items;
    for (const auto& item : value) items.append(to_python(item));
    if constexpr (std::is_same_v<T, Shape> || std::is_same_v<T, Axes>) return nb::tuple(items);
    return items;
  }
}

template <class... Each>
nb::object tuple_of(const Each&... values) {
  return nb::make_tuple(to_python(values)...);
}

}  // namespace opsmith::python
