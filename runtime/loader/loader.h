#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace opsmith::detail {

/// A relocatable ELF object for this machine, linked into this process: so running a kernel needs neither
/// a linker nor LLVM. Its memory is never writable and executable at once.
class LoadedObject {
 public:
  explicit LoadedObject(std::string_view bytes);

  const std::map<std::string, void*>& symbols() const { return symbols_; }
  /// The address of a global symbol that the object defines.
  void* symbol(const std::string& name) const;
  /// With `OPSMITH_PERF_MAP=1`, it tells `perf` that all of its code has this name.
  void name_for_perf(const std::string& name) const;

 private:
  std::shared_ptr<void> image_;
  size_t image_bytes_ = 0;
  std::map<std::string, void*> symbols_;
};

}  // namespace opsmith::detail
