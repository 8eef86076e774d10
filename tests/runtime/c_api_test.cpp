#include "opsmith/runtime/c_api.h"

#include "support/graphs.h"
#include "support/process.h"

namespace opsmith::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

#define EXPECT_STATUS(call, status, words) \
  EXPECT_EQ(call, status);                 \
  EXPECT_THAT(opsmith_last_error(), HasSubstr(words))

std::string file_for(Target target) {
  const Graph graph =
      graph_of([](GraphBuilder& g) -> Values { return {g.call("Neg", {g.input("x", {Dim("n"), 2})})}; });
  const TemporaryFolder folder;
  compile(graph, {.targets = {target}}).save(folder.path() / "m.osm");
  return folder.read("m.osm");
}

class CApi : public ::testing::Test {
 protected:
  /// The session outlives the file's bytes, the model and the context.
  void SetUp() override {
    const std::string file = file_for(Target::host);
    opsmith_model* model = nullptr;
    opsmith_context* context = nullptr;
    ASSERT_EQ(opsmith_model_import(file.data(), file.size(), &model), OPSMITH_OK);
    ASSERT_EQ(opsmith_context_create(&context), OPSMITH_OK);
    ASSERT_EQ(opsmith_context_set_thread_count(context, 2), OPSMITH_OK);
    ASSERT_EQ(opsmith_session_create(model, context, &session), OPSMITH_OK);
    opsmith_model_free(model);
    opsmith_context_free(context);
    ASSERT_EQ(opsmith_session_find_input(session, "x", &x), OPSMITH_OK);
    ASSERT_EQ(opsmith_session_output(session, 0, &y), OPSMITH_OK);
  }
  void TearDown() override { opsmith_session_free(session); }

  int resize(int64_t rows, int64_t columns = 2) {
    const int64_t shape[] = {rows, columns};
    const int status = opsmith_tensor_set_shape(x, shape, 2);
    return status != OPSMITH_OK ? status : opsmith_session_resize(session);
  }

  void expect_usable() {
    const float input[] = {1, 2, 3, 4};
    float output[4] = {};
    ASSERT_EQ(resize(2), OPSMITH_OK);
    ASSERT_EQ(opsmith_tensor_set(x, input, sizeof(input)), OPSMITH_OK);
    ASSERT_EQ(opsmith_tensor_bind(y, output, sizeof(output)), OPSMITH_OK);
    ASSERT_EQ(opsmith_session_run(session), OPSMITH_OK);
    EXPECT_THAT(output, ElementsAre(-1, -2, -3, -4));
  }

  opsmith_session* session = nullptr;
  opsmith_tensor* x = nullptr;
  opsmith_tensor* y = nullptr;
};

TEST_F(CApi, DescribesAndRuns) {
  int64_t shape[2] = {};
  size_t bytes = 0;
  EXPECT_STREQ(opsmith_tensor_type(y), "f32[n, 2]");
  ASSERT_EQ(opsmith_tensor_shape(y, shape, 2), OPSMITH_OK);
  EXPECT_THAT(shape, ElementsAre(-1, 2));
  ASSERT_EQ(resize(0), OPSMITH_OK);
  ASSERT_EQ(opsmith_tensor_bind(x, nullptr, 0), OPSMITH_OK);
  EXPECT_EQ(opsmith_session_run(session), OPSMITH_OK);
  expect_usable();
  ASSERT_EQ(opsmith_tensor_byte_size(y, &bytes), OPSMITH_OK);
  EXPECT_EQ(bytes, 16);
}

TEST_F(CApi, RefusesWrongCallsAndStaysUsable) {
  float few[3] = {};
  int64_t shape[1] = {};
  opsmith_tensor* none = nullptr;
  EXPECT_STATUS(opsmith_session_run(session), OPSMITH_INVALID_ARGUMENT, "resize");
  EXPECT_STATUS(opsmith_session_run(nullptr), OPSMITH_INVALID_ARGUMENT, "session");
  EXPECT_STATUS(opsmith_session_input(session, 1, &none), OPSMITH_INVALID_ARGUMENT, "1");
  EXPECT_STATUS(opsmith_session_find_output(session, "z", &none), OPSMITH_INVALID_ARGUMENT, "`z`");
  EXPECT_STATUS(resize(2, 3), OPSMITH_INVALID_ARGUMENT, "[2, 3]");
  EXPECT_STATUS(resize(-1), OPSMITH_INVALID_ARGUMENT, "-1");
  ASSERT_EQ(resize(2), OPSMITH_OK);
  EXPECT_STATUS(opsmith_tensor_shape(x, shape, 1), OPSMITH_INVALID_ARGUMENT, "2");
  EXPECT_STATUS(opsmith_tensor_set(x, few, sizeof(few)), OPSMITH_INVALID_ARGUMENT, "16");
  EXPECT_STATUS(opsmith_tensor_bind(y, few, sizeof(few)), OPSMITH_INVALID_ARGUMENT, "16");
  EXPECT_STATUS(opsmith_session_run(session), OPSMITH_INVALID_ARGUMENT, "`x`");
  EXPECT_EQ(none, nullptr);
  expect_usable();
}

TEST(CApiModels, HaveAStatusForEachWayToFail) {
  const std::string file = file_for(host_target() == Target::aarch64 ? Target::x86_64_v3 : Target::aarch64);
  opsmith_model* model = nullptr;
  opsmith_session* session = nullptr;
  EXPECT_STATUS(opsmith_model_load("absent.osm", &model), OPSMITH_INVALID_MODEL, "absent.osm");
  EXPECT_STATUS(opsmith_model_import(file.data(), file.size() - 1, &model), OPSMITH_INVALID_MODEL,
                "cut short");
  ASSERT_EQ(opsmith_model_import(file.data(), file.size(), &model), OPSMITH_OK);
  EXPECT_STATUS(opsmith_session_create(model, nullptr, &session), OPSMITH_UNSUPPORTED_CPU, "this CPU");
  opsmith_model_free(model);
}

}  // namespace
}  // namespace opsmith::testing
