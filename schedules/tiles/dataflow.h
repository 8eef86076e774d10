#pragma once

// The drafts as tile fusion sees them: what each reads from memory and stores there, at its logical indices.

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "opsmith/schedules/analysis/estimates.h"
#include "opsmith/schedules/fusion/draft.h"

namespace opsmith::detail {

struct Store {
  /// The draft's parallel axes that one index uses. If they are its digits, they are in order.
  struct Index {
    std::vector<size_t> axes;
    bool has_digits;
  };

  Tensor tensor;
  std::vector<Index> indices;
};

struct Work {
  std::vector<Expr> reads;
  std::vector<Store> stores;
  double cost = 0;  // Of its arithmetic.
  Pattern pattern = Pattern::unclassified;
  std::optional<Matmul> matmul;
  std::vector<Dim> filters;  // If it is a stencil.
  bool may_be_part = false;
  bool multiplies_activations = false;  // It is a matmul, and B is no weight.
};

class Dataflow {
 public:
  /// `groups` are the finished `drafts`, in running order. `constants` are inputs.
  Dataflow(const std::vector<Draft>& drafts, const std::vector<Group>& groups,
           const std::vector<Tensor>& results, const std::vector<Tensor>& constants,
           const Separation& separation, bool is_for_gpu);

  bool is_for_gpu() const { return is_for_gpu_; }

  size_t size() const { return works_.size(); }
  const Draft& draft(size_t i) const { return drafts_[i]; }
  const Group& group(size_t i) const { return groups_[i]; }
  const Work& work(size_t i) const { return works_[i]; }

  double estimate(const Dim& size) const { return detail::estimate(size, batches_); }

  /// In order. A result has one past the last draft.
  std::span<const size_t> readers_of(const Tensor& tensor) const;
  /// Nothing, unless one draft stores all of it.
  std::optional<size_t> writer_of(const Tensor& tensor) const;
  /// Whether it is known at compile time.
  bool is_constant(const Tensor& tensor) const { return constants_.contains(stage_of(tensor)); }

  /// Whether the two may be in one kernel.
  bool may_join(size_t a, size_t b) const;

 private:
  bool is_for_gpu_;
  const std::vector<Draft>& drafts_;
  const std::vector<Group>& groups_;
  const Separation& separation_;
  Batches batches_;
  std::vector<Work> works_;
  std::unordered_set<const Stage*> constants_;
  std::unordered_map<const Stage*, std::vector<size_t>> readers_;
  std::unordered_map<const Stage*, size_t> writers_;
};

}  // namespace opsmith::detail
