#include "opsmith/importer/translate/joined_sequences.h"

#include <algorithm>

namespace opsmith::detail {

Value JoinedSequence::length(TypedBuilder& builder) const {
  return ends.is_absent() ? builder.size_along(elements, axis) : builder.size_along(ends, 0);
}

Value JoinedSequence::at(TypedBuilder& builder, Value position) const {
  const Value place =
      builder.standard("Reshape", {position, builder.integers(std::vector<int64_t>(is_stacked ? 0 : 1, 1))});
  if (ends.is_absent()) return builder.standard("Gather", {elements, place}, {{"axis", axis}});
  const Value starts =
      builder.standard("Slice", {builder.standard("Concat", {builder.integers({0}), ends}, {{"axis", 0}}),
                                 builder.integers({0}), builder.integers({-1})});
  return builder.standard("Slice", {elements, builder.standard("Gather", {starts, place}),
                                    builder.standard("Gather", {ends, place}), builder.integers({axis})});
}

Value JoinedSequence::all_ends(TypedBuilder& builder) const {
  if (!ends.is_absent()) return ends;
  const Value one = builder.scalar(1);
  return builder.standard("Range", {one, builder.standard("Add", {length(builder), one}), one});
}

JoinedSequence JoinedSequence::appended(TypedBuilder& builder, Value element) const {
  JoinedSequence longer = *this;
  const Value piece =
      is_stacked ? builder.standard("Unsqueeze", {element, builder.integers({axis})}) : element;
  const Attributes along = {{"axis", axis}};
  longer.elements =
      builder.step("Appended", {elements, builder.step("Appendable", {elements, piece}, along)[0]}, along)[0];
  if (is_stacked) return longer;
  const Value end =
      builder.standard("Unsqueeze", {builder.size_along(longer.elements, axis), builder.integers({0})});
  longer.ends = builder.step("Appended", {all_ends(builder), end}, {{"axis", 0}})[0];
  return longer;
}

Value JoinedSequence::concatenated(TypedBuilder& builder, int64_t along, bool is_new_axis) const {
  return builder.step(
      "Rejoined", {elements, ends},
      {{"axis", axis}, {"is_stacked", is_stacked}, {"to", along}, {"new_axis", is_new_axis}})[0];
}

Values JoinedSequence::as_list(TypedBuilder& builder) const {
  constexpr int64_t most_pieces = 1024;
  const auto count = static_cast<int64_t>(
      builder
          .decided(length(builder),
                   "got a sequence whose length is known only at run time, expected a constant one")
          .get(0));
  if (count > most_pieces) fail("got {} pieces, expected at most {}", count, most_pieces);
  Values list;
  for (int64_t i = 0; i < count; ++i) list.push_back(at(builder, builder.scalar(i)));
  return list;
}

SequenceLayout SequenceLayout::for_elements(const std::vector<TensorType>& types,
                                            const std::function<bool(const Dim&)>& may_change) {
  if (types.empty()) fail("got a sequence that stays empty, expected one with a tensor in it");
  const Shape& first = types[0].shape;
  SequenceLayout layout{types[0].dtype, {}, 0, true};
  for (int axis = 0; axis < first.rank(); ++axis) {
    const bool varies = std::ranges::any_of(types, [&](const TensorType& type) {
      return type.shape.rank() != first.rank() || type.shape[axis] != first[axis] ||
             may_change(type.shape[axis]);
    });
    layout.empty_shape.push_back(varies ? 0 : first[axis].constant().value_or(0));
    if (!varies) continue;
    if (!layout.is_stacked) {
      fail("got a sequence whose tensors may differ along two axes, expected one at most");
    }
    layout.axis = axis;
    layout.is_stacked = false;
  }
  if (layout.is_stacked) layout.empty_shape.insert(layout.empty_shape.begin(), 0);
  return layout;
}

JoinedSequence SequenceLayout::joined(TypedBuilder& builder, const Values& list) const {
  JoinedSequence sequence{builder.weight(builder.site.name + "/empty", Array(dtype, empty_shape)), axis,
                          is_stacked, is_stacked ? Value() : builder.integers({})};
  for (const Value& element : list) sequence = sequence.appended(builder, element);
  return sequence;
}

}  // namespace opsmith::detail
