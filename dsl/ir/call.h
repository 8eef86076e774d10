#pragma once

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

using Relation = SizeCheck::Relation;

/// What a sum of products of `input` accumulates in, for a result of `result`.
DType accumulator_dtype(DType input, DType result);

/// A formula that keeps each axis of an NCHW or NHWC tensor in its place gives another such tensor.
Layout layout_passed_on(const Expr& value, const std::vector<Dim>& indices);

/// The reach, in a formula over `shape`. A constant index reaches nothing if that has no elements.
Dim if_any_element(const Reach& reach, const Shape& shape);

/// While one lives, the stages that this thread makes belong to a registered operator: errors name it,
/// and calls that name no mode take its mode.
class NodeScope {
 public:
  /// With `blame`, that line stands in for those inside the operator, which its user did not write.
  NodeScope(std::string name, std::optional<ImplMode> impl_mode, std::optional<Location> blame);
  ~NodeScope();
  NodeScope(const NodeScope&) = delete;
  NodeScope& operator=(const NodeScope&) = delete;

 private:
  friend class Call;
  std::string name_;
  std::optional<ImplMode> impl_mode_;
  std::optional<Location> blame_;
  const NodeScope* outer_;
};

/// One call of the DSL. It checks the arguments, so that all errors have one voice, and then makes the stage,
/// which carries any check that has to wait for the real sizes.
class Call {
 public:
  using Formula = std::function<Expr(const std::vector<Dim>& indices)>;

  Call(std::string name, Location caller, std::optional<ImplMode> impl_mode = std::nullopt);

  template <class... Arguments>
  [[noreturn]] void fail(std::string_view pattern, const Arguments&... arguments) const {
    throw Error(location_, prefix_ + formatted(pattern, arguments...));
  }

  /// Runs `body`, and puts this call's line on any error that has none.
  template <class Body>
  auto blamed(const Body& body) const {
    try {
      return body();
    } catch (const Error& error) {
      if (error.location().known() || std::string_view(error.message()).starts_with(scope_prefix())) throw;
      fail("{}", error.message());
    }
  }

  void check_dtype(std::string_view argument, const Tensor& tensor, const Kinds& kinds) const;
  /// `subject` is evaluated only if it is needed.
  void check_size(const Dim& got, Relation relation, const Dim& expected,
                  const std::function<std::string()>& subject);
  /// None is negative.
  void check_sizes(const std::vector<Dim>& sizes);
  /// The same, and a tensor can have that shape.
  void check_extents(const Shape& shape);
  /// Both check `tensor` against `model`, and say which call would make them agree.
  void check_same_dtype(std::string_view argument, const Tensor& tensor, std::string_view model_name,
                        const Tensor& model) const;
  void check_same_shape(std::string_view argument, const Tensor& tensor, std::string_view model_name,
                        const Tensor& model);

  void check_rank(std::string_view argument, const Tensor& tensor, int rank) const;
  /// `reason` says where `expected` comes from.
  void check_extent(std::string_view argument, const Tensor& tensor, int axis, const Dim& expected,
                    const std::string& reason);
  /// A list has the number of entries that `tensor` calls for.
  void check_count(std::string_view argument, size_t count, int expected, const Tensor& tensor) const;
  void check_at_least(std::string_view argument, const std::vector<int64_t>& values, int64_t least) const;

  /// `message` as this call's errors would put it, for one that is raised when the kernel runs.
  std::string located(const std::string& message) const {
    return detail::located(location_, prefix_ + message);
  }
  /// Its stages become part of a graph's node.
  void set_node(int node) { node_ = node; }
  Location location() const { return location_; }
  std::optional<ImplMode> impl_mode() const { return impl_mode_; }

  /// `axis`, counted from the front.
  int axis(int64_t axis, int rank) const;
  /// A scalar argument, converted to `dtype`. An integer dtype refuses a literal that has a fraction.
  Expr scalar(std::string_view argument, const Expr& value, DType dtype) const;

  /// The NumPy broadcast of two shapes.
  Shape broadcast_shape(const Shape& a, const Shape& b) const;
  /// Where `indices` fall in a shape that broadcasts to theirs.
  std::vector<Dim> broadcast_indices(const Shape& from, const std::vector<Dim>& indices);
  /// The element of `tensor` at `indices` of a shape that it broadcasts to.
  Expr broadcast_element(const Tensor& tensor, const std::vector<Dim>& indices);

  Tensor placeholder(const Shape& shape, DType dtype, const std::string& name, Layout layout);
  /// A stage over `indices` that has no body yet.
  Stage stage(DType dtype, const std::vector<Dim>& indices) const;
  /// A stage with the elements of `tensor`, for the caller to mark.
  Stage copy(const Tensor& tensor) const;
  Tensor map(const Shape& shape, const Formula& formula);
  Tensor map_over(const std::vector<Dim>& indices, const Expr& value);
  /// A stage over `indices` that combines `value` over `axes`. 16-bit floats accumulate in f32.
  Tensor reduce(Op combine, const std::vector<Dim>& indices, const std::vector<Dim>& axes, const Expr& value);
  /// For a stage's `requirements`: all of `condition` holds, or else a run ends with `failure`.
  Expr assertion(const Tensor& condition, std::string failure);

 private:
  void check_reaches(const Expr& formula, const Shape& shape);
  std::string scope_prefix() const { return scope_.empty() ? prefix_ : scope_ + ": "; }

  std::string name_;
  std::string scope_;
  std::string prefix_;
  Location location_;
  std::optional<ImplMode> impl_mode_;
  int node_ = -1;
  std::vector<SizeCheck> checks_;
};

}  // namespace opsmith::detail
