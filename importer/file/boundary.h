#pragma once

// A graph has only tensors of numbers, so other inputs and outputs are spelled as those:
//
//   declared                         as tensors
//   tensor(string) x                 x, of i64: each string's position in the model's table
//   seq(tensor) x, optional(..) x    x[], the number of tensors or -1 for none; and x[0], x[1], ...
//   an output seq(tensor) x whose    x[all], its tensors joined along x[axis]; and x[ends], where each ends,
//   length is not a constant         unless they are stacked
//   seq(map(key, tensor)) x          x, with a column for each key

#include "opsmith/importer/file/onnx_file.h"

namespace opsmith::detail {

/// Fills in the `strings` and the `spelled_out` of the file's metadata.
void describe_boundary(OnnxFile& file);

inline bool holds_strings(const ValueInfo& info) {
  return info.type.find("tensor(string)") != std::string::npos;
}
inline bool is_sequence(const ValueInfo& info) { return info.type.find("seq(tensor") != std::string::npos; }
inline bool is_optional_value(const ValueInfo& info) { return info.type.starts_with("optional("); }
inline bool is_counted(const ValueInfo& info) { return is_sequence(info) || is_optional_value(info); }

inline std::string count_name(const ValueInfo& info) { return info.name + "[]"; }
/// Its sizes are its own, whatever the declaration calls them.
ValueInfo element_of(const ValueInfo& info, size_t position);
/// The count or the element that has this name, if it is one of `info`'s.
std::optional<ValueInfo> part_named(const ValueInfo& info, const std::string& name);

}  // namespace opsmith::detail
