#include "opsmith/compiler/session/edits.h"

#include "opsmith/base/text.h"

namespace opsmith::detail {

OnnxModel edited(const OnnxModel& model, const InferenceOptions& options) {
  return model.with_initializers(options.initializers, Location::unknown())
      .with_sizes(options.sizes_by_name, options.sizes_by_denotation, Location::unknown())
      .with_replacements(options.replacements, Location::unknown())
      .with_outputs(options.outputs, Location::unknown());
}

void refuse_edits(const InferenceOptions& options) {
  if (!options.import.shapes.empty() || !options.import.values.empty() || !options.initializers.empty()) {
    fail("got shapes or values for a model that is compiled already, expected them with its ONNX file");
  }
  if (!options.replacements.empty() || !options.outputs.empty() || !options.compile.schedules.empty()) {
    fail(
        "got replacements, more outputs or schedules for a model that is compiled already, expected them "
        "with its ONNX file");
  }
}

}  // namespace opsmith::detail
