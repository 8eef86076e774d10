// The likeliest path of tags. scores is [t, batch, tags], and moves is [from, to].

#include <opsmith/opsmith.h>

using namespace opsmith;

Tensor viterbi(const Tensor& scores, const Tensor& moves) {
  const Shape each = {scores.shape()[1], scores.shape()[2]};
  const auto forward = [&](const Tensor& reached, const Tensor& score) {
    const Tensor best = reached + score;
    const Axis from = reduce_axis(each[1]);
    const auto reach = [&](const Index& b, const Index& to) {
      return maximum(best(b, from) + moves(from, to), from);
    };
    return std::pair(compute(each, reach), best);
  };
  const Tensor best = scan(forward, broadcast(0, each, scores.dtype()), scores).second;

  // Backwards, each tag is the best one to have come from. The last has nowhere to go.
  const auto backward = [&](const Tensor& later, const Tensor& own) {
    const auto through = [&](const Index& b, const Index& from) {
      return own(b, from) + select(later(b) < 0, 0, moves(from, later(b)));
    };
    const Tensor tag = argmax(compute(each, through), 1);
    return std::pair(tag, tag);
  };
  return scan(backward, broadcast(-1, {each[0]}, i64), best, 0, /*reverse=*/true).second;
}
const auto viterbi_op = register_op_compute("Viterbi", viterbi, {"scores", "moves"});
