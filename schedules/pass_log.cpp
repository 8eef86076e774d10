#include "opsmith/schedules/pass_log.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "opsmith/base/text.h"
#include "opsmith/schedules/ir/printing.h"
#include "opsmith/schedules/ir/verifier.h"
#include "opsmith/schedules/tiles/tile_fusion.h"

namespace opsmith::detail {

namespace {

std::string describe_kernels(const std::vector<FusedKernel>& kernels) {
  BufferNames name_of;
  std::vector<std::string> texts(kernels.size());
  std::ranges::transform(kernels, texts.begin(),
                         [&](const FusedKernel& kernel) { return describe(kernel, name_of); });
  return joined(texts, "\n");
}

}  // namespace

PassLog::PassLog() {
  if (const char* const name = std::getenv("OPSMITH_PRINT_AFTER")) wanted_ = name;
}

std::vector<Tensor> PassLog::after(std::string_view pass, std::vector<Tensor> tensors) {
  record(pass, [&] { return describe_stages(tensors); }, [&] { verify_stages(tensors); });
  return tensors;
}

std::vector<Group> PassLog::after(std::string_view pass, std::vector<Group> groups) {
  record(
      pass, [&] { return describe_kernels(gather_kernels(groups)); },
      [&] { verify_groups(groups, results_, in_place_); });
  return groups;
}

std::vector<FusedKernel> PassLog::after(std::string_view pass, std::vector<FusedKernel> kernels) {
  record(
      pass, [&] { return describe_kernels(kernels); },
      [&] { std::ranges::for_each(kernels, verify_kernel); });
  return kernels;
}

void PassLog::expect(std::vector<Tensor> results, const std::vector<Update>& updates) {
  results_ = std::move(results);
  for (const Update& update : updates) in_place_.push_back(update.result);
}

void PassLog::finish() const {
  if (wanted_.empty() || wanted_ == "all" || std::ranges::count(passes_, wanted_) > 0) return;
  fail("OPSMITH_PRINT_AFTER: got `{}`, expected all, or one of {}", wanted_, joined(passes_));
}

void PassLog::record(std::string_view pass, const std::function<std::string()>& describe,
                     const std::function<void()>& verify) {
  passes_.push_back(pass);
  if (wanted_ == "all" || wanted_ == pass) {
    const std::string text = describe();
    std::cerr << formatted("== after {} ==\n{}\n", pass,
                           text == std::exchange(last_text_, text) ? "No change.\n" : text);
  }
  try {
    if (is_verifying()) verify();
  } catch (const InternalError& error) {
    throw InternalError(formatted("the pass {} broke the IR: {}", pass, error.what()));
  }
}

}  // namespace opsmith::detail
