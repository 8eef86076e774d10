#include "opsmith/base/npy.h"

#include <gtest/gtest.h>

namespace opsmith::detail {
namespace {

TEST(Npy, KeepsEveryDtypeAndShape) {
  for (const DType dtype : all_dtypes) {
    for (const Array& array :
         {Array::of(dtype, {}, {1}), Array::of(dtype, {3}, {1, 0, 1}), Array(dtype, {2, 0})}) {
      const std::string file = to_npy(array);
      EXPECT_EQ((file.size() - array.byte_size()) % 64, 0);
      EXPECT_EQ(to_string(parse_npy(file)), to_string(array));
      EXPECT_EQ(to_npy(parse_npy(file)), file);
    }
  }
}

TEST(Npy, RefusesAFileThatIsCutShortAnywhere) {
  const std::string file = to_npy(Array(f32, {2, 3}));
  for (size_t length = 0; length < file.size(); ++length) {
    EXPECT_THROW(parse_npy(file.substr(0, length)), Error) << length;
  }
}

}  // namespace
}  // namespace opsmith::detail
