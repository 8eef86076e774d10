#pragma once

#include "opsmith/compiler/compile.h"
#include "opsmith/importer/onnx.h"
#include "opsmith/runtime/session.h"

namespace opsmith {

namespace detail {
class InferenceState;
struct OperatorTable;
}  // namespace detail

struct InferenceOptions {
  ImportOptions import = {};
  CompileOptions compile = {};
  Context context = {};
  std::vector<Replacement> replacements = {};
  /// Intermediate values to return too, as in `OnnxModel::with_outputs`.
  std::vector<std::string> outputs = {};
  /// A session sets this to the operators that are registered when it opens, and keeps to those.
  std::shared_ptr<const detail::OperatorTable> operators = {};
  /// As in `OnnxModel::with_initializers` and `with_sizes`.
  std::map<std::string, Array> initializers = {};
  Sizes sizes_by_name = {};
  Sizes sizes_by_denotation = {};
  /// Otherwise, where stderr is no terminal, a compile that takes over a second writes one line there.
  bool is_quiet = false;
};

/// Arrays by name.
using Feeds = std::map<std::string, Array>;
using DeviceFeeds = std::map<std::string, DeviceArray>;

/// Runs an ONNX model or an `.osm` file, from any number of threads at once.
///
/// It compiles once, for all sizes. Only where an input's value or shape decides the graph's structure does
/// it wait for a run, compile for what that gives, and keep the result.
class InferenceSession {
 public:
  explicit InferenceSession(const std::filesystem::path& path, const InferenceOptions& options = {},
                            Location caller = {});
  /// Takes a file's contents. `folder` holds any side files.
  explicit InferenceSession(std::span<const std::byte> contents, const InferenceOptions& options = {},
                            const std::filesystem::path& folder = {}, Location caller = {});
  explicit InferenceSession(const OnnxModel& model, const InferenceOptions& options = {},
                            Location caller = {});

  const InferenceOptions& options() const;
  /// As it was given, before any replacement. It throws for an `.osm` file.
  const OnnxModel& onnx_model() const;
  std::vector<ReplacedNode> replaced_nodes() const;

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& overridable_initializers() const;
  const std::vector<ValueInfo>& outputs() const;
  const ModelMetadata& metadata() const;

  /// Reads the inputs in place, and returns every output as a new array; or none, if a callback stopped it.
  Feeds run(const Feeds& feeds, const StepCallback& before = {}, const StepCallback& after = {},
            Location caller = {}) const;

  /// Takes inputs from either side, and returns every output on the context's GPU once that has written them.
  /// Those in `outputs` are written where they are.
  DeviceFeeds run_on_device(const Feeds& on_host, const DeviceFeeds& on_device,
                            const DeviceFeeds& outputs = {}, Location caller = {}) const;

  /// What runs for these feeds, of which only those that decide the structure have to be given.
  Model model(const Feeds& feeds = {}, Location caller = {}) const;
  /// The graph that it was compiled from.
  Graph graph(const Feeds& feeds = {}, Location caller = {}) const;
  /// How many times it has compiled.
  int compile_count() const;
  /// Whether a compile that a run needed has failed.
  bool has_refused() const;

 private:
  std::shared_ptr<detail::InferenceState> state_;
};

}  // namespace opsmith
