#pragma once

// Constant weights are laid out at compile time as their kernels read them best. Each new layout is a stage
// with a `WeightLayout`, which later passes go by.

#include <algorithm>
#include <map>
#include <unordered_set>

#include "opsmith/schedules/analysis/inlining.h"

namespace opsmith::detail {

struct LayoutOptions {
  std::vector<bool> is_constant;  // For each input. Those come first among the tensors, and then the results.
  Separation separation;
  bool is_for_gpu = false;  // Its rules know neither stencils nor Winograd's method.
};

struct PackedWeights {
  Dim n;
  double relative_cost;  // Of the contraction, beside a direct sum.
};

/// A shorter axis does not repay being the one that the lanes run along.
inline constexpr int64_t fewest_lanes = 4;

template <class T>
std::vector<T> with_last(std::vector<T> items, int axis) {
  std::rotate(items.begin() + axis, items.begin() + axis + 1, items.end());
  return items;
}

/// It has to be shown each stage, producers first.
class WeightPacker {
 public:
  WeightPacker(const std::vector<Tensor>& tensors, const LayoutOptions& options);

  /// What stands for the stage, if it is a constant input or is computed from constants alone.
  std::optional<Tensor> as_constant(Stage stage, const Tensor& original, bool is_argument);
  bool is_constant_read(const Expr& node) const;

  /// If the stage is a sum of products with one constant factor, this packs that as B.
  std::optional<PackedWeights> pack(Stage& stage);

  /// Puts a stencil's image first in its product, and lays constant weights out in the order that it reads
  /// them.
  void order_for_stencil(Stage& stage);
  /// Lays the weights of a window out so that they too are contiguous along the lanes.
  void transpose_to_lanes(Stage& stage, const Dim& lanes);

 private:
  bool is_constant(const Stage& stage) const;
  bool reads_only_weights(const Expr& value, bool widened_too = false) const;
  Expr from_weights(const Expr& value, const Stage& reader) const;
  bool is_weight(const Expr& factor) const;
  Tensor stored(const Stage& reader, const std::vector<Dim>& indices, const Expr& value, WeightLayout layout);
  Expr with_channels_last(const Stage& reader, const Expr& image, const Dim& channel);
  Expr risks_of(const Expr& packed);

  const LayoutOptions& options_;
  std::unordered_set<const Stage*> given_constants_;

  // The rest are by rewritten stages, which `kept_` keeps alive.
  std::vector<Tensor> kept_;
  std::unordered_set<const Stage*> constants_;
  std::unordered_set<const Stage*> widened_;           // Maps of constants that are too large to store.
  std::map<std::pair<bool, int>, SharedMaps> shared_;  // By whether they are in panels, and their Winograd m.
  SharedMaps transposed_images_;
  std::unordered_map<const Stage*, Tensor> risks_;  // By the panels.
};

}  // namespace opsmith::detail
