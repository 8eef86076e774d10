#pragma once

// Whole compiled models in the cache, so that opening a file again imports, fuses and packs nothing.

#include "opsmith/compiler/compile.h"
#include "opsmith/importer/onnx.h"

namespace opsmith::detail {

/// Equal for equal options.
std::string key_of(const ImportOptions& options);

/// `compile(import_onnx(…))`.
Model compile_onnx(const OnnxModel& source, const ImportOptions& import, const CompileOptions& options);
/// The same, or what that gave before.
/// If it compiles for long and no terminal shows the progress, it logs that with its `cause`, unless that is
/// empty.
Model compile_or_recall(const OnnxModel& source, const ImportOptions& import, const CompileOptions& options,
                        const std::string& cause);

}  // namespace opsmith::detail
