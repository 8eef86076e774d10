#pragma once

// What fusion decides: which stages are computed in which loop.

#include <set>

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

struct Member {
  enum class Role : uint8_t { inlined, stored, update, sort };

  Tensor stage;
  std::vector<Dim> indices;  // In terms of the group's axes. For an update, those within its slice.
  Role role;
  std::vector<Expr> formulas;  // In those terms too: an update's positions, and last the value.
  std::string reason = {};     // Why it is not inlined.
};

/// A group that is still gaining members. Until it has a sweep, all of its axes count as rows.
struct Draft {
  std::vector<Dim> rows;
  std::vector<Dim> sweep;
  std::vector<Member> members;   // Consumers first.
  bool has_contraction = false;  // Then the sweep is that one's alone.
  bool copies_its_image = false;
  bool is_sealed = false;  // It takes no more folds or stores, only maps that feed it.
  std::set<int> nodes;

  std::vector<Dim> axes() const;
};

/// Where a stage is needed: a draft, and indices in terms of its axes.
struct Site {
  size_t group;
  std::vector<Dim> indices;

  bool operator==(const Site&) const = default;
};

std::vector<Dim> without_units(std::vector<Dim> axes);
/// Pairs `own` with `axes` in order, giving 0 to those of extent 1.
std::vector<Dim> paired(std::vector<Dim> own, const std::vector<Dim>& axes);

/// The axes that `indices` use, if they visit each element of the stage exactly once. They may be reshaped.
std::optional<std::vector<Dim>> plain_axes(const Draft& draft, const Tensor& stage,
                                           const std::vector<Dim>& indices);

/// Whether the draft can have these rows, and a sweep of these extents or of a reshape of them. The first to
/// ask decides.
bool try_to_sweep(Draft& draft, const std::vector<Dim>& rows, const std::vector<Dim>& extents);
/// Where the draft's sweep stands in axes that `try_to_sweep` has accepted.
std::vector<Dim> sweep_point(const Draft& draft, const std::vector<Dim>& axes);

/// Cuts in two an axis that `indices` divide, as they do behind a reshape, and returns what stands for it.
std::optional<Substitution> try_to_split(Draft& draft, const std::vector<Dim>& indices);

/// The indices of a read, unless it has to come from memory.
inline std::optional<std::vector<Dim>> site_indices(const Expr& read) {
  return read->may_be_empty ? std::nullopt : static_indices(read);
}

/// Inlines the members into each other, which leaves loads only of what is in memory.
Group finish(const Draft& draft);

}  // namespace opsmith::detail
