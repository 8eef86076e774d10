#include "opsmith/runtime/plan/size_uses.h"

#include <algorithm>

#include "opsmith/base/algebra.h"

namespace opsmith::detail {
namespace {

SizeUses::Set bit_at(const Sizes& sizes, Sizes::const_iterator size) {
  return SizeUses::Set{1} << (std::distance(sizes.begin(), size) % 64);
}

/// Adds the next position. Only the latest kinds are tried, which is enough for a layer.
void add(SizeUses::Kinds& kinds, const std::function<bool(int first)>& is_like,
         const std::function<SizeUses::Set()>& uses) {
  const int count = static_cast<int>(kinds.all.size());
  for (int kind = count; kind-- > std::max(count - 64, 0);) {
    if (!is_like(kinds.all[kind].first)) continue;
    kinds.of.push_back(kind);
    return;
  }
  kinds.all.push_back({static_cast<int>(kinds.of.size()), uses()});
  kinds.of.push_back(count);
}

bool does_the_same_work(const Variant& a, const Variant& b) {
  return a.function == b.function && a.continues == b.continues && a.when == b.when && a.sizes == b.sizes &&
         a.tasks == b.tasks && a.scratch_bytes == b.scratch_bytes;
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
  std::vector<Buffer> all(plan.parameters.size() + plan.buffers.size());
  for (int i = 0; i < std::ssize(all); ++i) {
    all[i] = plan.array_at(i);
    add(
        arrays,
        [&](int first) { return all[first].dtype == all[i].dtype && all[first].shape == all[i].shape; },
        [&] { return used_by(all[i].shape); });
  }
  for (const PlanStep& step : plan.steps) {
    if (std::holds_alternative<SizeCheck>(step)) checking_steps.push_back(launches.of.size());
    const auto* launch = std::get_if<Launch>(&step);
    if (launch == nullptr) {
      launches.of.push_back(-1);
      continue;
    }
    const auto is_like = [&](int first) {
      return std::ranges::equal(launch->variants, std::get<Launch>(plan.steps[first]).variants,
                                does_the_same_work);
    };
    add(launches, is_like, [&] {
      Set used = 0;
      for (const Variant& variant : launch->variants) {
        used |= used_by(variant.sizes) | used_by({variant.when, variant.tasks, variant.scratch_bytes});
      }
      return used;
    });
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
