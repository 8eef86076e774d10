#pragma once

// The inside of `Tensor`.

#include <variant>

#include "opsmith/base/sizes.h"
#include "opsmith/base/target.h"
#include "opsmith/dsl/expr_node.h"
#include "opsmith/dsl/tensor_desc.h"

namespace opsmith::detail {

struct Placeholder {
  Format format = Format::ND;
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

struct Stage {
  std::string name;
  Location location = Location::unknown();
  std::optional<ImplMode> impl_mode;  // Without one, it takes the kernel's.
  DType dtype = f32;
  Shape shape;
  std::vector<Dim> indices;  // An index variable per axis, which the body is written in.
  std::variant<Placeholder, Map, Reduce> body;
  std::vector<SizeCheck> checks;  // The body's reads are in range only if these hold.
  bool is_fence = false;          // Always stored, and read back from memory.

  bool is_placeholder() const { return std::holds_alternative<Placeholder>(body); }
  const Reduce* reduction() const { return std::get_if<Reduce>(&body); }
  /// The formula of a map or a reduction.
  const Expr& value() const {
    return reduction() != nullptr ? reduction()->value : std::get<Map>(body).value;
  }
};

inline const Stage* stage_of(const Tensor& tensor) { return tensor.operator->(); }
inline Tensor make_tensor(Stage stage) { return Tensor(std::make_shared<const Stage>(std::move(stage))); }

/// An index variable per axis.
std::vector<Dim> new_indices(const std::vector<Dim>& extents, std::string_view name = "i");

/// The reads in a stage's formula.
std::vector<Expr> reads_of(const Tensor& tensor);
/// Every stage that `results` depend on, themselves included, producers first.
std::vector<Tensor> stages_of(const std::vector<Tensor>& results);

/// The formula as text, a line or a few per stage.
std::string describe_stages(const std::vector<Tensor>& results);

}  // namespace opsmith::detail
