#pragma once

#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

// From here on memory is flat. A read's first operand is its offset in elements, as a size, and a second
// operand, if there is one, is a further offset that depends on data.

struct Write {
  Tensor buffer;
  Dim offset;
  Expr value;
  bool is_prefetch = false;  // Then it writes nothing, and only asks for the memory, which may not exist.
};

inline Expr load(const Tensor& buffer, const Dim& offset) { return read(buffer, {offset}); }
std::vector<Write> rewritten(std::vector<Write> writes, Rewriter& rewrite);
std::vector<Expr> values_of(const std::vector<Write>& writes);

/// Memory or registers that a schedule introduces.
Tensor new_buffer(const std::string& name, DType dtype, const Dim& elements);

/// A reduction over a group's sweep. `total` is the node that stands for its result in later expressions.
struct Fold {
  Op combine;
  Expr value;
  Expr total;
  bool is_running = false;  // Then the total is that of the points so far. Its group has no other fold.
};

/// An index variable that takes its value from data. Where that is out of its range, nothing is done.
struct Choice {
  Dim index;
  Expr value;
};

/// A launch of one of the runtime's own routines, which writes its last buffer.
struct RoutineCall {
  std::string name;
  std::vector<Tensor> buffers;
  std::vector<Dim> sizes;
  Dim tasks;
  Dim scratch_bytes;
};

/// Makes a part of a sequence run once for each value of `index` at which `holds` is true, and for no other.
struct Condition {
  Dim index;
  Expr holds;
};

struct Sequence;

/// Constants that grow by no more than this are worked out beforehand.
inline constexpr int64_t small_constant_bytes = 1 << 16;

/// Stages that share one parallel loop, with all that passes between them kept in registers and cache.
///
/// Rows are independent of each other. Within a row, every fold runs over the same sweep, and may use the
/// totals of the folds before it. Softmax has two folds and a point write; a map has only row writes.
struct Group {
  std::vector<Dim> rows;
  std::vector<Dim> sweep;
  std::vector<Fold> folds;
  std::vector<Write> row_writes;    // Once per row.
  std::vector<Write> point_writes;  // Once per row and point of the sweep.

  /// With these, the group is a scatter: the sweep's points take turns, and each chooses where it writes.
  std::optional<std::vector<Choice>> choices;
  std::optional<RoutineCall> routine;  // Instead of all the rest.

  std::optional<Dim> parallel;  // The row that a user wants shared among the threads.

  std::shared_ptr<const Sequence> sequence;  // Shared with the groups that it can run together with.
  std::optional<Condition> condition;        // Only in a part of a sequence. It reads only scratch memory.
  /// A part that checks the data for the others, or stands in for them where that check fails. The knobs
  /// are not for it, so it is no part of the structure that tuning records are filed under.
  bool is_guard = false;

  std::vector<int> nodes;         // Those of a graph whose stages it computes, in order.
  bool lays_out_weights = false;  // Then it should run beforehand, even if its outputs are the larger.
  /// Why each stage that it writes is not computed where it is read.
  std::vector<std::pair<Tensor, std::string>> reasons;

  std::vector<Expr> values() const;
  std::vector<Write> writes() const;
  /// The buffers that it reads and those that it writes, each once.
  std::vector<Tensor> inputs() const;
  std::vector<Tensor> outputs() const;
};

/// Groups that cannot share a loop, such as a convolution and a pooling, but can take turns on one block of
/// their data at a time. What passes between them then stays in the task's own memory.
struct Sequence {
  std::string rule;          // By default, it is named for those of its parts.
  std::vector<Dim> grid;     // It picks a task.
  std::vector<Group> setup;  // What a task does once.
  std::vector<Dim> turns;    // These pick a block within the task.
  std::vector<Group> parts;  // The work on that block.
  std::vector<Tensor> scratch;
  /// It suits the sizes and threads for which this is not negative.
  Dim when;
  std::shared_ptr<const Sequence> otherwise;  // Without one, the groups then run one by one.
  size_t group_count = 0;                     // Of those that it stands for.

  std::vector<Group> all_parts() const;
};

/// Rewrites every formula and offset.
Group rewritten(Group group, Rewriter& rewrite);

/// Substitutes into the formulas, the offsets and the sweep's extents. The caller updates the lists of axes.
Group substituted(Group group, const Substitution& substitution);

/// Merges axes that all tensors lay out as one, and splits those that an index divides, so that inner loops
/// are long and have no division in them.
Group simplify_axes(Group group);

/// A size that divides the axis's extent, and that one of `dims` divides the axis by.
std::optional<Dim> divisor_of(const Dim& axis, const std::vector<Dim>& dims);

/// `a * b + sum`, in one rounding or two. LLVM takes a float result of this to be finite, so it has to pass
/// through memory that LLVM cannot see into before anything else uses it. See `hidden_zero`.
Expr product_added(const Expr& a, const Expr& b, const Expr& sum);

/// The loads from memory among `values`.
std::vector<Expr> loads_in(const std::vector<Expr>& values);

/// The work of one evaluation, in the units of `OpTraits::cost`.
int cost_of(const std::vector<Expr>& values);

}  // namespace opsmith::detail
