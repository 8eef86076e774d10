#pragma once

// What fusion decides: which stages are computed in which loop.

#include "opsmith/schedules/group.h"

namespace opsmith::detail {

struct Member {
  enum class Role : uint8_t { inlined, stored, update, sort };

  Tensor stage;
  std::vector<Dim> indices;  // In terms of the group's axes. For an update, those within its slice.
  Role role;
  std::vector<Expr> formulas;  // In those terms too: an update's positions, and last the value.
};

/// A group that is still gaining members. Until it has a sweep, all of its axes count as rows.
struct Draft {
  std::vector<Dim> rows;
  std::vector<Dim> sweep;
  std::vector<Member> members;   // Consumers first.
  bool has_contraction = false;  // Then the sweep is that one's alone.
  bool is_sealed = false;        // It takes no more folds or stores, only maps that feed it.
};

/// The indices of a read, unless it has to come from memory.
inline std::optional<std::vector<Dim>> site_indices(const Expr& read) {
  return read->may_be_empty ? std::nullopt : static_indices(read);
}

/// Inlines the members into each other, which leaves loads only of what is in memory.
Group finish(const Draft& draft);

}  // namespace opsmith::detail
