#pragma once

#include "opsmith/base/dim.h"
#include "opsmith/schedules/schedule.h"

namespace opsmith::detail {

/// A choice that a rule leaves open.
struct Offer {
  std::string name;
  int64_t low;
  int64_t high;
  std::string meaning;
  std::optional<Dim> value = std::nullopt;  // The one in force. Without one, the rule does without.
};

/// The user's overrides for one launch. Rules ask it for each choice, and so it knows all that they offer.
class Knobs {
 public:
  Knobs() = default;
  Knobs(const std::vector<Knob>& all, int launch);

  /// The user's value, or else the offer's own. Throws if the user's is out of range.
  std::optional<Dim> choose(Offer offer);
  Dim choose(Offer offer, const Dim& by_default);

  bool is_steered() const { return is_steered_; }
  const std::vector<Offer>& offers() const { return offers_; }

 private:
  std::vector<Knob> knobs_;
  int launch_ = 0;
  bool is_steered_ = false;
  std::vector<Offer> offers_;
};

/// Throws unless some launch took each knob. `offers` has an entry per launch.
void check_all_taken(const std::vector<Knob>& knobs, const std::vector<std::vector<Offer>>& offers);

std::string to_string(const Offer& offer);

/// The knob that every rule but the matmul's has.
inline Dim choose_tile(Knobs& knobs, const std::string& unit, const Dim& by_default) {
  return knobs.choose({"tile", 1, int64_t{1} << 24, "the " + unit + " in a tile"}, by_default);
}

}  // namespace opsmith::detail
