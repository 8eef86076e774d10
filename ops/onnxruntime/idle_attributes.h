#pragma once

#include "opsmith/dsl/attribute.h"

namespace opsmith::ops::onnx {

/// By operator: the attributes for features that it lacks, each with the value that leaves its feature off.
/// The importer drops those that have that value.
inline std::map<std::string, Attributes, std::less<>>& idle_attributes() {
  static std::map<std::string, Attributes, std::less<>> all;
  return all;
}

}  // namespace opsmith::ops::onnx
