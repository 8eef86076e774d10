#include "opsmith/runtime/size_uses.h"

#include "opsmith/base/algebra.h"

namespace opsmith::detail {
namespace {

SizeUses::Set bit_at(const Sizes& sizes, Sizes::const_iterator size) {
  return SizeUses::Set{1} << (std::distance(sizes.begin(), size) % 64);
}

}  // namespace

SizeUses::SizeUses(const Plan& plan, const Sizes& sizes) {
  const auto used_by = [&](const std::vector<Dim>& dims) {
    Set used = 0;
    for (const Dim& dim : dims) {
      for_each_atom(dim, [&](const AtomPtr& atom) {
        if (atom->is_leaf()) used |= bit_at(sizes, sizes.find(atom->text));
      });
    }
    return used;
  };
  for (const SizeCheck& check : plan.checks) checks.push_back(used_by({check.got, check.expected}));
  for (const Parameter& parameter : plan.parameters) arrays.push_back(used_by(parameter.shape));
  for (const Buffer& buffer : plan.buffers) arrays.push_back(used_by(buffer.shape));
  for (const PlanStep& step : plan.steps) {
    Set& used = steps.emplace_back();
    const auto* launch = std::get_if<Launch>(&step);
    for (const Variant& variant :
         launch != nullptr ? std::span(launch->variants) : std::span<const Variant>()) {
      used |= used_by(variant.sizes) | used_by({variant.when, variant.tasks, variant.scratch_bytes});
    }
  }
}

SizeUses::Set SizeUses::changes(const Sizes& before, const Sizes& after) {
  Set changed = 0;
  for (auto size = after.begin(); size != after.end(); ++size) {
    const auto old = before.find(size->first);
    if (old == before.end() || old->second != size->second) changed |= bit_at(after, size);
  }
  return changed;
}

}  // namespace opsmith::detail
