#include "opsmith/runtime/threads/hashing.h"

#include "opsmith/base/pages.h"
#include "opsmith/base/text.h"
#include "opsmith/runtime/kernel.h"
#include "opsmith/runtime/threads/thread_pool.h"

namespace opsmith::detail {

std::string hash_of_parts(const std::vector<std::string_view>& parts) {
  constexpr size_t chunk_bytes = size_t{2} << 20;
  std::vector<std::string_view> chunks;
  size_t total = 0;
  for (const std::string_view bytes : parts) {
    for (size_t start = 0; start < bytes.size(); start += chunk_bytes) {
      chunks.push_back(bytes.substr(start, chunk_bytes));
    }
    total += bytes.size();
  }
  std::vector<std::string> hashes(chunks.size());
  parallel_for(std::ssize(chunks), total > chunk_bytes ? thread_count() : 1, [&](int64_t i, int) {
    hashes[i] = content_hash(chunks[i]);
    if (chunks[i].size() == chunk_bytes) release_if_mapped(chunks[i]);
  });
  return content_hash(joined(hashes, ""));
}

}  // namespace opsmith::detail
