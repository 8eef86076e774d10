#pragma once

#include <unordered_map>

#include "opsmith/base/text.h"
#include "opsmith/dsl/ir/stage.h"

namespace opsmith::detail {

/// Tells apart the buffers that share a name.
class BufferNames {
 public:
  std::string operator()(const Tensor& buffer) {
    const auto [found, is_new] = names_.try_emplace(stage_of(buffer), buffer.name());
    if (is_new && uses_[buffer.name()]++ > 0) found->second += formatted("#{}", uses_[buffer.name()]);
    return found->second;
  }

 private:
  std::unordered_map<const Stage*, std::string> names_;
  std::unordered_map<std::string, int> uses_;
};

}  // namespace opsmith::detail
