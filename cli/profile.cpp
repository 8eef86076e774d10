#include "opsmith/cli/profile.h"

#include <algorithm>

namespace opsmith::cli {

std::vector<Event> observed_run(const InferenceSession& session, const Feeds& feeds) {
  std::vector<Event> events;
  std::map<std::string, std::set<std::string>> writers;
  const Clock::time_point origin = Clock::now();
  const auto before = [&](const StepInfo& step) {
    Event& event = events.emplace_back(Event{step.name, step.nodes, step.source});
    event.operations = static_cast<double>(step.operations);
    for (const auto& [name, array] : step.inputs) {
      event.bytes += static_cast<double>(array.byte_size());
      event.producers.insert(writers[name].begin(), writers[name].end());
    }
    for (const auto& [name, array] : step.outputs) {
      event.bytes += static_cast<double>(array.byte_size());
      writers[name].insert(step.name);
    }
    event.start = milliseconds_since(origin);
    return true;
  };
  const auto after = [&](const StepInfo&) {
    events.back().milliseconds = milliseconds_since(origin) - events.back().start;
    return true;
  };
  session.run(feeds, before, after, Location::unknown());
  return events;
}

std::vector<KernelProfile> profile_of(const InferenceSession& session, const Feeds& feeds, size_t runs) {
  std::map<std::string, Event> shares;
  for (size_t run = 0; run < runs; ++run) {
    for (const Event& event : observed_run(session, feeds)) {
      Event& share =
          shares.try_emplace(event.name, Event{event.name, event.nodes, event.source}).first->second;
      for (const auto field : {&Event::milliseconds, &Event::operations, &Event::bytes}) {
        share.*field += event.*field / static_cast<double>(runs);
      }
      share.producers.insert(event.producers.begin(), event.producers.end());
    }
  }
  std::vector<KernelProfile> kernels;
  for (const Explanation::Launch& launch : explain(session.model(feeds)).kernels) {
    if (shares.contains(launch.name)) kernels.push_back({launch, shares.at(launch.name)});
  }
  return kernels;
}

std::vector<KernelProfile> slowest_first(std::vector<KernelProfile> kernels) {
  std::ranges::sort(kernels, std::greater(),
                    [](const KernelProfile& kernel) { return kernel.share.milliseconds; });
  return kernels;
}

}  // namespace opsmith::cli
