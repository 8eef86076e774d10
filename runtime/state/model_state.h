#pragma once

// The inside of `Model`.

#include <atomic>
#include <mutex>

#include "opsmith/base/files.h"
#include "opsmith/runtime/exec/device_code.h"
#include "opsmith/runtime/loader/loader.h"
#include "opsmith/runtime/model.h"
#include "opsmith/runtime/plan/plan.h"

namespace opsmith::detail {

/// Where one of a model's inputs or outputs meets the graph.
struct Port {
  std::string source;              // The line that declared or computed it.
  std::vector<std::string> nodes;  // Those that read an input, or the one that computes an output.
};

struct CompiledPlan {
  Plan plan;
  std::vector<std::string> objects;
};

/// A plan whose objects are linked into this process.
struct LoadedPlan {
  const Plan* plan;
  std::vector<LoadedObject> objects;
  std::vector<TaskFunction> functions;
};

struct ModelState {
  std::vector<Target> targets() const;
  /// Of those that this CPU runs, and one for that device if there is one. Throws if there is none.
  const CompiledPlan& best_plan(Device device = Device::cpu) const;
  /// That plan, which is loaded once.
  const LoadedPlan& loaded_plan(Device device) const;
  /// Its kernels on a GPU, likewise. Throws if that cannot be used.
  std::shared_ptr<const DeviceCode> code_on(Gpu gpu) const;

  std::vector<Port> ports;  // One for each parameter, which all the plans have alike.
  std::vector<CompiledPlan> plans;
  std::vector<Array> constants;
  ModelMetadata metadata;
  std::shared_ptr<void> constants_owner;  // The file that they are views of, if it was loaded.
  std::string explanation;                // JSON.
  std::filesystem::path execute_ir_file;  // Where a session writes its plan, if graphs are being saved.

  mutable std::atomic<int64_t> run_count = 0;  // Counted only if the plan is random.
  mutable std::mutex mutex;
  mutable std::map<const CompiledPlan*, LoadedPlan> loaded;
  mutable std::map<Gpu, std::shared_ptr<const DeviceCode>> device_codes;
};

/// What a file says of where its sources are. One that may leave this machine has only their names.
enum class SourcePaths : uint8_t { names_only, whole };

/// The contents of an `.osm` file, and back. See docs/reference/model-file.md.
File model_file(const std::string& name, const ModelState& model,
                SourcePaths paths = SourcePaths::names_only);
Model parse_model(const SharedBytes& file);
/// Whether it is named as one, or starts as one.
bool is_model_file(const std::filesystem::path& path);

}  // namespace opsmith::detail
