#pragma once

// The table of the DSL's calls. `opsmith/dsl` declares each one's parameters, and passes them all, in order.

#include "opsmith/dsl/convolution.h"
#include "opsmith/dsl/matmul.h"
#include "opsmith/dsl/para_check.h"
#include "opsmith/graph/graph.h"
#include "values.h"

namespace opsmith::python {

class Arguments {
 public:
  Arguments(nb::handle named, Location caller) : entries_(entries_of(named)), caller_(caller) {}

  /// A struct of options takes an argument for each field.
  template <class T>
  T next() {
    if constexpr (std::is_same_v<T, Location>) {
      return caller_;
    } else if constexpr (std::is_same_v<T, Window>) {
      return filled<T>(&T::strides, &T::dilations, &T::pads, &T::padding_mode, &T::ceil_mode);
    } else if constexpr (std::is_same_v<T, ConvOptions>) {
      return filled<T>(&T::window, &T::group, &T::bias_tensor, &T::res_dtype);
    } else if constexpr (std::is_same_v<T, MatmulOptions>) {
      return filled<T>(&T::trans_a, &T::trans_b, &T::tensor_bias, &T::dst_dtype);
    } else if constexpr (std::is_same_v<T, GemmOptions>) {
      return filled<T>(&T::alpha, &T::beta, &T::tensor_c, &T::trans_a, &T::trans_b, &T::dst_dtype);
    } else if constexpr (std::is_same_v<T, para_check::ShapeLimits>) {
      return filled<T>(&T::min_dim, &T::max_dim, &T::min_rank, &T::max_rank, &T::min_size, &T::max_size);
    } else if constexpr (std::is_same_v<T, CheckOptions>) {
      return filled<T>(&T::inputs, &T::attributes, &T::dtypes, &T::tolerance, &T::target, &T::gradient);
    } else {
      const auto& [name, value] = entries_.at(taken_++);
      return from_python<T>(value, name);
    }
  }

  bool is_used_up() const { return taken_ == entries_.size(); }

 private:
  template <class T, class... Field>
  T filled(Field T::*... fields) {
    T options;
    ((options.*fields = next<Field>()), ...);
    return options;
  }

  std::vector<std::pair<std::string, nb::object>> entries_;
  size_t taken_ = 0;
  Location caller_;
};

class Calls {
 public:
  using Body = std::function<nb::object(Arguments&)>;

  template <class Result, class... Parameters>
  void add(const std::string& name, const std::function<Result(Parameters...)>& function) {
    bodies[name] = [name, function](Arguments& arguments) -> nb::object {
      const auto values = [&] {
        try {
          return std::tuple<std::decay_t<Parameters>...>{arguments.next<std::decay_t<Parameters>>()...};
        } catch (const Error& error) {
          detail::fail("{}: {}", name.substr(name.find_first_not_of('_')), error.message());
        }
      }();
      if (!arguments.is_used_up()) throw InternalError(name + " is declared with too many parameters");
      if constexpr (std::is_void_v<Result>) {
        std::apply(function, values);
        return nb::none();
      } else {
        return to_python(std::apply(function, values));
      }
    };
  }

  template <class Function>
  void add(const std::string& name, const Function& function) {
    add(name, std::function(function));
  }

  std::map<std::string, Body> bodies;
};

/// Arithmetic, on tensors, elements and sizes alike.
void add_arithmetic(Calls& calls);
/// Schedules, kernels and the interpreter.
void add_building(Calls& calls);
void add_graphs(Calls& calls);

/// That of an `opsmith.GraphBuilder`.
const Graph& graph_in(nb::handle graph);

}  // namespace opsmith::python
