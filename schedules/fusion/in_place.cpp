#include "opsmith/schedules/fusion/in_place.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "opsmith/base/text.h"
#include "opsmith/schedules/fusion/assertions.h"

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

void take_inputs_memory(std::vector<Group>& groups, const Tensor& input, const Tensor& result) {
  const bool only_appends = result->kept != 0 && result->as<Map>() != nullptr;
  const bool needs_spare = !only_appends && !can_overwrite(groups, input, result);
  if (needs_spare && result->kept != 0) {
    fail("got a cache `{}` that is still read after it is updated, expected only its update to read it",
         input.name());
  }
  // A tile fusion has formulas of its own, which would not follow.
  for (Group& group : groups) {
    if (write_to(group, result) || (needs_spare && !loads_from(group, result).empty())) {
      group.tile_fusion = nullptr;
    }
  }
  if (needs_spare) {
    const Dim i = new_index("i", result.shape().element_count());
    const Tensor spare = new_buffer(result.name(), result.dtype(), extent_of(i));
    redirect(groups, result, spare);
    groups.push_back({.parallel_axes = {i}, .outer_writes = {{result, i, load(spare, i)}}});
  }
  redirect(groups, input, result);
  // A scatter starts from its input, which is now there already.
  std::erase_if(groups, [&](const Group& group) {
    const std::vector<Write> writes = group.writes();
    return writes.size() == 1 && writes[0].buffer.is(result) &&
           is_load_of(writes[0].value, result, writes[0].offset);
  });
}

}  // namespace

void redirect(std::vector<Group>& groups, const Tensor& from, const Tensor& to) {
  Rewriter rewrite({}, [&](const Expr& node) {
    return node->op == Op::read && tensor_of(node).is(from) ? read(to, node->operands) : node;
  });
  const std::function<Group(Group)> with_new_writes = [&](Group group) {
    if (group.routine) std::ranges::replace(group.routine->buffers, stage_of(from), to, stage_of);
    for (std::vector<Write>* writes : {&group.outer_writes, &group.inner_writes}) {
      for (Write& write : *writes) write.buffer = write.buffer.is(from) ? to : write.buffer;
    }
    return with_parts_changed(std::move(group), with_new_writes);
  };
  for (Group& group : groups) group = with_new_writes(rewritten(std::move(group), rewrite));
}

// A step loads before it stores, so an element may be read by the step that replaces it. Among several
// passes, that step has to be in the last, which it is if it makes the only write.
bool can_overwrite(const std::vector<Group>& groups, const Tensor& input, const Tensor& result) {
  bool is_written = false;
  for (const Group& group : groups) {
    const std::vector<Expr> loads = loads_from(group, input);
    if (is_written && std::ranges::count(group.inputs(), stage_of(input), stage_of) > 0) return false;
    if (const std::optional<Write> write = write_to(group, result); write && !loads.empty()) {
      const auto is_replaced = [&](const Expr& node) { return is_load_of(node, input, write->offset); };
      if (!std::ranges::all_of(loads, is_replaced) ||
          (!group.reduction_axes.empty() && group.writes().size() > 1)) {
        return false;
      }
    }
    const bool writes_it = std::ranges::count(group.outputs(), stage_of(result), stage_of) > 0;
    if (writes_it && (group.step_loop || group.routine) &&
        std::ranges::count(group.inputs(), stage_of(input), stage_of) > 0) {
      return false;
    }
    is_written |= writes_it;
    if (is_written && assertion_of(group)) return false;
  }
  return true;
}

std::vector<std::optional<int>> updated_inputs(const std::vector<Tensor>& inputs,
                                               const std::vector<Tensor>& results) {
  std::vector<std::optional<int>> updates(results.size());
  for (size_t r = 0; r < results.size(); ++r) {
    const std::optional<Tensor>& updated = results[r]->updates;
    for (int i = 0; updated && i < std::ssize(inputs); ++i) {
      if (inputs[i].is(*updated) && std::ranges::count(updates, i) == 0) updates[r] = i;
    }
  }
  return updates;
}

std::vector<Update> updates_among(const std::vector<Tensor>& arguments,
                                  const std::vector<std::optional<int>>& inputs) {
  std::vector<Update> updates;
  auto result = arguments.end() - std::ssize(inputs);
  for (const std::optional<int>& input : inputs) {
    if (input) updates.push_back({arguments[*input], *result});
    ++result;
  }
  return updates;
}

std::vector<Group> update_in_place(std::vector<Group> groups, const std::vector<Update>& updates) {
  for (const auto& [input, result] : updates) take_inputs_memory(groups, input, result);
  return groups;
}

}  // namespace opsmith::detail
