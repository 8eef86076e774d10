/* Runs a model from f32[n, 4] to f32[n, 4], with the runtime alone: run_model MODEL.osm */

#include <opsmith/runtime/c_api.h>
#include <stdio.h>

static int run(opsmith_session* session) {
  float x[2][4] = {{-2, -1, 0, 1}, {2, 3, 4, 5}};
  const int64_t shape[] = {2, 4};
  opsmith_tensor* input = NULL;
  opsmith_tensor* output = NULL;
  void* y = NULL;
  /* Any status but OPSMITH_OK is true. */
  if (opsmith_session_input(session, 0, &input) || opsmith_session_output(session, 0, &output) ||
      opsmith_tensor_set_shape(input, shape, 2) || opsmith_session_resize(session) ||
      opsmith_tensor_bind(input, x, sizeof(x)) || opsmith_session_run(session) ||
      opsmith_tensor_data(output, &y)) {
    return 1;
  }
  printf("%s: %s =", opsmith_tensor_name(output), opsmith_tensor_type(output));
  for (int i = 0; i < 8; ++i) printf(" %.2f", ((const float*)y)[i]);
  printf("\n");
  return 0;
}

int main(int argc, char** argv) {
  opsmith_model* model = NULL;
  opsmith_session* session = NULL;
  const int failed = opsmith_model_load(argc > 1 ? argv[1] : "model.osm", &model) ||
                     opsmith_session_create(model, NULL, &session) || run(session);
  if (failed) (void)fprintf(stderr, "%s\n", opsmith_last_error());
  opsmith_session_free(session);
  opsmith_model_free(model);
  return failed;
}
