// An entry is an `.osm` file, followed by its key.

#include "opsmith/compiler/session/model_cache.h"

#include <dlfcn.h>

#include <algorithm>

#include "opsmith/base/cpu.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/halide/footprint.h"
#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/compiler/phases/phases.h"
#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/report/ir_files.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/importer/file/onnx_file.h"
#include "opsmith/runtime/threads/hashing.h"
#include "opsmith/runtime/state/model_state.h"

namespace opsmith::detail {
namespace {

constexpr size_t fewest_nodes = 32;  // A smaller model is put together from its kernels about as quickly.

/// A user's compute function is code that no key can cover.
bool has_only_our_operators() {
  const auto library_of = [](const void* address) {
    Dl_info info = {};
    return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
  };
  const void* const ours = library_of(&fewest_nodes);
  std::set<const char*> files;
  for (const Operator& op : registered_operators()) files.insert(op.location.file);
  return std::ranges::all_of(files, [&](const char* file) { return library_of(file) == ours; });
}

std::string key_of(const CompileOptions& options) {
  std::string key = formatted("{} {} {} {} [{}]", host_with_dot_products(), options.impl_mode, options.fusion,
                              options.check_every_pass, joined(options.targets));
  for (const Device device : options.devices) key += " " + to_string(device);
  for (const auto& [name, shape] : options.shapes) key += formatted(" {}:{}{}", name.size(), name, shape);
  for (const auto& [output, input] : options.feed_back) {
    key += formatted(" {}:{}>{}:{}", output.size(), output, input.size(), input);
  }
  for (const auto* modes : {&options.op_precision, &options.node_precision}) {
    for (const auto& [name, mode] : *modes) key += formatted(" {}:{}{}", name.size(), name, mode);
    key += ";";
  }
  for (const std::string& name : options.no_fusion_for) key += formatted(" {}:{}", name.size(), name);
  return key;
}

/// Nothing, if the model has to be compiled anyway.
std::optional<std::string> key_of(const OnnxFile& file, const ImportOptions& import,
                                  const CompileOptions& options, const Tuning& tuning) {
  // Bytes may have been decrypted, or fetched so as not to be stored, and an entry holds the weights.
  if (file.path.empty()) return std::nullopt;
  if (file.graph.nodes.size() < fewest_nodes || file.parent || !options.schedules.empty() ||
      options.save_graphs != 0 || !options.fusion_switch_file.empty() || !has_only_our_operators()) {
    return std::nullopt;
  }
  try {
    return content_hash(formatted("{} {} {} {} {} {}", compiler_identity(), hash_of_parts(file.all_bytes()),
                                  file.name, key_of(options), to_string(tuning), detail::key_of(import)));
  } catch (const Error&) {
    return std::nullopt;  // Importing will say what is wrong with the side file, if it is needed at all.
  }
}

std::optional<Model> recalled(const KernelCache& cache, const std::string& key) {
  try {
    const SharedBytes entry = cache.map(KernelCache::kernels, key);
    if (!entry.bytes.ends_with(key)) return std::nullopt;
    return parse_model({entry.bytes.substr(0, entry.bytes.size() - key.size()), entry.owner});
  } catch (const Error&) {
    return std::nullopt;  // A damaged entry is a miss.
  }
}

void remember(const KernelCache& cache, int64_t limit_bytes, const std::string& key, const Model& model) {
  ModelState stored{.ports = model->ports,
                    .plans = model->plans,
                    .constants = model->constants,
                    .metadata = model->metadata};
  int64_t bytes = 0;
  for (const Array& constant : stored.constants) bytes += static_cast<int64_t>(constant.byte_size());
  if (bytes > limit_bytes / 2) return;  // It would push everything else out.

  Explanation explanation = explain(model);
  explanation.cached += std::exchange(explanation.compiled, 0);
  stored.explanation = to_json(explanation);
  File file = model_file(key, stored, SourcePaths::whole);
  file.pieces.emplace_back(key);
  cache.store(KernelCache::kernels, std::move(file));
  cache.trim(limit_bytes);
}

}  // namespace

std::string key_of(const ImportOptions& options) {
  std::string key;
  for (const auto& [name, shape] : options.shapes) key += formatted("{}:{}{}", name.size(), name, shape);
  for (const auto& [name, value] : options.values) {
    key += formatted("{}:{}={}", name.size(), name, value).append(bytes_of(value));
  }
  return key;
}

Model compile_onnx(const OnnxModel& source, ImportOptions import, const CompileOptions& options) {
  if (import.save_graphs_path.empty()) import.save_graphs_path = IrFiles(options).folder();
  return compile(import_onnx(source, import, Location::unknown()), options, Location::unknown());
}

Model compile_or_recall(const OnnxModel& source, const ImportOptions& import, const CompileOptions& options) {
  const std::filesystem::path folder = cache_directory(options.cache_dir);
  const KernelCache cache(folder);
  const std::optional<std::string> key =
      folder.empty() ? std::nullopt : key_of(*source, import, options, load_tuning(folder));
  std::optional<Model> model = key ? recalled(cache, *key) : std::nullopt;
  if (!model) {
    model = compile_onnx(source, import, options);
    if (key) remember(cache, cache_limit(options), *key, *model);
  }
  make_room_for((*model)->constants);
  return *model;
}

}  // namespace opsmith::detail
