#pragma once

// The inside of `Tensor`.

#include <variant>

#include "opsmith/base/sizes.h"
#include "opsmith/base/target.h"
#include "opsmith/dsl/ir/combiner.h"
#include "opsmith/dsl/tensor_desc.h"

namespace opsmith::detail {

struct Contents;
struct GivenGradient;

struct Placeholder {
  std::shared_ptr<const Contents> contents;  // What a graph knows of its elements, if anything.
};

/// Elements that lie in the kernel's own object, and are read from there as any buffer is.
struct Table {
  Array elements;
  std::string hash;
};

struct Map {
  Expr value;
};

/// Combines `value` over all of `axes`, in any order. An axis's extent may depend on the stage's indices.
struct Reduce {
  Op combine;
  std::vector<Dim> axes;
  Expr value;
};

/// Combines `value` over the positions along `axis` up to the element's own.
struct Scan {
  Op combine;
  int axis;
  Expr value;
};

/// Starts as `initial`. Then each point of `axes` in turn combines `value` into the slice that `positions`
/// picks along the leading axes, unless one is out of range. `value` uses the indices within the slice too.
struct Scatter {
  std::optional<Op> combine;  // Without one, the slice is replaced.
  Expr initial;
  std::vector<Dim> axes;
  std::vector<Expr> positions;
  Expr value;
};

/// Along the last axis, the positions of the smallest keys in order, with ties by position.
/// `value` is the key: an element of a fence of u32 or u64, with `axes` as its last indices. The first is the
/// position. With a second, a key is several words, of which the first counts most.
struct Sort {
  std::vector<Dim> axes;
  Expr value;
};

/// For [batch, class, rank], the boxes that `non_max_suppression` keeps. Each formula is an element of a
/// tensor that has to be stored as it is.
struct Suppress {
  std::vector<Dim> axes;  // A box, one of its four edges, and one of the two limits.
  Expr value;             // The score, at [batch, class, box].
  Expr edge;              // At [batch, box, edge].
  Expr limit;             // The most overlap, and then the score to exceed.
};

/// Pieces that lie end to end along `axis`, each written in its own index from `axes` instead of the stage's.
struct Join {
  int axis;
  std::vector<Dim> axes;
  std::vector<Expr> pieces;
};

/// An index variable that takes `value`. Where that is outside its extent, nothing is done.
struct CheckedIndex {
  Dim index;
  Expr value;
};

/// What `Reduce` cannot say: a tuple of terms with a combiner, or ranges that differ from one element to the
/// next. Only its `Component`s read it. A sum from `offsets[b]` up to `offsets[b + 1]` has these:
///
///   loaded   first = offsets[b],  count = offsets[b + 1] - first       each cut to fit x
///   axes     k < count
///   terms    x[first + k]
struct GeneralReduce {
  Op combine;  // For one term, if there is no combiner.
  std::shared_ptr<const Combiner> combiner;
  std::vector<CheckedIndex> loaded;  // Always in range.
  std::vector<Dim> axes;
  std::vector<Expr> terms;
};

/// What a recurrence hands to each of its steps: a state, or the position in the sequences.
struct Carried {};

/// A user's `scan`. The stages of its step are like any others, but depend on its `Carried`: see steps.h.
/// Each formula stands for the whole of the tensor that it reads. Only its `Component`s read it.
struct Recurrence {
  std::vector<Dim> axes;  // One, with a point for each step.
  bool is_reversed;
  Expr position;
  std::vector<Expr> first;    // For each state: what it starts as,
  std::vector<Expr> current;  // its `Carried`,
  std::vector<Expr> next;     // and what a step makes of it.
  std::vector<Expr> emitted;
};

/// One result of the stage that `value` reads. Those of a recurrence are its last states, and then what its
/// steps emit, stacked along `axis`.
struct Component {
  Expr value;
  size_t number;
  int axis = 0;
};

/// What the compiler has made of a stage that holds constant weights. See
/// schedules/rewrites/weight_packing.h.
struct WeightLayout {
  bool is_prepacked = false;  // It is a new layout, or a table for a GPU: worth computing at compile time
                              // even if it is larger.
  bool is_in_panels = false;  // As a matmul's B: see schedules/analysis/panels.h.
  int winograd_m = 0;         // Its convolution goes by F(m, 3), unless this is 0.
};

/// See given_gradient.h.
struct GradientMark {
  std::shared_ptr<const GivenGradient> rule;
  bool is_result;  // Or else an input.
  size_t number;
};

struct Stage {
  std::string name;
  Location location = Location::unknown();
  std::optional<ImplMode> impl_mode;  // Without one, it takes the kernel's.
  int node = -1;                      // Of a graph, if it is part of one node's formula.
  DType dtype = f32;
  Shape shape;
  std::vector<Dim> indices;  // An index variable per axis, which the body is written in.
  std::variant<Placeholder, Map, Reduce, Scan, Scatter, Sort, Join, Suppress, GeneralReduce, Carried,
               Recurrence, Component, Table>
      body;
  std::vector<SizeCheck> checks;  // The body's reads are in range only if these hold.
  bool is_fence = false;          // Always stored, and read back from memory.
  WeightLayout weight_layout;
  bool is_rearranged = false;  // It is there for its layout, so it is stored, though maybe a tile at a time.
  bool is_stencil = false;     // Its lanes are to run along its pixels: see schedules/analysis/stencils.h.

  // These count only where the stage is an argument of a kernel.
  Layout layout;
  bool is_laid_out = false;       // The formula chose the layout, so `build_op` keeps it.
  std::optional<Tensor> updates;  // The input whose memory it may take.
  Dim kept;  // If that is shorter: the positions along the first axis that are there already.

  std::optional<std::string> failure;  // For a bool of rank 0 that has to be true: the error if it is not.
  std::vector<Expr> requirements;      // Reads of such stages, which keep them in the formula.

  bool stops_gradient = false;
  std::optional<GradientMark> given_gradient;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&body);
  }
  bool is_placeholder() const { return as<Placeholder>() != nullptr; }
  /// Whether its elements are in memory before the kernel starts.
  bool is_given() const { return is_placeholder() || as<Table>() != nullptr; }
  bool is_routine() const { return as<Sort>() != nullptr || as<Suppress>() != nullptr; }
  /// Whether its formulas only name tensors, which it needs in memory as they are.
  bool reads_whole_tensors() const { return is_routine() || as<Recurrence>() != nullptr; }
  const Reduce* reduction() const { return as<Reduce>(); }

  /// The main formula, of a kind of stage that has one.
  const Expr& value() const;
  /// Every formula, the requirements included.
  std::vector<Expr> formulas() const;
  /// The index variables that the body runs over, besides the stage's own.
  std::vector<Dim> inner_axes() const;
  /// The index variables whose values it loads.
  std::vector<Dim> loaded_indices() const;
};

inline const Stage* stage_of(const Tensor& tensor) { return tensor.operator->(); }
inline Tensor make_tensor(Stage stage) { return Tensor(std::make_shared<const Stage>(std::move(stage))); }

/// An index variable per axis.
std::vector<Dim> new_indices(const std::vector<Dim>& extents, std::string_view name = "i");

/// A read that stands for all of a tensor.
inline Expr whole_read(const Tensor& tensor) { return element(tensor, std::vector<Dim>(tensor.rank())); }

/// The reads in a stage's formula.
std::vector<Expr> reads_of(const Tensor& tensor);
/// Every stage that `results` depend on, themselves included, producers first.
std::vector<Tensor> stages_of(const std::vector<Tensor>& results);

/// Rewrites every formula and inner axis of a stage.
void rewrite_body(Stage& stage, Rewriter& rewrite);

/// Hands `transform` a copy of each stage that already reads the results of its earlier calls, and returns
/// what stands for `tensors`.
std::vector<Tensor> rewrite_stages(std::vector<Tensor> tensors,
                                   const std::function<Tensor(Stage)>& transform);
/// The same, with the original of each. The placeholders in `rewritten` are replaced by what it gives.
std::vector<Tensor> rewrite_stages(std::vector<Tensor> tensors,
                                   std::unordered_map<const Stage*, Tensor> rewritten,
                                   const std::function<Tensor(Stage, const Tensor& original)>& transform);

/// The formula as text, a line or a few per stage.
std::string describe_stages(const std::vector<Tensor>& results);

}  // namespace opsmith::detail
