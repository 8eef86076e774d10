#pragma once

// What fusion decides: which stages are computed in which loop.

#include <set>

#include "opsmith/schedules/analysis/axes.h"

namespace opsmith::detail {

struct Member {
  enum class Role : uint8_t { inlined, stored, update, routine };

  Tensor stage;
  std::vector<Dim> indices;  // In terms of the group's axes. For an update, those within its slice.
  Role role;
  std::vector<Expr> formulas;  // In those terms too: an update's positions, and last the value; or a tuple's.
  std::string reason = {};     // Why it is not inlined.
};

/// A group that is still gaining members. Until it has a reduction, all of its axes count as parallel.
struct Draft {
  std::vector<Dim> parallel_axes;
  std::vector<Dim> reduction_axes;
  std::vector<Member> members;   // Consumers first.
  bool has_contraction = false;  // Then the reduction axes are that one's alone.
  bool is_winograd = false;      // Then the contraction works on a copy of its image.
  std::vector<Dim> pixel_axes;   // If it is a stencil, which does so too.
  bool is_sealed = false;        // It takes no more reductions or stores, only maps that feed it.
  std::set<int> nodes;
  std::shared_ptr<const Group> finished;  // A recurrence's, whose step has drafts of its own.

  std::vector<Dim> axes() const;
};

/// Where a stage is needed: a draft, and indices in terms of its axes.
struct Site {
  size_t group;
  std::vector<Dim> indices;

  bool operator==(const Site&) const = default;
};

/// Pairs `own` with `axes` in order, giving 0 to those of extent 1.
std::vector<Dim> paired(std::vector<Dim> own, const std::vector<Dim>& axes);

/// The axes that `indices` use, if they visit each element of the stage exactly once. They may be reshaped.
std::optional<std::vector<Dim>> plain_axes(const Draft& draft, const Tensor& stage,
                                           const std::vector<Dim>& indices);

/// Whether the draft can have these parallel axes, and reduction axes of these extents or of a reshape of
/// them. The first to ask decides.
bool try_to_reduce_over(Draft& draft, const std::vector<Dim>& parallel_axes, const std::vector<Dim>& extents);
/// Where the draft's reduction axes stand in those that `try_to_reduce_over` has accepted.
std::vector<Dim> reduction_point(const Draft& draft, const std::vector<Dim>& axes);

/// Cuts in two an axis that `indices` divide, as they do behind a reshape, and returns what stands for it.
std::optional<Substitution> try_to_split(Draft& draft, const std::vector<Dim>& indices);

/// Inlines the members into each other, which leaves loads only of what is in memory.
Group finish(const Draft& draft);

}  // namespace opsmith::detail
