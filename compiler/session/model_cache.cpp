// An entry is an `.osm` file, followed by its key. The key covers opsmith's own build, the file's bytes, the
// options and the tuning records.
//
// A user's operator is code that no key can cover, so the key covers what that code returns. A model that may
// use one is imported first, and each formula that the operator gives for it is hashed. Editing a comment in
// the operator then keeps the entry, and editing a constant that it reads from elsewhere does not.

#include "opsmith/compiler/session/model_cache.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "opsmith/base/cpu.h"
#include "opsmith/base/text.h"
#include "opsmith/codegen/cache/kernel_key.h"
#include "opsmith/codegen/halide/footprint.h"
#include "opsmith/compiler/explain.h"
#include "opsmith/compiler/phases/phases.h"
#include "opsmith/compiler/report/ir_files.h"
#include "opsmith/dsl/ir/fingerprint.h"
#include "opsmith/dsl/ir/operator.h"
#include "opsmith/graph/nodes.h"
#include "opsmith/importer/file/onnx_file.h"
#include "opsmith/runtime/state/model_state.h"
#include "opsmith/runtime/threads/hashing.h"

namespace opsmith::detail {
namespace {

constexpr size_t fewest_nodes = 32;  // A smaller model is put together from its kernels about as quickly.
constexpr std::chrono::seconds noticeable_time{1};

/// Whether it was registered by this library. Its domain does not tell, since a user may add to ONNX's.
bool is_ours(const Operator& op) {
  const auto library_of = [](const void* address) {
    Dl_info info = {};
    return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
  };
  // `dladdr` searches the library's symbols, and many operators share a file.
  static thread_local std::set<const char*> our_files;
  if (!our_files.contains(op.location.file) && library_of(op.location.file) == library_of(&fewest_nodes)) {
    our_files.insert(op.location.file);
  }
  return our_files.contains(op.location.file);
}

/// Whether the file's bytes decide the graph, with no edit and no operator of a user's.
bool is_decided_by_its_bytes(const OnnxFile& file) {
  std::set<std::string, std::less<>> names;
  for (const Operator& op : registered_operators()) {
    if (is_ours(op)) continue;
    if (op.is_builtin()) return false;  // The importer may call it for any node.
    names.insert(op.name);
  }
  bool is_decided = !file.parent;
  for_each_node(file, [&](const proto::Node& node) { is_decided &= !names.contains(node.op); });
  return is_decided;
}

Graph imported(const OnnxModel& source, ImportOptions import, const CompileOptions& options) {
  if (import.save_graphs_path.empty()) import.save_graphs_path = IrFiles(options).folder();
  return import_onnx(source, import, Location::unknown());
}

/// The graph, and a hash of what the file's bytes do not say of it: its nodes as they are after any edits,
/// and the formulas of users' operators and of replacements. The graph passes run too, since they may show an
/// operator more of its inputs.
std::pair<Graph, std::string> imported_and_hashed(const OnnxModel& source, const ImportOptions& import,
                                                  const CompileOptions& options) {
  std::set<std::string> replacements;
  for (const ReplacedNode& node : source.replaced_nodes()) {
    replacements.insert(find_operator(node.op, Location::unknown()).name);
  }
  std::string text;
  const FormulaWatch watch([&](const Operator& op, const NodeFormula& formula) {
    if (is_ours(op) && !replacements.contains(op.name)) return;
    std::vector<Tensor> results = formula.results;
    for (const SizeSource& sizes : formula.sources) results.push_back(sizes.tensor);
    text += formatted("{} {} {}\n", op.name, op.location, fingerprint(results));
  });
  Graph graph = imported(source, import, options);
  const std::string listing = to_ir(list_graph(optimised_graph(graph, options)), SourceMode::full);
  const std::string hash = content_hash(text + listing + joined(graph.output_names, "\n"));
  return {std::move(graph), hash};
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
  if (file.path.empty() || !file.given_tensors.empty()) return std::nullopt;
  if (file.graph.nodes.size() < fewest_nodes || !options.schedules.empty() || options.save_graphs != 0 ||
      !options.fusion_switch_file.empty()) {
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
  for (const auto& [question, answer] : options.answers) {
    key += formatted("{}:{}?{}", question.size(), question, answer);
  }
  for (const std::string& question : options.assumed) key += formatted("{}:{}!", question.size(), question);
  return key;
}

Model compile_onnx(const OnnxModel& source, const ImportOptions& import, const CompileOptions& options) {
  return compile(imported(source, import, options), options, Location::unknown());
}

Model compile_or_recall(const OnnxModel& source, const ImportOptions& import, const CompileOptions& options,
                        const std::string& cause) {
  const auto start = std::chrono::steady_clock::now();
  const std::filesystem::path folder = cache_directory(options.cache_dir);
  const KernelCache cache(folder);
  std::optional<std::string> key =
      folder.empty() ? std::nullopt : key_of(*source, import, options, load_tuning(folder));
  std::optional<Graph> graph;
  if (key && !is_decided_by_its_bytes(*source)) {
    std::string hash;
    std::tie(graph, hash) = imported_and_hashed(source, import, options);
    key = content_hash(*key + hash);
  }
  std::optional<Model> model = key ? recalled(cache, *key) : std::nullopt;
  if (!model) {
    model = graph ? compile(*graph, options, Location::unknown()) : compile_onnx(source, import, options);
    if (key) remember(cache, cache_limit(options), *key, *model);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (!cause.empty() && time > noticeable_time && isatty(STDERR_FILENO) == 0) {
      std::cerr << formatted("opsmith: compiled {} in {:.1f} s, since {}\n", (*source).name, time.count(),
                             cause);
    }
  }
  make_room_for((*model)->constants);
  return *model;
}

}  // namespace opsmith::detail
