#pragma once

// Writes a recurrence's step again as a formula of its own, for one block of the state, in which the position
// and the block are plain index variables. With blocks of 64 along d, and that axis moved last:
//
//   next[d, n] = exp(dt[d] * a[d, n]) * state[d, n]          dt[d] = dts[position, d]
//   next[n, i] = exp(dt[i] * local[n, i]) * state[n, i]      dt[i] = dts[t, 64*block + i]
//                                                            local[n, i] = a[64*block + i, n], before the steps
//
// A last block that overhangs repeats its last point.

#include <map>
#include <unordered_set>

#include "opsmith/schedules/fusion/step_blocks.h"
#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct StepContext {
  const Steps& steps;
  const Separation& separation;
  std::function<bool(const Tensor&)> is_read_once;
};

class StepSlicer {
 public:
  StepSlicer(const Recurrence& loop, const StepBlocks& blocks, const StepContext& context, Dim position)
      : loop_(loop), blocks_(blocks), context_(context), position_(std::move(position)) {}

  /// The block of the tensor that `read` reads, which has the axes of a component. It is a stage that no
  /// earlier call has returned.
  Tensor block_of(const Expr& read, size_t component);
  Tensor first_state(size_t number);
  /// The placeholder from which the step reads a state.
  Tensor state(size_t number) { return sliced(tensor_of(loop_.current[number]), cuts_of(number)); }

  /// Stages that the steps read, and that have to be stored before the first.
  const std::vector<Tensor>& locals() const { return locals_; }
  /// The other placeholders of the new formulas, each with the tensor that it stands for.
  const std::vector<std::pair<Tensor, Tensor>>& stand_ins() const { return stand_ins_; }

  /// The map that writes a block to its place in `result`, at the position along `stacked` if it has one.
  Group writer(const Tensor& block, size_t component, const Tensor& result, std::optional<int> stacked) const;

 private:
  using Cuts = std::vector<int>;  // A tensor's axis for each of the blocks.

  Cuts cuts_of(size_t component) const;
  Tensor sliced(const Tensor& stage, const Cuts& cuts);
  Stage with_cuts(Stage stage, const Cuts& cuts);
  Expr from_outside(const Expr& read, const Stage& reader, const std::optional<Dim>& lane);
  Tensor stand_in(const Tensor& tensor);
  Tensor own(Stage stage);

  template <class T>
  std::vector<T> in_new_order(std::vector<T> items, const Cuts& cuts) const;

  const Recurrence& loop_;
  const StepBlocks& blocks_;
  const StepContext& context_;
  Dim position_;
  bool is_before_steps_ = false;
  std::map<std::pair<const Stage*, Cuts>, Tensor> sliced_;
  std::unordered_map<const Stage*, Tensor> own_;
  std::unordered_set<const Stage*> returned_;
  std::vector<Tensor> locals_;
  std::vector<std::pair<Tensor, Tensor>> stand_ins_;
};

}  // namespace opsmith::detail
