#include "opsmith/runtime/exec/device_code.h"

#include <algorithm>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

Driver& driver_for(const Plan& plan, Gpu gpu) {
  if (!plan.is_for(gpu.kind)) {
    fail("the model has no kernels for it; compile it with --device {}, or if it was, see `explain` for why",
         to_string(gpu.kind));
  }
  return driver_of(gpu);
}

}  // namespace

DeviceCode::DeviceCode(const Plan& plan, Gpu gpu, const std::vector<Array>& constants)
    : gpu_(gpu), driver_(driver_for(plan, gpu)), constants_(constants.size()) {
  std::optional<std::string> refusal;
  for (const Launch* launch : plan.launches()) {
    for (const Variant& variant : launch->variants) {
      if (variant.device == gpu.kind && by_name_.try_emplace(variant.function).second) {
        try {
          by_name_[variant.function] = driver_.load(plan.device_code.at(variant.function), variant.function,
                                                    {1, variant.threads, variant.scratch_bytes.evaluate()});
        } catch (const Error& error) {
          refusal = formatted("it refuses the kernel `{}`: {}",
                              launch->name.empty() ? plan.name : launch->name, error.message());
        }
      }
      kernels_.push_back(has(variant) ? by_name_[variant.function].get() : nullptr);
      for (const int buffer : has(variant) ? std::span(variant.buffers) : std::span<const int>()) {
        const std::optional<int> number = plan.array_at(buffer).constant;
        if (!number || constants_[*number] || constants[*number].size() == 0) continue;
        const auto bytes = static_cast<int64_t>(constants[*number].byte_size());
        constants_[*number] = driver_.allocate(bytes);
        driver_.upload(nullptr, {constants_[*number].get()}, constants[*number].bytes(), bytes);
      }
    }
  }
  if (!refusal) return;
  if (std::ranges::all_of(kernels_, std::logical_not())) fail("{}", *refusal);
  warn_once(formatted("some steps run on the CPU instead of {}, since {}", to_string(gpu), *refusal));
}

void warn_of_fallback(Gpu gpu, const Error& error) {
  warn_once(formatted("the CPU is used instead of {}: {}", to_string(gpu), error.message()));
}

}  // namespace opsmith::detail
