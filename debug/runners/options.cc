#include "debug/runners/options.h"

namespace trainback::debug {

TrainerOptions EngineOptions::trainer_options() const {
  if (device && device != "cpu" && device != "cuda")
    throw Error("--device takes cpu or cuda, not \"{}\"", *device);
  if (threads && (threads < 1 || threads > ThreadPool::kMaxThreads)) {
    throw Error("--threads takes a number from 1 to {}, not {}", ThreadPool::kMaxThreads, *threads);
  }
  if (device == "cuda" && member) {
    throw Error("--device cuda runs in one process; leave out mpirun, or use --device cpu");
  }
  if (device == "cuda" && open_cuda == nullptr) throw Error("this program has no CUDA back end");
  TrainerOptions options;
  if (member) options.compute.threads = member->threads;
  if (threads) options.compute.threads = static_cast<int>(*threads);
  if (isa) options.compute.isa = isa_named(*isa);
  if (device == "cuda") options.compute.open_device = open_cuda;
  return options;
}

Path EngineOptions::data_folder(const Path& fallback) const {
  if (data && !is_folder(*data)) throw Error("--data {}: there is no such folder", *data);
  const Path chosen = data ? Path(*data) : fallback;
  return std::filesystem::weakly_canonical(
      std::filesystem::absolute(chosen.empty() ? "." : chosen));
}

std::vector<std::string> EngineOptions::words() const {
  std::vector<std::string> given;
  if (threads) given.push_back(fmt::format("--threads={}", *threads));
  if (isa) given.push_back("--isa=" + *isa);
  if (device) given.push_back("--device=" + *device);
  if (data) given.push_back("--data=" + *data);
  return given;
}

}  // namespace trainback::debug
