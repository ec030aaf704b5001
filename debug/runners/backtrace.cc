#include "debug/runners/backtrace.h"

#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <fmt/core.h>

#include <cstdio>
#include <memory>
#include <sstream>

#include "base/memory.h"

namespace trainback::debug {
namespace {

constexpr uint64_t kMaxFileBytes = uint64_t{64} << 20;

std::string name_frame(Dwfl* session, Dwarf_Addr address) {
  Dwfl_Module* module = ::dwfl_addrmodule(session, address);
  if (module == nullptr) return fmt::format("{:#x}", address);
  Dwarf_Addr start = 0;
  const char* file =
      ::dwfl_module_info(module, nullptr, &start, nullptr, nullptr, nullptr, nullptr, nullptr);
  std::string text = fmt::format("+{:#x}", address - start);
  if (const char* symbol = ::dwfl_module_addrname(module, address)) {
    const Allocation<char> demangled(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr));
    text = demangled ? demangled.get() : symbol;
  }
  int number = 0;
  if (Dwfl_Line* line = ::dwfl_module_getsrc(module, address)) {
    const char* source = ::dwfl_lineinfo(line, nullptr, &number, nullptr, nullptr, nullptr);
    if (source != nullptr)
      text += fmt::format(" at {}:{}", Path(source).filename().string(), number);
  }
  return fmt::format("{} in {}", text, Path(file).filename().string());
}

}  // namespace

std::vector<std::string> name_frames(const Path& frames_file) {
  if (!path_exists(frames_file)) return {};
  std::string text = read_text(frames_file, kMaxFileBytes);
  const size_t maps_start = text.find('\n') + 1;
  if (maps_start == 0 || maps_start == text.size()) return {};

  static const Dwfl_Callbacks kCallbacks{.find_elf = ::dwfl_linux_proc_find_elf,
                                         .find_debuginfo = ::dwfl_build_id_find_debuginfo};
  const std::unique_ptr<Dwfl, void (*)(Dwfl*)> session(::dwfl_begin(&kCallbacks), ::dwfl_end);
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(
      ::fmemopen(&text[maps_start], text.size() - maps_start, "r"), std::fclose);
  if (!session || !maps) return {};
  ::dwfl_linux_proc_maps_report(session.get(), maps.get());
  ::dwfl_report_end(session.get(), nullptr, nullptr);

  std::vector<std::string> frames;
  std::istringstream addresses(text.substr(0, maps_start));
  for (Dwarf_Addr address = 0; addresses >> std::hex >> address;) {
    // All but the first are where a call returns to, which may be on the next line.
    frames.push_back(name_frame(session.get(), frames.empty() ? address : address - 1));
  }
  return frames;
}

}  // namespace trainback::debug
