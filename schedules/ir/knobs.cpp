#include "opsmith/schedules/ir/knobs.h"

#include <algorithm>

#include "opsmith/base/text.h"

namespace opsmith::detail {
namespace {

std::string accepted(const Offer& offer) {
  return offer.low == offer.high ? formatted("{}", offer.low) : formatted("{} to {}", offer.low, offer.high);
}

}  // namespace

Knobs::Knobs(const std::vector<Knob>& all, int launch) : knobs_(all), launch_(launch) {
  std::erase_if(knobs_, [&](const Knob& knob) { return knob.launch.value_or(launch) != launch; });
}

std::optional<Dim> Knobs::choose(Offer offer) {
  for (const Knob& knob : knobs_) {
    if (knob.name != offer.name) continue;
    if (knob.value < offer.low || knob.value > offer.high) {
      fail_at(knob.location, "schedule: launch {}, `{}`: got {}, expected {} ({})", launch_, knob.name,
              knob.value, accepted(offer), offer.meaning);
    }
    offer.value = knob.value;
    is_steered_ = true;
  }
  return offers_.emplace_back(std::move(offer)).value;
}

Dim Knobs::choose(Offer offer, const Dim& by_default) {
  offer.value = by_default;
  return choose(std::move(offer)).value_or(by_default);
}

void check_all_taken(const std::vector<Knob>& knobs, const std::vector<std::vector<Offer>>& offers) {
  for (const Knob& knob : knobs) {
    if (knob.launch && (*knob.launch < 0 || *knob.launch >= std::ssize(offers))) {
      fail_at(knob.location, "schedule: `{}`: got launch {}, expected one in [0, {})", knob.name,
              *knob.launch, offers.size());
    }
    std::vector<std::string> scatter_indices;
    bool is_taken = false;
    for (int launch = 0; launch < std::ssize(offers); ++launch) {
      if (knob.launch.value_or(launch) != launch) continue;
      for (const Offer& offer : offers[launch]) {
        is_taken |= offer.name == knob.name;
        scatter_indices.push_back(formatted("`{}` ({}) in launch {}", offer.name, accepted(offer), launch));
      }
    }
    if (!is_taken) {
      fail_at(
          knob.location, "schedule: got the knob `{}`, expected {}", knob.name,
          scatter_indices.empty() ? "none: there is nothing to choose" : "one of " + joined(scatter_indices));
    }
  }
}

std::string to_string(const Offer& offer) {
  const std::string value = !offer.value                 ? "any"
                            : offer.value->is_constant() ? to_string(*offer.value)
                                                         : "by the sizes";
  return formatted("{} = {}: {}; takes {}", offer.name, value, offer.meaning, accepted(offer));
}

}  // namespace opsmith::detail
