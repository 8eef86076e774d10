#include "opsmith/compiler/check_op.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "opsmith/base/bits.h"
#include "opsmith/codegen/build.h"
#include "opsmith/compiler/session/samples.h"
#include "opsmith/compiler/verify/finite_differences.h"
#include "opsmith/dsl/gradients/signature.h"
#include "opsmith/dsl/interpreter.h"
#include "opsmith/dsl/ir/call.h"
#include "opsmith/dsl/ir/operator.h"

namespace opsmith {

using namespace detail;

namespace {

struct Formula {
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
};

/// 0 if a kernel has to give the interpreter's very values. Otherwise it follows the narrowest float.
double tolerance_for(const Formula& formula, const std::optional<double>& given) {
  bool is_exact = true;
  double tolerance = 0;
  for (const Tensor& stage : stages_of(formula.results)) {
    const auto* scan = stage->as<Scan>();
    const Op combine = stage->reduction() != nullptr ? stage->reduction()->combine
                       : scan != nullptr             ? scan->combine
                                                     : Op::max;
    is_exact &= !is_float(stage.dtype()) || (combine != Op::add && combine != Op::multiply);
    is_exact &= stage->as<Component>() == nullptr || !is_float(stage.dtype());
    for (const Expr& node : post_order(stage->formulas())) {
      if (!is_float(node.dtype())) continue;
      is_exact &= !is_math_function(node->op);
      tolerance =
          std::max(tolerance, std::ldexp(size_of(node.dtype()) == 2 ? 2 : 256, -fraction_bits(node.dtype())));
    }
  }
  return is_exact ? 0 : given.value_or(tolerance);
}

/// Finite differences show nothing through a narrower float.
bool is_all_f64(const Formula& formula) {
  return std::ranges::none_of(stages_of(formula.results), [](const Tensor& stage) {
    return std::ranges::any_of(post_order(stage->formulas()), [](const Expr& node) {
      return node.dtype() != f64 && (is_float(node.dtype()) || is_narrow_float(node.dtype())) &&
             node->op != Op::constant;
    });
  });
}

/// The size of the terms that may have cancelled in an element: the median, and at least 1.
Number typical_size(const Array& array) {
  std::vector<Number> sizes = {1};
  for (int64_t i = 0; i < array.size(); ++i) {
    if (std::isfinite(array.get(i))) sizes.push_back(std::abs(array.get(i)));
  }
  const auto middle = sizes.begin() + (std::ssize(sizes) / 2);
  std::ranges::nth_element(sizes, middle);
  return std::max<Number>(*middle, 1);
}

std::optional<std::string> first_mismatch(const Array& got, const Array& expected, double tolerance) {
  const Number typical = typical_size(expected);
  for (int64_t i = 0; i < expected.size(); ++i) {
    const Number a = got.get(i);
    const Number b = expected.get(i);
    const bool is_close =
        is_float(got.dtype()) && std::isfinite(b) && std::abs(a - b) <= tolerance * (std::abs(b) + typical);
    if (a == b || is_close || (std::isnan(a) && std::isnan(b))) continue;
    return formatted("{}, element {}: got {:.17g}, expected {:.17g}", expected, i, a, b);
  }
  return std::nullopt;
}

class Checker {
 public:
  Checker(Operator op, CheckOptions options, Location caller)
      : op_(std::move(op)), options_(std::move(options)), caller_(caller) {
    const bool makes_inputs = options_.inputs.empty();
    for (const OpParameter& parameter : op_.parameters) {
      const int count = !makes_inputs || !parameter.is_input() || parameter.type.is_optional ? 0
                        : parameter.type.is_list                                             ? 3
                                                                                             : 1;
      options_.inputs.insert(options_.inputs.end(), count, {parameter.name, {Dim("m"), Dim("n")}});
    }
    std::vector<std::string> symbols;
    for (const CheckInput& input : options_.inputs) {
      for (const Dim& size : input.shape) {
        if (size == -1) {
          Call("check_op", caller)
              .fail("input `{}`: got {}, expected a named size such as Dim(\"n\") for each -1", input.name,
                    input.shape);
        }
        std::ranges::copy_if(size.symbols(), std::back_inserter(symbols), [&](const std::string& symbol) {
          return std::ranges::count(symbols, symbol) == 0;
        });
      }
    }
    sizes_ = awkward_sizes(symbols);
  }

  CheckReport run() {
    const bool tries_all = options_.dtypes.empty();
    const bool varies =
        std::ranges::any_of(options_.inputs, [](const CheckInput& input) { return !input.dtype; });
    std::vector<DType> dtypes = options_.dtypes;
    if (tries_all) {
      dtypes = varies ? std::vector(std::begin(all_dtypes), std::end(all_dtypes)) : std::vector{f32};
    }
    for (const DType dtype : dtypes) {
      if (check(dtype, ImplMode::high_performance)) {
        report_.dtypes.push_back(dtype);
        if (dtype == f32) check(dtype, ImplMode::high_precision);
      } else if (!tries_all) {
        report_.failures.push_back(formatted("{} on {}: {}", op_.name, dtype, refusal_));
      }
    }
    if (options_.gradient && report_.passed()) check_gradient();
    if (report_.passed() && report_.comparisons == 0) {
      report_.failures.push_back(
          formatted("{}: it refused every input that was tried, such as: {}", op_.name, refusal_));
    }
    return report_;
  }

 private:
  /// Nothing if the operator refuses these inputs.
  std::optional<Formula> formula_for(DType dtype, ImplMode mode, const Sizes* fixed) {
    Formula formula;
    Named<Tensor> named;
    try {
      for (const CheckInput& input : options_.inputs) {
        formula.inputs.push_back(
            placeholder(fixed != nullptr ? Shape(input.shape.evaluate(*fixed)) : input.shape,
                        input.dtype.value_or(dtype), input.name, caller_));
        named.emplace_back(input.name, formula.inputs.back());
      }
      formula.results = apply_operator(op_, named, options_.attributes, mode, caller_);
    } catch (const Error& error) {
      if (refusal_.empty() || dtype == f32 || !options_.dtypes.empty()) refusal_ = error.message();
      return std::nullopt;
    }
    return formula;
  }

  /// Returns whether the operator takes the dtype. Each call fixes other sizes than the last.
  bool check(DType dtype, ImplMode mode) {
    const std::string label = formatted("{} on {}, {}", op_.name, dtype, mode);
    const std::optional<Formula> symbolic = formula_for(dtype, mode, nullptr);
    if (symbolic) check_kernel(*symbolic, mode, sizes_, label + ", symbolic sizes");
    int wanted = !symbolic ? 6 : dtype == f32 ? 2 : 1;
    bool is_taken = symbolic.has_value();
    for (size_t tried = 0; tried < sizes_.size() && wanted > 0; ++tried) {
      const Sizes& sizes = sizes_[next_fixed_++ % sizes_.size()];
      if (const std::optional<Formula> fixed = formula_for(dtype, mode, &sizes)) {
        check_kernel(*fixed, mode, {sizes}, label + ", fixed sizes");
        is_taken = true;
        --wanted;
      }
    }
    return is_taken;
  }

  /// On symbolic sizes, or else on the first fixed ones that it takes.
  void check_gradient() {
    constexpr int64_t most_elements =
        1 << 12;  // The interpreter is slow, and a kink then lies between few steps.
    constexpr size_t most_sizes = 4;
    std::vector<Sizes> sizes;
    std::ranges::copy_if(sizes_, std::back_inserter(sizes), [&](const Sizes& each) {
      return std::ranges::all_of(options_.inputs, [&](const CheckInput& input) {
        return input.shape.element_count().evaluate(each) <= most_elements;
      });
    });
    std::optional<Formula> forward = formula_for(f64, ImplMode::high_precision, nullptr);
    while (!forward && !sizes.empty()) {
      forward = formula_for(f64, ImplMode::high_precision, &sizes.back());
      sizes = forward ? std::vector{sizes.back()} : std::vector(sizes.begin(), sizes.end() - 1);
    }
    if (!forward || !is_all_f64(*forward)) return;
    BackwardSignature backward;
    if (refusal_of([&] {
          backward = backward_signature(Call(op_.name, caller_), forward->inputs, forward->results);
        })) {
      return;
    }
    Formula formula{forward->inputs, backward.gradients};
    formula.inputs.insert(formula.inputs.end(), backward.cotangents.begin(), backward.cotangents.end());
    const int before = report_.gradient_comparisons;
    for (auto each = sizes.rbegin();
         each != sizes.rend() && std::cmp_less(report_.gradient_comparisons - before, most_sizes); ++each) {
      if (const std::optional<std::string> fault = slope_fault(backward.outputs, formula, *each)) {
        report_.failures.push_back(formatted("{} on f64: {}", op_.name, *fault));
        return;
      }
    }
    check_kernel(formula, ImplMode::high_precision, sizes, op_.name + "'s gradient on f64",
                 /*has_special_values=*/false);
  }

  /// A step may cross a kink, so only a fault that every sample shows counts.
  std::optional<std::string> slope_fault(const std::vector<Tensor>& outputs, const Formula& backward,
                                         const Sizes& sizes) {
    constexpr std::pair<double, double> domains[] = {{-2, 2}, {0.1, 0.9}, {1.1, 2}};
    constexpr int samples = 3;
    for (const auto& [low, high] : domains) {
      SlopeVerdict verdict;
      for (int sample = 0; sample == 0 || (sample < samples && verdict.fault); ++sample) {
        std::vector<Feed> feeds = feeds_for(backward, sizes, Sample::ordinary);
        for (size_t i = 0; i < feeds.size(); ++i) {
          Array& array = feeds[i].array;
          if (array.dtype() == f64 && !bounds_of(i)) {
            array = random_array(f64, array.shape(), low, high, random_);
          }
        }
        if (refusal_of(
                [&] { verdict = compare_with_slopes(outputs, backward.results, feeds, sizes, random_); })) {
          return std::nullopt;
        }
      }
      if (!verdict.is_finite) continue;
      ++report_.gradient_comparisons;
      return verdict.fault;
    }
    return std::nullopt;
  }

  std::optional<std::pair<double, double>> bounds_of(size_t input) const {
    return input < options_.inputs.size() ? options_.inputs[input].values : std::nullopt;
  }

  void check_kernel(const Formula& formula, ImplMode mode, const std::vector<Sizes>& all_sizes,
                    const std::string& label, bool has_special_values = true) {
    BuildConfig config{.name = "checked",
                       .tensor_list = formula.inputs,
                       .impl_mode = mode,
                       .target = options_.target,
                       .output_dir = ""};
    config.tensor_list.insert(config.tensor_list.end(), formula.results.begin(), formula.results.end());
    const Kernel kernel = build(auto_schedule(formula.results), config, caller_);
    ++report_.kernels;
    const double tolerance = tolerance_for(formula, options_.tolerance);
    for (const Sizes& sizes : all_sizes) {
      // Overflow and underflow depend on the order of a sum, so only an exact formula gets extreme values.
      for (const Sample sample : {Sample::ordinary, tolerance == 0 ? Sample::extreme : Sample::special}) {
        if (sample != Sample::ordinary && !has_special_values) continue;
        const std::vector<Feed> feeds = feeds_for(formula, sizes, sample);
        if (const std::optional<std::string> fault = compare(kernel, formula, feeds, sizes, tolerance)) {
          std::vector<std::string> inputs(feeds.size());
          std::ranges::transform(feeds, inputs.begin(), [](const Feed& feed) {
            return formatted("{} = {}", feed.placeholder.name(), feed.array);
          });
          report_.failures.push_back(formatted("{}, {}{}: {}", label, joined(inputs),
                                               sample == Sample::ordinary ? "" : " with special values",
                                               *fault));
          return;
        }
      }
    }
  }

  std::vector<Feed> feeds_for(const Formula& formula, const Sizes& sizes, Sample sample) {
    std::vector<Feed> feeds;
    for (const Tensor& input : formula.inputs) {
      const auto bounds = bounds_of(feeds.size());
      std::vector<int64_t> shape = input.shape().evaluate(sizes);
      for (int64_t& size : shape) {
        size = std::max<int64_t>(size, 0);  // A cotangent's, where the sizes will be refused.
      }
      feeds.push_back({input, bounds
                                  ? random_array(input.dtype(), shape, bounds->first, bounds->second, random_)
                                  : random_array(input.dtype(), shape, sample, random_)});
    }
    return feeds;
  }

  std::optional<std::string> compare(const Kernel& kernel, const Formula& formula,
                                     const std::vector<Feed>& feeds, const Sizes& all_sizes,
                                     double tolerance) {
    Sizes sizes = all_sizes;
    std::erase_if(sizes,
                  [&](const auto& size) { return std::ranges::count(kernel.symbols(), size.first) == 0; });
    std::vector<Array> arguments;
    std::ranges::transform(feeds, std::back_inserter(arguments), &Feed::array);
    std::vector<Array> expected;
    try {
      expected = interpret(formula.results, feeds, sizes);
    } catch (const Error& error) {
      refusal_ = error.message();
      if (refusal_of([&] { kernel.run(arguments, sizes); })) return std::nullopt;
      return formatted("the kernel ran, expected it to refuse as the interpreter did: {}", refusal_);
    }
    for (const Array& result : expected) {
      const std::optional<int>& updates = kernel.parameters()[arguments.size()].updates;
      arguments.push_back(updates ? arguments[*updates] : Array(result.dtype(), result.shape()));
      // So that an element that is never written shows.
      if (!updates) std::memset(arguments.back().bytes(), 0xa5, arguments.back().byte_size());
    }
    if (const auto refusal = refusal_of([&] { kernel(arguments, sizes); })) {
      return "the kernel refused: " + *refusal;
    }
    ++report_.comparisons;
    for (size_t i = 0; i < expected.size(); ++i) {
      if (const auto difference = first_mismatch(arguments[feeds.size() + i], expected[i], tolerance)) {
        return formatted("result {}, {}", i, *difference);
      }
    }
    return std::nullopt;
  }

  static std::optional<std::string> refusal_of(const std::function<void()>& call) {
    try {
      call();
      return std::nullopt;
    } catch (const Error& error) {
      return error.message();
    }
  }

  Operator op_;
  CheckOptions options_;
  Location caller_;
  std::vector<Sizes> sizes_;
  size_t next_fixed_ = 0;
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): a failure has to come back.
  std::string refusal_;
  CheckReport report_;
};

}  // namespace

std::string to_string(const CheckReport& report) {
  if (!report.passed()) return joined(report.failures, "\n");
  return formatted("passed on {}: {} kernels, {} comparisons{}", joined(report.dtypes), report.kernels,
                   report.comparisons,
                   report.gradient_comparisons > 0 ? ", and its gradient against finite differences" : "");
}

CheckReport check_op(const std::string& op, const CheckOptions& options, Location caller) {
  return Checker(find_operator(op, caller), options, caller).run();
}

}  // namespace opsmith
