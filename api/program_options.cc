#include "api/program_options.h"

#include <cstdio>
#include <fstream>

#include "replay/dataset_record.h"

namespace trainback {

Notify or_standard_error(Notify notify) {
  if (notify) return notify;
  return [](const std::string& notice) {
    const std::string quoted = fmt::format("{:?}", notice);  // It may hold a stranger's file names.
    std::fprintf(stderr, "trainback: %s\n", quoted.substr(1, quoted.size() - 2).c_str());
  };
}

ProgramOptions with_this_process(ProgramOptions options) {
  std::ifstream words("/proc/self/cmdline");
  for (std::string word; std::getline(words, word, '\0');) options.command.push_back(word);
  std::optional<Launch>& launch = options.recording.restart.launch;
  if (!launch) launch.emplace();
  if (const std::vector<std::string> self{"/proc/self/exe"}; path_exists(self.front())) {
    launch->sources["the executable"] = fingerprint_files("/", self).front().hash.hex();
  }
  return options;
}

void tell_environment_changes(ProgramSession& session, const Notify& notify) {
  if (session.recorder() == nullptr) return;  // A replay names them if it diverges.
  for (const std::string& change : session.environment_changes()) notify(change);
}

}  // namespace trainback
