#pragma once

#include <opsmith/opsmith.h>

#include <functional>

namespace opsmith::bench {

using Tensors = std::vector<Tensor>;
using Arrays = std::vector<Array>;

/// One formula, and the sizes to time it at.
struct Workload {
  std::string name;
  std::vector<Shape> inputs;  // Symbolic throughout.
  Sizes sizes;
  std::function<Tensors(const Tensors&)> formula;
  bool is_cheap_map = false;  // Memory should be its only limit.
};

std::vector<Workload> workloads();

/// A contender, ready to run on the arrays that it was made for.
using Run = std::function<void()>;

/// The peers. Each has its own version of every workload, found by name.
Run plain_loop(const std::string& workload, const Arrays& inputs, const Arrays& outputs);
Run adams2019(const std::string& workload, const Arrays& inputs, const Arrays& outputs);

/// Two ways to copy `source` to `destination` with the same threads: a loop, and a `memcpy` for each thread.
Run copy_loop(const Array& source, const Array& destination);
Run copy_in_blocks(const Array& source, const Array& destination);

/// Copies each row of `source` and sorts it, with the same threads.
Run stable_sort_rows(const Array& source, const Array& destination);

/// Does `count` multiply-adds in registers, with the same threads: as fast as this machine can.
Run fma_loop(int64_t count);

}  // namespace opsmith::bench
