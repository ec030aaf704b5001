#include "replay/dataset_record.h"

#include <algorithm>
#include <map>

namespace trainback {
namespace {

constexpr uint64_t kBudgetBytes = uint64_t{256} << 20;
constexpr uint64_t kBlockBytes = uint64_t{64} << 10;

DataFile fingerprint(const Path& folder, const std::string& name, uint64_t allowance) {
  const InputFile file(folder / name);
  const uint64_t blocks = (file.size() + kBlockBytes - 1) / kBlockBytes;
  const uint64_t hashed_bytes =
      file.size() <= allowance ? file.size() : allowance / kBlockBytes * kBlockBytes;
  const uint64_t taken = (hashed_bytes + kBlockBytes - 1) / kBlockBytes;
  Buffer block(std::min(kBlockBytes, file.size()));
  Buffer hashes;
  for (uint64_t i = 0; i < taken; ++i) {
    const size_t size = file.read_at(i * blocks / taken * kBlockBytes, block);
    append(hashes, hash128(Bytes(block).first(size)));
  }
  return {name, file.size(), hashed_bytes, hash128(hashes)};
}

}  // namespace

std::vector<DataFile> fingerprint_files(const Path& folder, std::span<const std::string> names) {
  std::vector<DataFile> files;
  uint64_t budget = kBudgetBytes;
  for (const std::string& name : names) {
    const uint64_t share = budget / (names.size() - files.size());
    files.push_back(fingerprint(folder, name, share));
    budget -= files.back().hashed_bytes;
  }
  return files;
}

std::vector<std::string> describe_changes(std::span<const DataFile> recorded, const Path& folder,
                                          std::span<const std::string> names) {
  std::map<std::string, const DataFile*> unseen;
  for (const DataFile& file : recorded) unseen[file.name] = &file;
  std::vector<std::string> changes;
  for (const std::string& name : names) {
    const auto known = unseen.extract(name);
    if (!known) {
      changes.push_back(fmt::format("{} is new", name));
      continue;
    }
    const DataFile& before = *known.mapped();
    const DataFile now = fingerprint(folder, name, before.hashed_bytes);
    if (now.bytes != before.bytes) {
      changes.push_back(
          fmt::format("{} had {} bytes and now has {}", name, before.bytes, now.bytes));
    } else if (now != before) {
      changes.push_back(fmt::format("{} has other content than it had", name));
    }
  }
  for (const auto& [name, file] : unseen) changes.push_back(fmt::format("{} is gone", name));
  return changes;
}

}  // namespace trainback
