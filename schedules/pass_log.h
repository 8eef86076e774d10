#pragma once

#include "opsmith/schedules/fusion/in_place.h"

namespace opsmith::detail {

/// Sees what each pass leaves, and hands it on. It prints that where `OPSMITH_PRINT_AFTER` names the pass or
/// is `all`, and with `OPSMITH_VERIFY` it runs the verifier.
class PassLog {
 public:
  PassLog();

  std::vector<Tensor> after(std::string_view pass, std::vector<Tensor> tensors);
  std::vector<Group> after(std::string_view pass, std::vector<Group> groups);
  std::vector<FusedKernel> after(std::string_view pass, std::vector<FusedKernel> kernels);

  /// What the groups have to write, and those of them that may start with an input's elements.
  void expect(std::vector<Tensor> results, const std::vector<Update>& updates);

  /// Throws if the variable has named no pass.
  void finish() const;

 private:
  void record(std::string_view pass, const std::function<std::string()>& describe,
              const std::function<void()>& verify);

  std::string wanted_;
  std::vector<std::string_view> passes_;
  std::string last_text_;
  std::vector<Tensor> results_;
  std::vector<Tensor> in_place_;
};

}  // namespace opsmith::detail
