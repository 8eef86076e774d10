#include "opsmith/cli/commands.h"

#include <algorithm>
#include <iostream>
#include <set>

#include "opsmith/base/text.h"
#include "opsmith/codegen/build.h"
#include "opsmith/codegen/cache/cache.h"
#include "opsmith/compiler/session/settings.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/dsl/ir/placeholder.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::cli {

using namespace detail;

namespace {

NamedDesc parse_input(const std::string& text) {
  constexpr std::string_view example = "'x=f32[n,768]'";
  const auto [name, type] = name_and_value("--input", text, example);
  const size_t bracket = type.find('[');
  const size_t end = type.rfind(']') + 1;
  if (bracket == std::string::npos || end <= bracket || (end < type.size() && type[end] != ':')) {
    fail("--input: got `{}`, expected something like {}", text, example);
  }
  try {
    TensorDesc desc{.shape = parse_shape(type.substr(bracket, end - bracket)),
                    .dtype = parse_dtype(type.substr(0, bracket))};
    if (end < type.size()) {
      const size_t colon = type.rfind(':');
      desc.format = parse_format(type.substr(colon + 1));
      if (colon > end) desc.ori_format = parse_format(type.substr(end + 1, colon - end - 1));
      desc = desc_of(placeholder(TensorDesc{.dtype = desc.dtype,
                                            .format = desc.format,
                                            .ori_shape = desc.shape,
                                            .ori_format = desc.ori_format},
                                 name, Location::unknown()));
    }
    return {name, desc};
  } catch (const Error& error) {
    fail("--input {}: {}", text, error.message());
  }
}

int64_t parse_integer(std::string_view flag, const std::string& whole, const std::string& text) {
  try {
    return Attribute(text).as<int64_t>();
  } catch (const Error& error) {
    fail("{} {}: {}", flag, whole, error.message());
  }
}

void apply_range(const std::string& text, std::vector<NamedDesc>& inputs) {
  const auto [symbol, bounds] = name_and_value("--range", text, "n=1:512");
  const size_t colon = bounds.find(':');
  if (colon == std::string::npos) fail("--range: got `{}`, expected something like n=1:512", text);
  SizeRange range{colon == 0 ? 0 : parse_integer("--range", text, bounds.substr(0, colon))};
  if (colon + 1 < bounds.size()) range.high = parse_integer("--range", text, bounds.substr(colon + 1));

  std::set<std::string> symbols;
  for (auto& [name, desc] : inputs) {
    const Shape shape = placeholder(desc, name, Location::unknown()).shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (as_atom(shape[axis]) == nullptr || !as_atom(shape[axis])->is_leaf()) continue;
      symbols.insert(to_string(shape[axis]));
      if (to_string(shape[axis]) != symbol) continue;
      desc.range.resize(shape.size());
      desc.range[axis] = range;
    }
  }
  if (!symbols.contains(symbol)) {
    fail("--range: got the size `{}`, expected one of the inputs' [{}]", symbol, joined(symbols));
  }
}

Knob parse_knob(const std::string& text) {
  const auto [name, value] = name_and_value("--set", text, "tile=4096 or 1.tile=4096");
  const size_t dot = name.find('.');
  Knob knob{name.substr(dot + 1), parse_integer("--set", text, value)};
  if (dot != std::string::npos) {
    knob.launch = static_cast<int>(
        std::clamp<int64_t>(parse_integer("--set", text, name.substr(0, dot)), -1, INT32_MAX));
  }
  return knob;
}

ImplMode impl_mode_of(const BuildFlags& flags) {
  ImplMode mode = parse_impl_mode(flags.impl_mode);
  for (const std::string& text : flags.op_precisions) {
    const auto [op, value] = name_and_value("--op-precision", text, "Softmax=high_precision");
    const ImplMode own = parse_impl_mode(value);
    if (find_operator(op, Location::unknown()).name == find_operator(flags.op, Location::unknown()).name) {
      mode = own;
    }
  }
  return mode;
}

std::string describe(const OpParameter& parameter) {
  const ParameterType& type = parameter.type;
  if (parameter.is_input()) {
    return type.is_list ? "input, any number" : type.is_optional ? "input, optional" : "input";
  }
  if (parameter.default_value) {
    return formatted("attribute, {}, default {}", type.name, type.show(*parameter.default_value));
  }
  return formatted("attribute, {}, {}", type.name, type.is_optional ? "optional" : "required");
}

}  // namespace

void build_command(const BuildFlags& flags) {
  if (flags.output_dir.empty()) fail("-o: got an empty name, expected a folder");
  std::vector<NamedDesc> inputs(flags.inputs.size());
  std::ranges::transform(flags.inputs, inputs.begin(), parse_input);
  for (const std::string& text : flags.ranges) apply_range(text, inputs);
  Attributes attributes;
  for (const std::string& text : flags.attributes) {
    const auto [name, value] = name_and_value("--attr", text, "alpha=0.1");
    if (!attributes.emplace(name, value).second) fail("--attr: got `{}` twice, expected it once", name);
  }
  BuildConfig config{.name = flags.kernel_name,
                     .impl_mode = impl_mode_of(flags),
                     .bool_storage_as_1bit = flags.bool_storage_as_1bit,
                     .target = parse_target(flags.target),
                     .print_ir = flags.print_ir,
                     .output_dir = flags.output_dir,
                     .device = detail::parse_device(flags.device),
                     .gradient = flags.gradient};
  std::ranges::transform(flags.knobs, std::back_inserter(config.knobs), parse_knob);
  std::ranges::transform(flags.output_formats, std::back_inserter(config.output_formats), parse_format);
  const Kernel kernel = build_op(flags.op, inputs, attributes, config, Location::unknown());
  for (const char* suffix : {".o", ".json", ".h"}) {
    std::cout << (config.output_dir / (kernel.name() + suffix)).string() << "\n";
  }

  // A definition function may set what the flags only give defaults for.
  const auto is_unpacked_bool = [](const Parameter& parameter) {
    return parameter.dtype == boolean && !parameter.is_packed;
  };
  if (flags.bool_storage_as_1bit && std::ranges::any_of(kernel.parameters(), is_unpacked_bool)) {
    std::cerr << "opsmith: warning: the definition function of " << flags.op
              << " sets bool_storage_as_1bit to false, so bools take a byte each\n";
  }
}

void ops_command(const std::string& op) {
  if (op.empty()) {
    for (const Operator& each : registered_operators()) {
      const std::string& domain = each.options.domain;
      if (domain == onnx_steps_domain) continue;
      const int opset = each.options.first_opset;
      std::cout << (is_builtin_domain(domain) && domain != builtin_domain ? domain + "::" : "")
                << each.signature() << (opset > 1 ? formatted("  from opset {}", opset) : "")
                << (each.is_builtin() ? "" : formatted("  [{}]", each.location)) << "\n";
    }
    return;
  }
  const Operator found = find_operator(op, Location::unknown());
  std::cout << found.signature() << "\n";
  if (!found.options.doc.empty()) std::cout << found.options.doc << "\n";
  std::cout << "\n";
  for (const OpParameter& parameter : found.parameters) {
    if (parameter.is_input() || parameter.is_attribute()) {
      std::cout << formatted("  {:<14} {}\n", parameter.name, describe(parameter));
    }
  }
  std::cout << formatted("\n{}{}{}.\n",
                         found.is_builtin() ? "Built in" : formatted("Registered at {}", found.location),
                         found.definition ? ", with a definition function" : "",
                         found.options.op_mode == OpMode::static_shapes ? ", for constant sizes only" : "");
}

void cache_command(const std::optional<std::string>& given, bool clear) {
  const std::filesystem::path directory = cache_directory(given);
  if (directory.empty()) fail("got no cache that can be used, expected a folder of your own");
  const KernelCache cache(directory);
  if (clear) cache.trim(0);
  const std::vector<KernelCache::Entry> entries = cache.entries();
  if (clear && !entries.empty()) {
    fail("cannot delete {}; expected a cache that can be written to", entries[0].path.string());
  }
  int64_t bytes = 0;
  for (const KernelCache::Entry& entry : entries) bytes += entry.bytes;
  std::cout << formatted("{}\n{} kernels and models, {:.1f} of at most {} MB\n", directory.string(),
                         entries.size(), static_cast<double>(bytes) / (1 << 20), cache_limit_bytes() >> 20);
}

}  // namespace opsmith::cli
