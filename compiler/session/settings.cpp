#include "opsmith/compiler/session/settings.h"

#include <algorithm>
#include <bit>

#include "opsmith/base/text.h"
#include "opsmith/compiler/kernels/knob_overrides.h"
#include "opsmith/compiler/plugins/plugin_files.h"
#include "opsmith/runtime/gpu/driver.h"

namespace opsmith::detail {
namespace {

/// `WHAT=OP`, or `WHAT=OP(NAME=VALUE, …)`.
Replacement parse_replacement(const std::string& text) {
  constexpr std::string_view example = "Gelu=MyGelu or 'LlamaRMSNorm=MyNorm(epsilon=1e-5)'";
  const size_t open = text.ends_with(')') ? text.rfind('(') : std::string::npos;
  const size_t equals = text.rfind('=', open);
  if (equals == std::string::npos || equals == 0) {
    fail("--replace: got `{}`, expected something like {}", text, example);
  }
  Replacement replacement{text.substr(0, equals), text.substr(0, open).substr(equals + 1)};
  if (open == std::string::npos) return replacement;
  const Attribute list("[" + text.substr(open + 1, text.size() - open - 2) + "]");
  for (const std::string& item : list.as<std::vector<std::string>>()) {
    auto [name, value] = name_and_value("--replace", item, example);
    std::erase(name, ' ');
    replacement.attributes.insert_or_assign(
        name, value.substr(std::min(value.find_first_not_of(' '), value.size())));
  }
  return replacement;
}

}  // namespace

std::pair<std::string, std::string> name_and_value(std::string_view flag, const std::string& text,
                                                   std::string_view example) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0) {
    fail("{}: got `{}`, expected something like {}", flag, text, example);
  }
  return {text.substr(0, equals), text.substr(equals + 1)};
}

Shape parse_shape(std::string text) {
  if (text.starts_with('(') && text.ends_with(')') && (text.find(',') != std::string::npos || text == "()")) {
    text = text.substr(1, text.size() - (text.ends_with(",)") ? 3 : 2));
  }
  // A name may have an x in it, so one parts sizes only where it follows a number.
  bool is_in_a_name = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool follows_a_number =
        i > 0 && !is_in_a_name && std::isdigit(static_cast<unsigned char>(text[i - 1])) != 0;
    if (follows_a_number && (text[i] == 'x' || text[i] == 'X')) text[i] = ',';
    is_in_a_name = is_identifier_character(text[i]) && (is_in_a_name || is_identifier(text.substr(i, 1)));
  }
  Shape shape;
  for (const std::string& size : Attribute(text).as<std::vector<std::string>>()) {
    shape.push_back(parse_dim(size));
  }
  return shape;
}

InferenceOptions options_from(const Settings& settings) {
  constexpr std::string_view sources[] = {"full", "line"};
  InferenceOptions options{
      .compile = {.impl_mode = parse_impl_mode(settings.impl_mode),
                  .fusion = !settings.no_fusion,
                  .fusion_switch_file = settings.fusion_switch_file,
                  .save_graphs = settings.save_graphs,
                  .save_graphs_path = settings.save_graphs_path,
                  .ir_source = parse_enum<IrSource>("IR source", settings.ir_source, sources),
                  .cache_dir = settings.cache_dir},
      .context = {.device = parse_device(settings.device),
                  .thread_num = settings.threads,
                  .requires_device = settings.require_device,
                  .device_id = settings.device_id,
                  .cuda_stream = std::bit_cast<void*>(settings.cuda_stream)}};
  options.compile.devices = {options.context.device};
  if (!settings.targets.empty()) options.compile.targets.clear();
  for (const std::string& target : settings.targets) options.compile.targets.push_back(parse_target(target));
  for (const std::string& text : settings.op_precision) {
    const auto [op, mode] = name_and_value("--op-precision", text, "Softmax=high_precision");
    options.compile.op_precision[op] = parse_impl_mode(mode);
  }
  for (const std::string& text : settings.feed_back) {
    options.compile.feed_back.insert(name_and_value("--feed-back", text, "'present.*=past.*'"));
  }
  for (const std::string& text : settings.shapes) {
    const auto [name, sizes] = name_and_value("--shape", text, "x=1,3,224,224");
    const auto parse = [sizes = sizes] { return parse_shape(sizes); };
    for (const Dim& size :
         options.import.shapes[name] = blaming(Location::unknown(), "--shape " + text, parse)) {
      if (size.constant().value_or(0) < -1) {
        fail("--shape: got `{}`, expected sizes from 0 up, names or -1", text);
      }
    }
  }
  options.outputs = settings.outputs;
  std::ranges::transform(settings.replace, std::back_inserter(options.replacements), parse_replacement);
  for (const std::string& text : settings.schedules) {
    const auto [kernel, file] = name_and_value("--schedule", text, "k3_MatMul=knobs.txt");
    options.compile.schedules[kernel] = read_knobs(file);
  }
  options.operators = load_operator_files({settings.ops.begin(), settings.ops.end()}, settings.cache_dir);
  return options;
}

}  // namespace opsmith::detail
