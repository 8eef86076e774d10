#pragma once

#include <span>

#include "opsmith/base/metadata.h"
#include "opsmith/runtime/kernel.h"

namespace opsmith {

namespace detail {
struct ModelState;
}

/// A compiled graph: weights, and kernels for one or more targets. It never changes, and its copies and all
/// of its sessions, on any threads, share its weights and its code.
class Model {
 public:
  /// Maps a file that `save` wrote, and checks it for damage. It holds machine code, so it must come from
  /// someone trusted. While the model lives, the file may be replaced or deleted, but not written to.
  static Model load(const std::filesystem::path& path, Location caller = {});
  /// The same for a file's contents, which it copies.
  static Model import(std::span<const std::byte> contents, Location caller = {});
  /// If it fails, an earlier file stays as it was.
  void save(const std::filesystem::path& path, Location caller = {}) const;

  std::vector<Parameter> inputs() const;
  std::vector<Parameter> outputs() const;
  std::vector<Target> targets() const;
  const ModelMetadata& metadata() const;
  /// The launches in its plan, with those of every branch and loop counted once.
  int kernel_count() const;

  explicit Model(std::shared_ptr<const detail::ModelState> state) : state_(std::move(state)) {}
  const detail::ModelState* operator->() const { return state_.get(); }

 private:
  std::shared_ptr<const detail::ModelState> state_;
};

}  // namespace opsmith
