// The sum of the rows of `table` in each bag. Bag b has the ids from offsets[b] up to offsets[b + 1].

#include <opsmith/opsmith.h>

using namespace opsmith;

Tensor embedding_bag(const Tensor& table, const Tensor& ids, const Tensor& offsets) {
  return compute({offsets.shape()[0] - 1, table.shape()[1]}, [&](const Index& b, const Index& d) {
    const Axis k = reduce_axis(offsets(b), offsets(b + 1));
    return sum(table(ids(k), d), k);
  });
}
const auto embedding_bag_op = register_op_compute("EmbeddingBag", embedding_bag, {"table", "ids", "offsets"});
