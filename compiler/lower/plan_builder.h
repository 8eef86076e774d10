#pragma once

#include "opsmith/compiler/lower/fusion_policy.h"
#include "opsmith/compiler/lower/lowered_graph.h"
#include "opsmith/dsl/ir/call.h"

namespace opsmith::detail {

/// Writes a plan a *segment* at a time: the formulas that are stored between one piece of control flow and
/// the next. Ending a segment fuses them, and adds their launches.
class PlanBuilder {
 public:
  PlanBuilder(const Graph& graph, const FusionPolicy& policy, const Precompute& precompute, bool is_for_gpu)
      : graph_(graph), policy_(policy), precompute_(precompute), is_for_gpu_(is_for_gpu) {}

  Plan& plan() { return lowered_.plan; }
  int add_buffer(Buffer buffer);
  int add_constant(Buffer buffer, const Array& elements);

  /// A placeholder of the open segment.
  Tensor load(int buffer, const TensorType& type);
  void store(int buffer, const Tensor& tensor) { results_.emplace_back(tensor, buffer); }
  void add_checks(const std::vector<SizeCheck>& checks);
  void end_segment();

  /// Adds a step after the last segment, and returns its number.
  int add_step(PlanStep step);
  /// Copies `row` to the place in `stack` that `iteration` holds.
  void add_row_store(int row, int iteration, int stack, int node);
  void add_end_store(int piece, int whole, int node);

  /// The checks of what follows count only if a run gets there.
  void enter_branch() { ++depth_; }
  void leave_branch() { --depth_; }

  LoweredGraph finish();

 private:
  Dim bytes_in(int buffer);
  void add_copy(RoutineCall routine, const std::vector<int>& buffers, int node);
  using Positions = std::unordered_map<const Stage*, int>;

  bool try_to_precompute(const Group& group, Positions& positions);
  /// Takes the results of an earlier launch that has done the same work, as each layer of a decoder would do
  /// for its positions. If there is none, the group has to be the next launch.
  bool try_to_reuse(const Group& group, Positions& positions);
  void add_launch(FusedKernel kernel, Positions& positions);

  const Graph& graph_;
  const FusionPolicy& policy_;
  const Precompute& precompute_;
  bool is_for_gpu_;
  LoweredGraph lowered_;
  std::map<const void*, int> constants_;  // By their elements, which the copies of a function's weight share.
  std::set<std::string> bound_symbols_;
  int depth_ = 0;

  // The open segment.
  std::vector<Tensor> inputs_;
  std::map<int, size_t> loaded_;  // Each input's place among those, by its buffer.
  std::vector<int> positions_;    // The inputs' buffers.
  std::vector<std::pair<Tensor, int>> results_;
  std::map<std::vector<int>, std::vector<size_t>> launches_by_inputs_;
};

}  // namespace opsmith::detail
