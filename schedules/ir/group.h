#pragma once

// A group is what fusion makes of stages: one loop over *parallel axes*, each point of which is a *row*, with
// a loop over *reduction axes* inside it. Softmax over f32[64, 1000] is one group:
//
//   for i < 64:                                   parallel_axes
//     reducing over k < 1000                      reduction_axes
//     peak = reduce max of x[1000*i + k]          reductions[0]
//     t = exp(x[1000*i + k] - peak)
//     sum = reduce + of t                         reductions[1]
//     y[1000*i + k] = t / sum                     inner_writes[0]
//
// A map has no reduction axes, and only outer writes. A group says nothing of tiles, vectors or threads.

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

// Memory is flat from here on. A read's first operand is its offset in elements, as a size. A second operand,
// if there is one, is a further offset that depends on data.

struct Write {
  Tensor buffer;
  Dim offset;
  Expr value;
  bool is_prefetch =
      false;  // Then it only asks for the memory, which may not exist, `value` elements further on.
};

inline Expr load(const Tensor& buffer, const Dim& offset) { return read(buffer, {offset}); }
std::vector<Write> rewritten(std::vector<Write> writes, Rewriter& rewrite);
std::vector<Expr> values_of(const std::vector<Write>& writes);

/// Memory or registers that a schedule introduces.
Tensor new_buffer(const std::string& name, DType dtype, const Dim& elements);

/// A node that stands for the result of a reduction.
inline Expr new_total(DType dtype) { return read(new_buffer("total", dtype, 1), {}); }

/// The points that `axes` have between them.
inline Dim count_of(const std::vector<Dim>& axes) { return product_of(extents_of(axes)); }

/// Combines `value` over a group's reduction axes. `total` is the node that stands for the result in later
/// expressions.
struct Reduction {
  Op combine;
  Expr value;
  Expr total;
  bool is_scan = false;  // Then the total is that of the points so far. Its group has no other reduction.
  /// In place of `combine`. The reductions of one tuple follow each other, and this is each one's place
  /// there.
  std::shared_ptr<const Combiner> combiner = nullptr;
  size_t component = 0;

  Expr identity(DType dtype) const;
  /// Wide enough that a long sum keeps growing.
  DType long_total_dtype() const;
};

/// What each reduction makes of its entries in the two lists.
std::vector<Expr> combined_values(const std::vector<Reduction>& reductions, std::span<const Expr> earlier,
                                  std::span<const Expr> later);

/// A launch of one of the runtime's own routines, which writes its last buffer.
struct RoutineCall {
  std::string name;
  std::vector<Tensor> buffers;
  std::vector<Dim> sizes;
  Dim tasks;
  Dim scratch_bytes;
};

/// What kind of loop a group is. It does not depend on the target, and picks the rule that schedules the
/// group.
enum class Pattern : uint8_t {
  unclassified,
  routine,
  stencil,
  matmul,
  scatter,
  scan,
  transpose,
  map,
  window,
  short_reduction,
  column_reduction,
  row_reduction,
  recurrence,
};

/// A contraction, read as `C[batch, m, n] = sum over k of A[batch, m, k] * B[batch, k, n]`. Each letter but N
/// may be several axes. For a convolution with constant filters, M is the pixels, N the filters, and K the
/// window and the channels.
struct Matmul {
  Expr a;        // The operand that is broadcast, an element at a time.
  Expr b;        // The operand that is loaded in vectors along N.
  Expr product;  // The two, as the formula multiplies them.
  std::vector<Dim> batch;
  std::vector<Dim> m;  // Empty for a matrix-vector product.
  Dim n;
  std::vector<Dim> k;
  bool b_is_packed = false;  // It lies in panels already: see analysis/panels.h.
  bool is_pairwise = false;  // Then `product` is some other formula of A and B, such as |a - b|,
  Op combine = Op::add;      // and this may be min or max.

  Expr total = 0;               // What stands for an element of C,
  std::vector<Write> epilogue;  // in these.
  std::optional<Dim> threaded_axis;

  Dim m_extent() const { return count_of(m); }
  const Dim& n_extent() const { return extent_of(n); }
};

/// Makes a part of a `TileFusion` run only where `holds` is true, which may read only scratch memory.
struct Condition {
  Expr holds;
  std::vector<Dim> for_each = {};   // Loops that go outside the test.
  Dim lane = new_index("lane", 1);  // It is enough that it holds in one.
};

struct StepLoop;
struct TileFusion;

/// Stages that share one parallel loop, with all that passes between them kept in registers and L1.
struct Group {
  std::vector<Dim> parallel_axes;
  std::vector<Dim> reduction_axes;
  std::vector<Reduction> reductions;  // Each may use the totals of those before it.
  std::vector<Write> outer_writes;    // Once per row.
  std::vector<Write> inner_writes;    // Once per row and point of the reduction axes.

  std::vector<CheckedIndex> loaded_indices;  // Once per row, before all else. They are in range.

  /// With these, the group is a scatter: the points of the reduction axes are updates, taken in order.
  std::optional<std::vector<CheckedIndex>> scatter_indices;
  std::optional<RoutineCall> routine;  // Instead of all of the above.
  /// With this, the group is a recurrence: each row is a block of its state, and the reduction axis its
  /// steps.
  std::shared_ptr<const StepLoop> step_loop;

  std::optional<Dim> threaded_axis;  // The one that a user wants the threads to share.

  bool is_stencil = false;  // As the stage of its reduction is.

  // `classified` records these, and `rewritten` drops them.
  Pattern pattern = Pattern::unclassified;
  std::shared_ptr<const Matmul> matmul;

  /// Shared with the groups that it can run together with, until they are gathered into a `FusedKernel`.
  std::shared_ptr<const TileFusion> tile_fusion;
  std::optional<Condition> condition;
  /// A part that checks the data for the others, or stands in for them where that check fails. Knobs pass it
  /// by.
  bool is_guard = false;

  std::vector<int> nodes;      // Those of a graph whose stages it computes, in order.
  bool packs_weights = false;  // Then it should run at compile time, even if its outputs are the larger.
  /// Why each stage that it writes is not computed where it is read.
  std::vector<std::pair<Tensor, std::string>> reasons;

  bool is_map() const { return reduction_axes.empty() && reductions.empty(); }
  bool is_scan() const { return !reductions.empty() && reductions[0].is_scan; }
  /// Whether its reduction axes have to be taken in order.
  bool is_sequential() const { return scatter_indices || step_loop || is_scan(); }
  bool has_combiner() const;

  std::vector<Expr> values() const;
  std::vector<Write> writes() const;
  /// The buffers that it reads, tables aside, and those that it writes, each once.
  std::vector<Tensor> inputs() const;
  std::vector<Tensor> outputs() const;
};

/// What a recurrence does for each block of its state.
struct StepLoop {
  std::vector<Group> before;
  std::vector<Group> step;
  std::vector<Group> after;
  std::vector<Tensor> scratch;  // The state, and all that passes between the parts.
  /// Each part is to be a launch of its own, which all of the threads share. There is then only one block.
  bool is_launched = false;

  std::vector<Group> all_parts() const;
};

/// The group with each part of its `step_loop`, if it has one, replaced by what `change` makes of it.
Group with_parts_changed(Group group, const std::function<Group(Group)>& change);

/// Groups that cannot share a loop, such as a convolution and a pooling, run one after another on each block
/// of their data. What passes between them then stays in the task's scratch memory.
///
///   parallel grid:
///     setup
///     for block_axes:
///       parts
struct TileFusion {
  std::string rule;  // By default, it is named for those of its parts.
  std::vector<Dim> grid;
  std::vector<Group> setup;
  std::vector<Dim> block_axes;
  std::vector<Group> parts;
  std::vector<CheckedIndex>
      loaded_indices;  // From what the first part writes, for the others. They are in range.
  std::vector<Tensor> scratch;
  std::optional<Group> prologue;  // A kernel that has to run first, and that only the parts read.
  std::vector<Group> sequel;      // Kernels that run after it, and finish its work.
  bool are_siblings = false;      // Then it has only parts, whose own tasks make its grid: see siblings.h.
  bool is_for_slow_bytes =
      false;  // Where one instruction adds up four products of bytes, its group is faster.
  /// It suits the sizes and threads for which this is not negative.
  Dim when;
  std::shared_ptr<const TileFusion> otherwise;  // Without one, the groups then run one by one.
  size_t group_count = 0;                       // Of those that it stands for.

  std::vector<Group> all_parts() const;
};

/// The work of one launch: a group, or several and the way to run them together.
struct FusedKernel {
  std::vector<Group> groups;
  std::optional<TileFusion> tile_fusion = std::nullopt;

  // For the parts of a recurrence whose steps are launched.
  bool shares_outputs = false;                      // With other launches, so it has to run, and just here.
  std::optional<Tensor> opens_loop = std::nullopt;  // The launches after it repeat while this bool holds,
  bool closes_loop = false;                         // up to this one.
};

/// Why the stages of two different nodes of a graph may not share a kernel, if they may not.
using Separation = std::function<std::optional<std::string>(int node, int other)>;

/// Constants that these formulas make are computed at compile time, if they grow by no more than this.
int64_t most_bytes_gained(const std::vector<Expr>& values);

/// Rewrites every formula and offset.
Group rewritten(Group group, Rewriter& rewrite);

/// Substitutes into the formulas, the offsets and the reduction axes' extents. The caller updates the lists
/// of axes.
Group substituted(Group group, const Substitution& substitution);

/// A stage's read, as a load from flat memory.
Expr flat_load(const Expr& read);

/// `a * b + sum`, in one rounding or two. LLVM takes a float result of this to be finite, so it has to pass
/// through memory that LLVM cannot see into before anything else uses it. See `hidden_zero`.
Expr product_added(const Expr& a, const Expr& b, const Expr& sum);

/// The loads from memory among `values`.
std::vector<Expr> loads_in(const std::vector<Expr>& values);

/// The work of one evaluation, roughly in vector instructions.
int cost_of(const std::vector<Expr>& values);

}  // namespace opsmith::detail
