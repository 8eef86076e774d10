#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <span>

#include "opsmith/graph/graph.h"

namespace opsmith {

namespace detail {
struct OnnxFile;
}

struct DeclaredSize {
  int64_t value = -1;           // Where it is not fixed.
  std::string name = {};        // Sizes with one name are equal.
  std::string denotation = {};  // "DATA_BATCH"
};

/// An input or an output, as a model declares it. A sequence has the dtype and the shape of its tensors.
struct ValueInfo {
  std::string name;
  std::string type = {};                      // "tensor(float)"
  std::optional<DType> dtype = std::nullopt;  // Without one, the type is unsupported.
  std::optional<std::vector<DeclaredSize>> shape = std::nullopt;
};

/// Puts a registered operator in the place of each instance of something. See docs/guide/replacing.md.
struct Replacement {
  /// An operator type, a PyTorch module's class or path, or an `.onnx` file that holds a pattern.
  std::string what;
  std::string op;
  Attributes attributes = {};
};

/// A node that a `Replacement` made.
struct ReplacedNode {
  std::string what;
  std::string op;
  std::string name;
  /// The tensors that it now gives. Inside a branch, a loop or a function, they have no names outside it.
  std::vector<std::string> outputs;
};

/// A parsed ONNX file. Its copies, and the graphs that are imported from it, share its weights.
class OnnxModel {
 public:
  /// Side files are mapped from the model's folder, and must not change while the model is in use.
  static OnnxModel load(const std::filesystem::path& path, Location caller = {});
  /// Copies a file's contents. Without a folder, it can have no side files.
  static OnnxModel parse(std::span<const std::byte> contents, const std::filesystem::path& folder = {},
                         Location caller = {});

  /// Those that a run has to give.
  std::vector<ValueInfo> inputs() const;
  /// The inputs that have a default.
  std::vector<ValueInfo> overridable_initializers() const;
  /// Their shapes are only hints.
  std::vector<ValueInfo> outputs() const;
  const ModelMetadata& metadata() const;

  /// Throws if one has no instance. Whether an operator fits its place shows when the model is imported.
  OnnxModel with_replacements(const std::vector<Replacement>& replacements, Location caller = {}) const;
  const std::vector<ReplacedNode>& replaced_nodes() const;
  /// With these after its own outputs. Each names a tensor, or else a node or a PyTorch module's path.
  OnnxModel with_outputs(const std::vector<std::string>& names, Location caller = {}) const;
  /// With other elements in these initializers, which it shares. Names that it lacks are passed over.
  OnnxModel with_initializers(const std::map<std::string, Array>& arrays, Location caller = {}) const;
  /// With these open sizes of its inputs and outputs fixed. Likewise.
  OnnxModel with_sizes(const Sizes& by_name, const Sizes& by_denotation = {}, Location caller = {}) const;

  explicit OnnxModel(std::shared_ptr<const detail::OnnxFile> file) : file_(std::move(file)) {}
  const detail::OnnxFile& operator*() const { return *file_; }

 private:
  std::shared_ptr<const detail::OnnxFile> file_;
};

struct ImportOptions {
  /// Replaces inputs' shapes, and each -1 is a new symbol. Other inputs follow the named sizes that this
  /// fixes. An initializer that is listed here is an input, and no weight.
  std::map<std::string, Shape> shapes = {};
  /// Turns inputs into weights.
  std::map<std::string, Array> values = {};
  /// If a node is refused, `analyze_fail.ir` in this folder shows the graph up to it.
  std::filesystem::path save_graphs_path = {};
  /// To the `questions` of `InputsNeeded`.
  std::map<std::string, bool> answers = {};
  /// The tests of sizes from data that are taken to hold, where a rank depends on them.
  std::set<std::string> assumed = {};
};

/// Says whether a test holds for the shapes of these inputs, unless one is missing.
using ShapeQuestion = std::function<std::optional<bool>(const std::map<std::string, Array>& inputs)>;

/// The structure of the graph depends on these inputs, so `ImportOptions` has to fix them.
class InputsNeeded : public Error {
 public:
  InputsNeeded(const std::string& message, std::set<std::string> values, std::set<std::string> shapes,
               std::set<std::string> ranks)
      : Error(message), values(std::move(values)), shapes(std::move(shapes)), ranks(std::move(ranks)) {}

  std::set<std::string> values;
  std::set<std::string> shapes;
  std::set<std::string> ranks;
  /// If there are any, their answers would do in the place of the `shapes`.
  std::map<std::string, ShapeQuestion> questions;
};

/// A node of a domain of its own calls the registered operator of its name.
Graph import_onnx(const OnnxModel& model, const ImportOptions& options = {}, Location caller = {});
Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options = {}, Location caller = {});

}  // namespace opsmith
