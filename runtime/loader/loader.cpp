// A kernel has no mutable globals, so its object is linked into one image that is then made read-only and
// executable:
//
//   [ a stub for each symbol | .text | .rodata ... ]
//
// A stub holds its symbol's address and a jump to it. It serves as both GOT and PLT entry, for what lies out
// of a relocation's reach.

#include "opsmith/runtime/loader/loader.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <optional>
#include <system_error>
#include <vector>

#include "opsmith/base/text.h"
#include "opsmith/runtime/loader/imports.h"
#include "opsmith/runtime/loader/relocation.h"

namespace opsmith::detail {
namespace {

std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail("the object is cut short");
  return bytes.substr(offset, size);
}

/// Copies, since the bytes may not be aligned.
template <class Record>
std::vector<Record> records(std::string_view bytes) {
  std::vector<Record> result(bytes.size() / sizeof(Record));
  bytes.copy(reinterpret_cast<char*>(result.data()), result.size() * sizeof(Record));
  return result;
}

template <class Record>
const Record& entry(const std::vector<Record>& table, size_t index) {
  if (index >= table.size()) fail("the object refers to entry {} of a table of {}", index, table.size());
  return table[index];
}

struct Elf {
  explicit Elf(std::string_view bytes) : bytes(bytes) {
    const Elf64_Ehdr header = records<Elf64_Ehdr>(slice(bytes, 0, sizeof(Elf64_Ehdr)))[0];
    if (!bytes.starts_with(ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_ident[EI_DATA] != ELFDATA2LSB || header.e_version != EV_CURRENT || header.e_type != ET_REL ||
        header.e_machine != host_elf_machine || header.e_shentsize != sizeof(Elf64_Shdr)) {
      fail("expected a relocatable ELF object for this machine");
    }
    sections = records<Elf64_Shdr>(slice(bytes, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)));
    const auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
    if (table == sections.end()) fail("the object has no symbols");
    symbols = records<Elf64_Sym>(contents(*table));
    names = contents(entry(sections, table->sh_link));
  }

  std::string_view contents(const Elf64_Shdr& section) const {
    return slice(bytes, section.sh_offset, section.sh_size);
  }

  std::string name_of(const Elf64_Sym& symbol) const {
    const std::string_view rest = names.substr(std::min<size_t>(symbol.st_name, names.size()));
    return std::string(rest.substr(0, rest.find('\0')));
  }

  std::string_view bytes;
  std::vector<Elf64_Shdr> sections;
  std::vector<Elf64_Sym> symbols;
  std::string_view names;
};

/// LLVM turns some loops into calls of the C library's block functions.
void* imported(const std::string& name) {
  if (name == "opsmith_open_v1") return reinterpret_cast<void*>(opsmith_open_v1);
  if (name == "opsmith_run_v1") return reinterpret_cast<void*>(opsmith_run_v1);
  if (name == "memcpy" || name == "memmove") return reinterpret_cast<void*>(std::memmove);
  if (name == "memset") return reinterpret_cast<void*>(std::memset);
  fail("the object needs `{}`, which the runtime does not provide", name);
}

/// Whether the section has a place in the image. Throws if it needs more than a read-only one.
bool is_loaded(const Elf64_Shdr& section) {
  constexpr uint64_t smallest_page_bytes = 4096;
  if (section.sh_type == SHT_REL) fail("the object has relocations without addends");
  // Nothing is thrown through a kernel, so its unwinding tables can stay behind.
  if ((section.sh_flags & SHF_ALLOC) == 0 || section.sh_type == SHT_X86_64_UNWIND) return false;
  if (section.sh_type != SHT_PROGBITS || (section.sh_flags & (SHF_WRITE | SHF_TLS | SHF_COMPRESSED)) != 0) {
    if (section.sh_size == 0) return false;
    fail("the object has a section that is neither code nor constants");
  }
  if (section.sh_addralign > smallest_page_bytes || std::popcount(section.sh_addralign) > 1) {
    fail("the object has a section that is aligned to {} bytes", section.sh_addralign);
  }
  return true;
}

[[noreturn]] void mapping_failed() {
  fail("cannot map the kernel's code: {}", std::generic_category().message(errno));
}

/// Under systemd's MemoryDenyWriteExecute, no memory may become executable. A file may still be mapped so
/// from the start, and a copy in one then takes the image's place.
void make_executable(void* image, size_t size) {
  if (mprotect(image, size, PROT_READ | PROT_EXEC) == 0) return;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fdopen(memfd_create("opsmith", MFD_CLOEXEC), "w"), fclose);
  if (!file || fwrite(image, 1, size, file.get()) != size || fflush(file.get()) != 0 ||
      mmap(image, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fileno(file.get()), 0) ==
          MAP_FAILED) {
    mapping_failed();
  }
}

}  // namespace

LoadedObject::LoadedObject(std::string_view bytes) {
  const Elf elf(bytes);
  size_t size = elf.symbols.size() * sizeof(Stub);
  std::vector<std::optional<size_t>> offsets;
  for (const Elf64_Shdr& section : elf.sections) {
    offsets.emplace_back();
    if (!is_loaded(section)) continue;
    const size_t alignment = std::max<size_t>(section.sh_addralign, 1);
    const size_t offset = (size + alignment - 1) / alignment * alignment;
    offsets.back() = offset;
    size = offset + elf.contents(section).size();
  }

  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) mapping_failed();
  image_ = {memory, [size](void* image) { munmap(image, size); }};
  image_bytes_ = size;
  auto* const image = static_cast<std::byte*>(memory);
  for (size_t i = 0; i < offsets.size(); ++i) {
    const std::optional<size_t> offset = offsets[i];
    if (offset) std::ranges::copy(elf.contents(elf.sections[i]), reinterpret_cast<char*>(image + *offset));
  }

  auto* const stubs = static_cast<Stub*>(memory);
  for (size_t i = 1; i < elf.symbols.size(); ++i) {
    const Elf64_Sym& symbol = elf.symbols[i];
    const std::optional<size_t> offset =
        symbol.st_shndx < offsets.size() ? offsets[symbol.st_shndx] : std::nullopt;
    void* address = nullptr;
    if (offset) {
      if (symbol.st_value > elf.sections[symbol.st_shndx].sh_size) fail("a symbol lies outside its section");
      address = image + *offset + symbol.st_value;
      if (ELF64_ST_BIND(symbol.st_info) != STB_LOCAL) symbols_[elf.name_of(symbol)] = address;
    } else if (symbol.st_shndx == SHN_UNDEF) {
      address = imported(elf.name_of(symbol));
    }
    stubs[i] = make_stub(reinterpret_cast<uintptr_t>(address));
  }

  for (const Elf64_Shdr& table : elf.sections) {
    const std::optional<size_t> offset =
        table.sh_type == SHT_RELA ? entry(offsets, table.sh_info) : std::nullopt;
    if (!offset) continue;
    const size_t section_size = elf.sections[table.sh_info].sh_size;
    for (const Elf64_Rela& relocation : records<Elf64_Rela>(elf.contents(table))) {
      const size_t symbol = ELF64_R_SYM(relocation.r_info);
      if (symbol >= elf.symbols.size() || stubs[symbol].address == 0) fail("a relocation has no target");
      const size_t position = std::min(relocation.r_offset, section_size);
      relocate(ELF64_R_TYPE(relocation.r_info), image + *offset + position, section_size - position,
               stubs[symbol], relocation.r_addend);
    }
  }

  make_executable(memory, size);
  __builtin___clear_cache(static_cast<char*>(memory), static_cast<char*>(memory) + size);
}

void LoadedObject::name_for_perf(const std::string& name) const {
  const char* const wanted = std::getenv("OPSMITH_PERF_MAP");
  if (wanted == nullptr || std::string_view(wanted).empty() || std::string_view(wanted) == "0") return;
  const std::string path = formatted("/tmp/perf-{}.map", getpid());  // The only place that perf looks in.
  const std::string line =
      formatted("{:x} {:x} {}\n", reinterpret_cast<uintptr_t>(image_.get()), image_bytes_, name);
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0644);
  if (file < 0 || write(file, line.data(), line.size()) != std::ssize(line)) {
    warn_once("cannot write " + path);
  }
  if (file >= 0) close(file);
}

void* LoadedObject::symbol(const std::string& name) const {
  const auto found = symbols_.find(name);
  if (found == symbols_.end()) fail("the object does not define `{}`", name);
  return found->second;
}

}  // namespace opsmith::detail
