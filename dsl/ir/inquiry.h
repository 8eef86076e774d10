#pragma once

#include "opsmith/dsl/tensor.h"

namespace opsmith::detail {

/// A tensor of integers, and the symbol that each element binds, or "" for one that is known already.
struct SizeSource {
  Tensor tensor;
  std::vector<std::string> symbols;
};

/// What an operator has asked about its inputs' elements while it made its formula.
struct Inquiry {
  std::string symbol_prefix;
  int symbol_count = 0;
  std::vector<SizeSource> sources;
  // What it failed for want of.
  std::optional<Tensor> wanted_tensor;
  Dim wanted_size;
};

/// While one lives, this thread's questions go to `inquiry`.
class InquiryScope {
 public:
  explicit InquiryScope(Inquiry& inquiry);
  ~InquiryScope();
  InquiryScope(const InquiryScope&) = delete;
  InquiryScope& operator=(const InquiryScope&) = delete;

 private:
  Inquiry* outer_;
};

}  // namespace opsmith::detail
