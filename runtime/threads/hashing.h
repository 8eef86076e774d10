#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "opsmith/base/array.h"

namespace opsmith::detail {

inline std::string_view bytes_of(const Array& array) {
  return {static_cast<const char*>(array.bytes()), array.byte_size()};
}

/// `content_hash` for many bytes: it works on all threads, and leaves no mapped file resident. Model files
/// store it, so docs/reference/model-file.md defines it.
std::string hash_of_parts(const std::vector<std::string_view>& parts);

}  // namespace opsmith::detail
