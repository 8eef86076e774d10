#include "opsmith/compiler/kernels/knob_overrides.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "opsmith/base/files.h"
#include "opsmith/base/text.h"

namespace opsmith::detail {

size_t find_launch(const Plan& plan, const std::string& name) {
  const std::vector<const Launch*> launches = plan.launches();
  std::vector<size_t> with_the_node;
  std::vector<std::string> known;
  for (size_t i = 0; i < launches.size(); ++i) {
    const Launch& launch = *launches[i];
    if (launch.name == name || launch.name.substr(0, launch.name.find('_')) == name) return i;
    if (std::ranges::count(launch.nodes, name) > 0) with_the_node.push_back(i);
    known.push_back(launch.name);
    known.insert(known.end(), launch.nodes.begin(), launch.nodes.end());
  }
  if (with_the_node.size() == 1) return with_the_node[0];
  if (with_the_node.empty()) {
    fail("got the kernel `{}`, expected one that `opsmith explain` lists, or one of its nodes{}", name,
         spelling_advice(name, known));
  }
  known.resize(with_the_node.size());
  std::ranges::transform(with_the_node, known.begin(), [&](size_t i) { return launches[i]->name; });
  fail("got the node `{}`, which is in several kernels; expected one of {}", name, joined(known));
}

KnobValues read_knobs(const std::filesystem::path& file) {
  std::string text = read_file(file);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  KnobValues knobs;
  int number = 0;
  for (const std::string& line : lines_of(text)) {
    ++number;
    // With its marks as spaces, a JSON object reads the same way.
    std::string bare = line.substr(0, line.find('#'));
    std::ranges::replace_if(
        bare, [](char c) { return std::string_view("={}\":,").find(c) != std::string_view::npos; }, ' ');
    std::istringstream words(bare);
    for (std::string name; words >> name;) {
      std::string digits;
      int64_t value = 0;
      words >> digits;
      const char* const end = digits.data() + digits.size();
      if (!is_identifier(name) ||
          std::from_chars(digits.data(), end, value) != std::from_chars_result{end, {}}) {
        fail("{}:{}: got `{}`, expected a knob and an integer, as in tile = 64", file.string(), number,
             line.substr(0, 80));
      }
      if (!knobs.emplace(name, value).second) {
        fail("{}:{}: got the knob `{}` twice, expected it once", file.string(), number, name);
      }
    }
  }
  return knobs;
}

std::string knobs_file_text(const std::vector<Offer>& offers, const KnobValues& chosen) {
  std::string text;
  for (const Offer& offer : offers) {
    std::string line = to_string(offer);
    line.replace(line.find(": "), 2, "  # ");
    text += formatted("{}{}\n", chosen.contains(offer.name) ? "" : "# ", line);
  }
  return offers.empty() ? "# It has no knobs.\n" : text;
}

void check_knobs(const std::string& launch, const KnobValues& chosen, const std::vector<Offer>& offers) {
  for (const auto& [name, value] : chosen) {
    const auto offer = std::ranges::find(offers, name, &Offer::name);
    if (offer == offers.end()) {
      std::vector<std::string> names(offers.size());
      std::ranges::transform(offers, names.begin(), &Offer::name);
      fail("the schedule of `{}`: got the knob `{}`, expected {}", launch, name,
           names.empty() ? "none: there is nothing to choose" : "one of " + joined(names));
    }
    if (value < offer->low || value > offer->high) {
      fail("the schedule of `{}`, `{}`: got {}, expected {} to {} ({})", launch, name, value, offer->low,
           offer->high, offer->meaning);
    }
  }
}

}  // namespace opsmith::detail
