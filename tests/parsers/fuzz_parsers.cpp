// libFuzzer's entry for each parser, which OPSMITH_PARSER picks. Any input has to give a result or an
// `Error`. Hashes are made to match, or they would hide what lies behind them.

#include <fstream>
#include <map>

#include "opsmith/base/npy.h"
#include "opsmith/base/text.h"
#include "opsmith/cli/array_files.h"
#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/kernels/knob_overrides.h"
#include "opsmith/compiler/session/settings.h"
#include "opsmith/runtime/exec/bound_plan.h"
#include "opsmith/runtime/plan/plan_json.h"
#include "opsmith/runtime/state/model_state.h"

namespace {

using namespace opsmith;
using namespace opsmith::detail;

template <class Action>
void allowing_errors(const Action& action) {
  try {
    action();
  } catch (const Error&) {
    return;
  }
}

std::filesystem::path file_with(std::string_view bytes) {
  static const std::filesystem::path path = temporary_name(std::filesystem::temp_directory_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

/// All that the runtime does with a plan short of running its code.
void bind(const Plan& plan) {
  describe_steps(plan);
  const std::vector<int64_t> sizes(plan.symbols.size(), 4);
  const BoundPlan bound_plan(plan, sizes.data(), 2);
}

void onnx(std::string_view bytes) {
  const OnnxModel model = OnnxModel::parse(std::as_bytes(std::span(bytes)));
  model.inputs();
  model.outputs();
  import_onnx(model);
}

void npy(std::string_view bytes) {
  const std::string written = to_npy(parse_npy(bytes));
  if (to_npy(parse_npy(written)) != written) throw InternalError("the array does not come back");
}

void npz(std::string_view bytes) { cli::read_named_arrays(file_with(bytes)); }

/// Takes an index, a zero, and the constants.
void osm(std::string_view bytes) {
  const std::string_view index = bytes.substr(0, bytes.find('\0'));
  const uint64_t header[] = {1, index.size(), 0};
  std::string file(model_magic);
  file.append(reinterpret_cast<const char*>(header), sizeof(header))
      .append(content_hash(index))
      .append(index);
  if (bytes.size() > index.size()) file.append(-file.size() % 64, 0).append(bytes.substr(index.size() + 1));
  const Model model = parse_model({file});
  allowing_errors([&] { explain(model); });
  for (const CompiledPlan& compiled : model->plans) bind(compiled.plan);
}

void object(std::string_view bytes) { const LoadedObject loaded(bytes); }

void description(std::string_view bytes) {
  allowing_errors([&] { parse_description(bytes, ""); });
  bind(parse_plan(bytes));
}

template <class... Types>
void convert_to_each(const Attribute& attribute) {
  (allowing_errors([&] { attribute.as<Types>(); }), ...);
}

void flags(std::string_view bytes) {
  const std::string text(bytes);
  convert_to_each<bool, int8_t, uint64_t, float, DType, Format, std::vector<std::vector<int>>>(text);
  allowing_errors([&] { options_from({.shapes = {text}}); });
  allowing_errors([&] { options_from({.replace = {text}}); });
  allowing_errors([&] { read_knobs(file_with(bytes)); });
  to_string(parse_shape(text));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const auto parse = [] {
    const std::map<std::string_view, void (*)(std::string_view)> parsers = {
        {"onnx", onnx},     {"npy", npy},    {"npz", npz}, {"osm", osm}, {"description", description},
        {"object", object}, {"flags", flags}};
    const char* const name = std::getenv("OPSMITH_PARSER");
    return parsers.at(name != nullptr ? name : "onnx");
  }();
  allowing_errors([&] { parse({data, size}); });
  return 0;
}
