#include "machine.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

namespace bochs {
namespace {

using Page = std::array<char, page_bytes>;

constexpr off_t disk_bytes = sector_bytes * 63 * 16;  // One cylinder.

[[noreturn]] void stop(const char* what, uint64_t address = 0) {
  std::fprintf(stderr, "Bochs: %s at %#lx\n", what, address);
  std::abort();
}

std::string settings_for(const std::string& rom, const std::string& disk) {
  const std::string megabytes = std::to_string(memory_bytes >> 20);
  return "romimage: file=\"" + rom + "\"\nata0-master: type=disk, path=\"" + disk +
         "\", cylinders=1, heads=16, spt=63\nmemory: guest=" + megabytes + ", host=" + megabytes + R"(
cpu: model=tigerlake, ips=1000000, reset_on_triple_fault=0
display_library: term
plugin_ctrl: speaker=0, serial=0, parallel=0
sound: driver=dummy
pci: enabled=0
boot: disk
magic_break: enabled=1
info: action=ignore
)";
}

}  // namespace

Machine::Machine(const std::string& rom) {
  std::string folder = std::filesystem::temp_directory_path() / "bochs-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) stop("there is no folder for it");
  const std::string settings = folder + "/bochsrc";
  std::ofstream(settings) << settings_for(rom, folder + "/disk");
  disk_ = open((folder + "/disk").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  int ends[2];
  if (ftruncate(disk_, disk_bytes) != 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    stop("it cannot be set up");
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int standard : {0, 1, 2}) posix_spawn_file_actions_adddup2(&actions, ends[1], standard);
  const char* const words[] = {"bochs-bin", "-q", "-f", settings.c_str(), nullptr};
  const char* const environment[] = {"TERM=vt100", nullptr};
  pid_t process = 0;
  if (posix_spawnp(&process, words[0], &actions, nullptr, const_cast<char**>(words),
                   const_cast<char**>(environment)) != 0) {
    stop("it is not installed");
  }
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  debugger_ = ends[0];
  replies_ = fdopen(debugger_, "r");
  next_request();
  std::filesystem::remove_all(folder);
}

Message Machine::next_request() {
  send(debugger_, "c\n", 2, MSG_NOSIGNAL);
  std::string said;
  for (char line[256]; !said.ends_with("Magic breakpoint\n"); said += line) {
    if (std::fgets(line, sizeof(line), replies_) == nullptr) stop((said + "it has ended").c_str());
  }
  Message message = {};
  if (pread(disk_, &message, sizeof(message), message_sector * sector_bytes) < 0) stop("its disk is lost");
  return message;
}

void Machine::run(std::span<const Call> calls) {
  constexpr off_t page_place = page_sector * sector_bytes;
  const Message start = {Request::calls, reinterpret_cast<uint64_t>(calls.data()), calls.size()};
  if (pwrite(disk_, &start, sizeof(start), message_sector * sector_bytes) < 0) stop("its disk is lost");
  std::map<uint64_t, Page> as_sent;
  for (Message message = next_request(); message.request != Request::calls; message = next_request()) {
    auto* const memory = std::bit_cast<char*>(message.address);
    if (message.request == Request::exception) {
      std::fprintf(stderr, "Bochs: exception %lu, from the code", message.number);
      for (int i = 0; i < 8; ++i) std::fprintf(stderr, " %02hhx", memory[i]);
      std::fputc('\n', stderr);
      stop("a kernel faults", message.address);
    }
    if (message.request == Request::out_of_memory) stop("a launch touches too much memory", message.address);
    if (message.request == Request::page && pwrite(disk_, memory, page_bytes, page_place) < 0) {
      stop("a kernel touches memory that is not there", message.address);
    }
    Page page;
    if (pread(disk_, page.data(), page_bytes, page_place) < 0) stop("its disk is lost");
    // The page may also hold what this process has changed since.
    const Page& before = as_sent.try_emplace(message.address, page).first->second;
    for (size_t i = 0; i < page_bytes; ++i) {
      if (page[i] != before[i]) memory[i] = page[i];
    }
  }
}

}  // namespace bochs
