#pragma once

#include "opsmith/schedules/ir/group.h"

namespace opsmith::detail {

/// For each result, the position of the input that it may overwrite. Of several results, the first gets it.
std::vector<std::optional<int>> updated_inputs(const std::vector<Tensor>& inputs,
                                               const std::vector<Tensor>& results);

struct Update {
  Tensor input;
  Tensor result;
};

/// Those pairs, among `arguments`: the inputs, and then the results.
std::vector<Update> updates_among(const std::vector<Tensor>& arguments,
                                  const std::vector<std::optional<int>>& inputs);

/// Makes the groups read each input from the memory of its result, which starts as a copy of it. If they
/// would overwrite an element too early, or before an assertion that may fail, the result is copied in at the
/// end.
std::vector<Group> update_in_place(std::vector<Group> groups, const std::vector<Update>& updates);

/// Whether the groups are done with each element of `input` by the time that they write the same one of
/// `result`.
bool can_overwrite(const std::vector<Group>& groups, const Tensor& input, const Tensor& result);

/// Makes the groups read and write `to` in place of `from`.
void redirect(std::vector<Group>& groups, const Tensor& from, const Tensor& to);

}  // namespace opsmith::detail
