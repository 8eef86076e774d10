#pragma once

// A sequence whose length is known only at run time is one tensor, with its elements end to end along an
// axis:
//
//   [f32[2, 5], f32[0, 5], f32[3, 5]]    ->   elements f32[5, 5], along axis 0, with the ends [2, 2, 5]
//   [f32[5], f32[5], f32[5]]             ->   elements f32[3, 5], stacked along axis 0
//
// So its elements may differ in one size at most.

#include "opsmith/importer/translate/typed_builder.h"

namespace opsmith::detail {

struct JoinedSequence {
  Value elements;
  int axis = 0;
  bool is_stacked = false;  // Then an element lacks the axis.
  Value ends = {};          // Without them, each element has one position along the axis.

  Value length(TypedBuilder& builder) const;
  Value all_ends(TypedBuilder& builder) const;
  Value at(TypedBuilder& builder, Value position) const;
  JoinedSequence appended(TypedBuilder& builder, Value element) const;
  /// As `ConcatFromSequence` joins it.
  Value concatenated(TypedBuilder& builder, int64_t along, bool is_new_axis) const;
  /// Its length has to be decided.
  Values as_list(TypedBuilder& builder) const;
};

/// How elements of some types would be joined.
struct SequenceLayout {
  DType dtype;
  std::vector<int64_t> empty_shape;  // Of the joined tensor, with 0 for each size that is no constant.
  int axis;
  bool is_stacked;

  /// `may_change` says whether a size differs from one element to the next, though it is written alike.
  static SequenceLayout for_elements(const std::vector<TensorType>& types,
                                     const std::function<bool(const Dim&)>& may_change);
  JoinedSequence joined(TypedBuilder& builder, const Values& list) const;
};

}  // namespace opsmith::detail
