// Each round compiles the whole model with one new choice for every kernel, and races it against the untuned
// model. So a kernel is timed where it will run, with the caches as its neighbours leave them.

#include "opsmith/compiler/tune/autotuner.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>

#include "opsmith/base/text.h"
#include "opsmith/runtime/exec/seeds.h"
#include "opsmith/runtime/session.h"

namespace opsmith::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Times = std::map<std::string, double>;  // By structure.

constexpr double least_gain = 0.97;    // Less may be noise.
constexpr double least_share = 0.005;  // Of the model's time, for a kernel to be worth its compiles.

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Changes to the knobs, the nearest first.
std::deque<KnobValues> moves_among(const std::vector<Offer>& offers) {
  KnobValues defaults;
  std::multimap<int, KnobValues> by_distance;
  for (const Offer& offer : offers) {
    const int64_t value = offer.value.value_or(0).constant().value_or(0);
    if (value == 0 || !defaults.emplace(offer.name, value).second) continue;
    int distance = 0;
    for (const int64_t other : offer.high <= 16 ? std::array{value - 1, value + 1, value - 2, value + 2}
                                                : std::array{value * 2, value / 2, value * 4, value / 4}) {
      if (other >= offer.low && other <= offer.high) {
        by_distance.emplace(distance / 2, KnobValues{{offer.name, other}});
      }
      ++distance;
    }
  }
  // A register tile of another shape, and about as many sums.
  if (defaults.contains("tile_lines")) {
    const int64_t vectors = defaults.at("tile_vectors");
    for (const int64_t other : {vectors - 1, vectors + 1}) {
      const int64_t lines = other > 0 ? defaults.at("tile_lines") * vectors / other : 0;
      if (lines > 0 && lines <= 16) {
        by_distance.emplace(-1, KnobValues{{"tile_lines", lines}, {"tile_vectors", other}});
      }
    }
  }
  std::deque<KnobValues> moves;
  for (const auto& [distance, move] : by_distance) moves.push_back(move);
  return moves;
}

/// A knob changes at most the order of a sum.
bool agree(const Array& got, const Array& expected) {
  if (got.shape() != expected.shape()) return false;
  Number largest = 0;
  Number error = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const Number a = got.get(i);
    const Number b = expected.get(i);
    if (std::isfinite(b)) largest = std::max(largest, std::abs(b));
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    error = std::isfinite(a - b) ? std::max(error, std::abs(a - b)) : HUGE_VALL;
  }
  return error <= (!is_float(got.dtype()) ? 0 : size_of(got.dtype()) < 4 ? 1e-2L : 1e-4L) * largest;
}

class Tuner {
 public:
  Tuner(const Graph& graph, const CompileOptions& options, const Feeds& feeds)
      : graph_(graph), options_(options), untuned_(compile_tuned(graph, options, {}, &tunables_)) {
    for (const Parameter& input : untuned_.inputs()) inputs_.push_back(feeds.at(input.name));
    for (const Tunable& tunable : tunables_) structures_[tunable.launch] = tunable.structure;
    Session session(untuned_);
    expected_ = session.predict(inputs_, Location::unknown());
    double total = 0;
    Times times = timed(session);
    for (const auto& [structure, time] : times) total += time;
    for (const Tunable& tunable : tunables_) {
      const double time = times[tunable.structure];
      Search& search =
          searches_.try_emplace(tunable.structure, Search{{tunable.launch, 0, time}}).first->second;
      if (search.best.launches++ == 0 && time > least_share * total) {
        search.moves = moves_among(tunable.offers);
      }
    }
  }

  /// Returns false if nothing is left to try.
  bool try_next_moves() {
    Tuning trial;
    for (auto& [structure, search] : searches_) {
      if (search.moves.empty()) continue;
      trial[structure] = search.moves.front();
      trial[structure].insert(search.best.knobs.begin(), search.best.knobs.end());
      search.moves.pop_front();
    }
    if (trial.empty()) return false;
    for (const auto& [structure, ratio] : race(trial, /*least_runs=*/5)) {
      TunedKernel& best = searches_.at(structure).best;
      if (ratio < least_gain * best.ratio) {
        std::tie(best.ratio, best.knobs) = std::tuple(ratio, trial.at(structure));
      }
    }
    return true;
  }

  /// The best of many trials was partly lucky, so the winners have to win again, and together.
  Tuning confirmed() {
    Tuning winners;
    for (const auto& [structure, search] : searches_) winners[structure] = search.best.knobs;
    Times ratios = race(winners, /*least_runs=*/15);
    for (auto& [structure, search] : searches_) {
      const bool holds = ratios.contains(structure) && ratios[structure] < least_gain;
      search.best.ratio = holds ? ratios[structure] : 1;
      if (!holds) search.best.knobs.clear();
      winners[structure] = search.best.knobs;
    }
    return winners;
  }

  std::vector<TunedKernel> kernels() const {
    std::vector<TunedKernel> all;
    all.reserve(searches_.size());
    for (const auto& [structure, search] : searches_) all.push_back(search.best);
    std::ranges::stable_sort(all, std::greater(), &TunedKernel::milliseconds);
    return all;
  }

 private:
  struct Search {
    TunedKernel best;
    std::deque<KnobValues> moves = {};
  };

  Times timed(Session& session) const {
    Times times;
    Clock::time_point start;
    const auto before = [&](const StepInfo&) {
      start = Clock::now();
      return true;
    };
    const auto after = [&](const StepInfo& step) {
      const double seconds = seconds_since(start);
      times[structures_.at(step.name)] += 1e3 * seconds;
      return true;
    };
    session.predict(inputs_, before, after, Location::unknown());
    return times;
  }

  /// Each changed kernel's time over its untuned time. None, if the answer differs.
  Times race(Tuning trial, size_t least_runs) const {
    std::erase_if(trial, [](const auto& record) { return record.second.empty(); });
    if (trial.empty()) return {};
    Session ours(compile_tuned(graph_, options_, trial));
    if (!std::ranges::equal(ours.predict(inputs_, Location::unknown()), expected_, agree)) return {};
    Session theirs(untuned_);
    timed(theirs);
    std::map<std::string, std::vector<double>> ratios;
    const Clock::time_point start = Clock::now();
    for (size_t run = 0; run < least_runs || (run < 200 && seconds_since(start) < 0.3); ++run) {
      const Times before = timed(theirs);
      for (const auto& [structure, time] : timed(ours)) {
        if (trial.contains(structure) && before.contains(structure)) {
          ratios[structure].push_back(time / before.at(structure));
        }
      }
    }
    Times medians;
    for (const auto& [structure, values] : ratios) medians[structure] = median(values);
    return medians;
  }

  const Graph& graph_;
  const CompileOptions& options_;
  std::vector<Tunable> tunables_;
  Model untuned_;
  std::vector<Array> inputs_;
  std::vector<Array> expected_;
  std::map<std::string, std::string> structures_;  // By the name of a launch.
  std::map<std::string, Search> searches_;
};

}  // namespace

TuningReport tune(const Graph& graph, const CompileOptions& options, const Feeds& feeds, double seconds) {
  const Clock::time_point start = Clock::now();
  const std::filesystem::path folder = cache_directory(options.cache_dir);
  if (folder.empty()) fail("got no cache folder, expected one to keep the results in");
  if (options.targets.size() != 1 || (options.targets[0] != Target::host && !runs_here(options.targets[0]))) {
    fail("got the targets [{}], expected one that this CPU runs", joined(options.targets));
  }
  store_tuning(folder, {});  // Any trouble with the file shows now, and not after the search.

  const FixedSeed same_numbers;
  Tuner tuner(graph, options, feeds);
  TuningReport report;
  // It leaves time for one more round, and for the confirmation.
  for (double longest = 0; seconds_since(start) + (2.5 * longest) < seconds; ++report.rounds) {
    const Clock::time_point round_start = Clock::now();
    if (!tuner.try_next_moves()) break;
    longest = std::max(longest, seconds_since(round_start));
  }
  if (report.rounds > 0) store_tuning(folder, tuner.confirmed());
  report.kernels = tuner.kernels();
  return report;
}

}  // namespace opsmith::detail
