#pragma once

#include "opsmith/compiler/compile.h"
#include "opsmith/graph/listing.h"

namespace opsmith::detail {

/// Writes the IR files of one compile, if they are wanted. Every compile uses the same names, so it replaces
/// the last one's.
class IrFiles {
 public:
  explicit IrFiles(const CompileOptions& options);

  /// `appendix` goes after the listing. Neither is called unless files are being saved.
  void save(const std::string& name, const std::function<Listing()>& list,
            const std::function<std::string()>& appendix = {});
  void save(const std::string& name, const Graph& graph);

  /// Takes the next name, for a file that is written later. Empty if files are not being saved.
  std::filesystem::path reserve(const std::string& name);

  /// Where `analyze_fail.ir` goes. Empty if nowhere.
  const std::filesystem::path& folder() const { return folder_; }

 private:
  const CompileOptions& options_;
  std::filesystem::path folder_;
  int phase_count_ = 0;
};

}  // namespace opsmith::detail
