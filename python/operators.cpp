// Python functions as registered operators.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "opsmith/compiler/plugins/plugin_files.h"
#include "opsmith/dsl/ir/operator.h"
#include "values.h"

namespace opsmith::python {

using namespace detail;

namespace {

using Role = ParameterType::Role;

struct AttributeType {
  std::string (*show)(const Attribute&);
  nb::object (*for_python)(const Attribute&);
};

template <class T>
constexpr AttributeType attribute_type = {show_as<T>,
                                          [](const Attribute& value) { return to_python(value.as<T>()); }};

/// It is an int wherever it is whole, as a parameter with no annotation and such a default expects.
nb::object any_number(const Attribute& attribute) {
  const auto value = attribute.as<Number>();
  return convert(value, i64) == value ? to_python(static_cast<int64_t>(value))
                                      : to_python(static_cast<double>(value));
}

const std::map<std::string, AttributeType> attribute_types = {
    {"bool", attribute_type<bool>},
    {"int", attribute_type<int64_t>},
    {"float", attribute_type<double>},
    {"number", {show_as<double>, any_number}},
    {"string", attribute_type<std::string>},
    {"list of int", attribute_type<std::vector<int64_t>>},
    {"list of float", attribute_type<std::vector<double>>},
    {"list of string", attribute_type<std::vector<std::string>>}};

/// Takes the GIL, and turns what Python raises into an `Error` at the user's line.
template <class Body>
auto in_python(const Body& body) {
  const nb::gil_scoped_acquire held;
  try {
    return body();
  } catch (const nb::python_error& raised) {
    const nb::object parts = nb::module_::import_("opsmith._errors").attr("parts_of")(raised.value());
    throw Error(location_at(nb::cast<std::string>(parts[0]), nb::cast<int>(parts[1])),
                nb::cast<std::string>(parts[2]));
  }
}

template <class Handle>
nb::list values_of(const std::vector<ParameterType>& types, const std::vector<Argument<Handle>>& arguments) {
  nb::list values;
  for (size_t i = 0; i < types.size(); ++i) {
    const auto& [tensors, attribute, impl_mode] = arguments[i];
    if (types[i].role == Role::impl_mode) {
      values.append(to_python(impl_mode));
    } else if (types[i].role == Role::tensor) {
      values.append(types[i].is_list  ? to_python(tensors)
                    : tensors.empty() ? nb::none()
                                      : to_python(tensors[0]));
    } else if (const auto known = attribute_types.find(types[i].name);
               attribute && known != attribute_types.end()) {
      values.append(known->second.for_python(*attribute));
    } else {
      values.append(attribute ? to_python(types[i].show(*attribute)) : nb::none());  // An enum of C++'s.
    }
  }
  return values;
}

OpParameter parameter_from(nb::handle declared) {
  OpParameter parameter;
  parameter.name = nb::cast<std::string>(declared.attr("name"));
  const auto kind = nb::cast<std::string>(declared.attr("kind"));
  const bool is_optional = nb::cast<bool>(declared.attr("is_optional"));
  if (kind == "tensor" || kind == "list of tensor") {
    parameter.type = {Role::tensor, is_optional, kind != "tensor"};
  } else if (kind == "impl_mode") {
    parameter.type = {Role::impl_mode};
  } else if (const auto known = attribute_types.find(kind); known != attribute_types.end()) {
    parameter.type = {Role::attribute, is_optional, false, kind, known->second.show};
    parameter.default_value = from_python<std::optional<Attribute>>(declared.attr("default"), parameter.name);
    if (parameter.default_value) known->second.show(*parameter.default_value);
  } else {
    fail("`{}`: got the type {}, expected Tensor, bool, int, float or str, or a list of any but bool",
         parameter.name, kind);
  }
  return parameter;
}

/// Operators are never destroyed, and are copied without the GIL.
nb::handle kept_for_good(nb::handle function) { return function.inc_ref(); }

GradientFunction gradient_from(nb::handle function, const std::vector<OpParameter>& parameters) {
  return [=](const std::vector<Tensor>& cotangents, const std::vector<std::optional<Tensor>>& inputs,
             const Attributes& attributes) {
    return in_python([&] {
      const nb::dict named;
      for (const OpParameter& parameter : parameters) {
        const auto given = attributes.find(parameter.name);
        if (!parameter.is_attribute()) continue;
        named[parameter.name.c_str()] =
            given != attributes.end() ? attribute_types.at(parameter.type.name).for_python(given->second)
                                      : nb::none();
      }
      return from_python<std::vector<std::optional<Tensor>>>(
          function(to_python(cotangents), to_python(inputs), named));
    });
  };
}

void register_compute(const std::string& name, nb::handle function, const nb::list& parameters,
                      const nb::dict& options, const std::string& file, int line) {
  Operator op{.name = name, .location = location_at(file, line)};
  try {
    op.options = {from_python<std::string>(options["doc"], "doc"),
                  from_python<std::string>(options["domain"], "domain"),
                  from_python<int>(options["first_opset"], "first_opset"),
                  from_python<OpMode>(options["op_mode"], "op_mode"),
                  from_python<bool>(options["support_fusion"], "support_fusion")};
    for (const nb::handle declared : parameters) {
      op.compute.types.push_back(op.parameters.emplace_back(parameter_from(declared)).type);
    }
  } catch (const Error& error) {
    fail_at(op.location, "register_op_compute: `{}`: {}", name, error.message());
  }
  op.compute.call = [location = op.location, types = op.compute.types,
                     compute = kept_for_good(function)](const std::vector<Argument<Tensor>>& arguments) {
    return in_python([&] {
      const nb::object results = compute(values_of(types, arguments));
      try {
        return from_python<std::vector<Tensor>>(results);
      } catch (const Error& error) {
        fail_at(location, "the compute function's result: {}", error.message());
      }
    });
  };
  if (!options["gradient"].is_none()) {
    op.options.gradient = gradient_from(kept_for_good(options["gradient"]), op.parameters);
  }
  add_operator(op, from_python<bool>(options["replace"], "replace"));
}

/// `function` gets the inputs, one list of the outputs, the attributes, the kernel's name and the mode.
void register_definition(const std::string& name, nb::handle function, const std::string& domain,
                         int first_opset, const std::string& file, int line) {
  const Location caller = location_at(file, line);
  if (!is_registered(domain + "::" + name, first_opset)) {
    fail_at(caller,
            "register_operator: got a definition of `{}` alone, expected register_op_compute before it",
            name);
  }
  Operator op = find_operator(domain + "::" + name, caller, first_opset);
  std::vector<ParameterType> types;
  const auto has_role = [](Role role) {
    return [role](const ParameterType& type) { return type.role == role; };
  };
  std::ranges::copy_if(op.compute.types, std::back_inserter(types), has_role(Role::tensor));
  const size_t input_count = types.size();
  types.push_back(parameter_type<TensorDesc, std::vector<TensorDesc>>());
  std::ranges::copy_if(op.compute.types, std::back_inserter(types), has_role(Role::attribute));
  types.push_back(parameter_type<TensorDesc, std::string>());
  types.push_back({Role::impl_mode});
  const auto call = [types, input_count,
                     define = kept_for_good(function)](const std::vector<Argument<TensorDesc>>& arguments) {
    in_python([&] { define(values_of(types, arguments), input_count); });
  };
  op.definition = DefinitionFunction{types, call};
  add_operator(op, /*replaces=*/true);
}

bool run_file(const std::filesystem::path& file) {
  return in_python([&] {
    return nb::cast<bool>(nb::module_::import_("opsmith.dsl._files").attr("run_if_changed")(file));
  });
}

void load_files(const std::vector<std::filesystem::path>& files,
                const std::optional<std::string>& cache_dir) {
  load_operator_files(files, cache_dir);
}

}  // namespace

void bind_operators(nb::module_& module) {
  python_loader() = run_file;
  module.def("load_operators", load_files, nb::arg("files"), nb::arg("cache_dir").none(),
             nb::call_guard<nb::gil_scoped_release>());
  module.def("register_compute", register_compute);
  module.def("register_definition", register_definition);
}

}  // namespace opsmith::python
