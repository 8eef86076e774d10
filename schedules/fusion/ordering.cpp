#include "opsmith/schedules/fusion/ordering.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

std::optional<Write> write_to(const Group& group, const Tensor& buffer) {
  for (const Write& write : group.writes()) {
    if (write.buffer.is(buffer)) return write;
  }
  return std::nullopt;
}

std::vector<Expr> loads_from(const Group& group, const Tensor& buffer) {
  std::vector<Expr> loads = loads_in(group.values());
  std::erase_if(loads, [&](const Expr& node) { return !tensor_of(node).is(buffer); });
  return loads;
}

bool is_load_of(const Expr& node, const Tensor& buffer, const Dim& offset) {
  return node->op == Op::read && tensor_of(node).is(buffer) && node->operands.size() == 1 &&
         node->operands[0]->size == offset;
}

void redirect(std::vector<Group>& groups, const Tensor& from, const Tensor& to) {
  Rewriter rewrite({}, [&](const Expr& node) {
    return node->op == Op::read && tensor_of(node).is(from) ? read(to, node->operands) : node;
  });
  for (Group& group : groups) {
    group = rewritten(std::move(group), rewrite);
    for (std::vector<Write>* writes : {&group.row_writes, &group.point_writes}) {
      for (Write& write : *writes) write.buffer = write.buffer.is(from) ? to : write.buffer;
    }
  }
}

/// A step loads before it stores, so an element may be read by the step that replaces it. Among several
/// passes, that step has to be in the last, which it is if it makes the only write.
bool can_overwrite(const std::vector<Group>& groups, const Tensor& input, const Tensor& result) {
  bool is_written = false;
  for (const Group& group : groups) {
    const std::vector<Expr> loads = loads_from(group, input);
    if (is_written && !loads.empty()) return false;
    if (const std::optional<Write> write = write_to(group, result); write && !loads.empty()) {
      const auto is_replaced = [&](const Expr& node) { return is_load_of(node, input, write->offset); };
      if (!std::ranges::all_of(loads, is_replaced) || (!group.sweep.empty() && group.writes().size() > 1)) {
        return false;
      }
    }
    is_written |= write_to(group, result).has_value();
    if (is_written && assertion_of(group)) return false;
  }
  return true;
}

}  // namespace

std::optional<Tensor> assertion_of(const Group& group) {
  for (const Write& write : group.row_writes) {
    if (write.buffer->failure) return write.buffer;
  }
  return std::nullopt;
}

void hoist_assertions(std::vector<Group>& groups) {
  std::unordered_set<const Stage*> needed;
  std::vector<Group> early;
  std::vector<Group> late;
  for (Group& group : groups | std::views::reverse) {
    const auto is_needed = [&](const Tensor& buffer) {
      return buffer->failure || needed.contains(stage_of(buffer));
    };
    const bool is_early = std::ranges::any_of(group.outputs(), is_needed);
    for (const Tensor& buffer : is_early ? group.inputs() : std::vector<Tensor>()) {
      needed.insert(stage_of(buffer));
    }
    (is_early ? early : late).push_back(std::move(group));
  }
  groups.assign(early.rbegin(), early.rend());
  groups.insert(groups.end(), late.rbegin(), late.rend());
}

void update_in_place(std::vector<Group>& groups, const Tensor& input, const Tensor& result) {
  const bool only_appends = result->kept != 0 && result->as<Map>() != nullptr;
  const bool needs_spare = !only_appends && !can_overwrite(groups, input, result);
  if (needs_spare && result->kept != 0) {
    fail("got a cache `{}` that is still read after it is updated, expected only its update to read it",
         input.name());
  }
  // A sequence has formulas of its own, which would not follow.
  for (Group& group : groups) {
    if (write_to(group, result) || (needs_spare && !loads_from(group, result).empty())) {
      group.sequence = nullptr;
    }
  }
  if (needs_spare) {
    const Dim i = new_index("i", result.shape().element_count());
    const Tensor spare = new_buffer(result.name(), result.dtype(), extent_of(i));
    redirect(groups, result, spare);
    groups.push_back({.rows = {i}, .row_writes = {{result, i, load(spare, i)}}});
  }
  redirect(groups, input, result);
  // A scatter starts from its input, which is now there already.
  std::erase_if(groups, [&](const Group& group) {
    const std::vector<Write> writes = group.writes();
    return writes.size() == 1 && writes[0].buffer.is(result) &&
           is_load_of(writes[0].value, result, writes[0].offset);
  });
}

}  // namespace opsmith::detail
