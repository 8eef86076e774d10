#include "opsmith/schedules/analysis/min_cut.h"

#include <algorithm>
#include <unordered_map>

namespace opsmith::detail {

int Labelling::add_node() {
  excess_.push_back(0);
  arcs_from_.emplace_back();
  return static_cast<int>(excess_.size()) - 1;
}

void Labelling::add_edge(int a, int b, double cost) {
  for (const auto& [from, to] : {std::pair(a, b), std::pair(b, a)}) {
    arcs_from_[from].push_back(static_cast<int>(arcs_.size()));
    arcs_.push_back({to, cost});
  }
}

// Each excess is sent along shortest paths, which in a network of layers are short. When some has nowhere to
// go, all that it can reach is false.
std::vector<bool> Labelling::solve() {
  std::vector<bool> labels(excess_.size(), true);
  for (int source = 0; source < std::ssize(excess_); ++source) {
    while (excess_[source] > 0 && labels[source]) {
      std::vector<int> queue = {source};
      std::unordered_map<int, int> reached_by = {{source, -1}};
      size_t next = 0;
      for (; next < queue.size() && excess_[queue[next]] >= 0; ++next) {
        for (const int i : arcs_from_[queue[next]]) {
          const auto [to, room] = arcs_[i];
          if (room > 0 && labels[to] && reached_by.emplace(to, i).second) queue.push_back(to);
        }
      }
      if (next == queue.size()) {
        for (const int node : queue) labels[node] = false;
        break;
      }
      const int sink = queue[next];
      std::vector<int> path;
      for (int node = sink; node != source; node = arcs_[path.back() ^ 1].to) {
        path.push_back(reached_by[node]);
      }
      double flow = std::min(excess_[source], -excess_[sink]);
      for (const int i : path) flow = std::min(flow, arcs_[i].room);
      for (const int i : path) {
        arcs_[i].room -= flow;
        arcs_[i ^ 1].room += flow;
      }
      excess_[source] -= flow;
      excess_[sink] += flow;
    }
  }
  return labels;
}

}  // namespace opsmith::detail
