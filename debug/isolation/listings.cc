#include "debug/isolation/listings.h"

#include <dirent.h>
#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <fstream>

namespace trainback::isolation {
namespace {

uint64_t position_of(pid_t thread, int descriptor) {
  std::ifstream about(fmt::format("/proc/{}/fdinfo/{}", thread, descriptor));
  std::string label;
  uint64_t position = 0;
  if (!(about >> label >> position)) throw CallError{EBADF};
  return position;
}

std::string record_of(const ListedName& listed, uint64_t next_position) {
  constexpr size_t kHead = offsetof(dirent64, d_name);
  constexpr size_t kAlignment = alignof(dirent64);
  const size_t bytes = (kHead + listed.name.size() + kAlignment) / kAlignment * kAlignment;
  const dirent64 head{.d_ino = listed.inode,
                      .d_off = static_cast<off64_t>(next_position),
                      .d_reclen = static_cast<unsigned short>(bytes),
                      .d_type = listed.type};
  std::string record = std::string(reinterpret_cast<const char*>(&head), kHead) + listed.name;
  record.resize(bytes);
  return record;
}

}  // namespace

void Listings::serve(Call& call, const View& view) {
  const auto descriptor = static_cast<int>(call.argument(0));
  const std::string folder =
      view.key_of(link_target(fmt::format("/proc/{}/fd/{}", call.thread(), descriptor)));
  if (!view.lists_otherwise(folder)) return;

  uint64_t position = position_of(call.thread(), descriptor);
  if (position == 0) {
    std::vector<ListedName> names = view.list(folder);
    position = next_start_;
    next_start_ += names.size() + 1;
    by_start_[position] = {folder, std::move(names), next_start_ - 1};
  }
  const auto after = by_start_.upper_bound(position);
  if (after == by_start_.begin()) return;
  auto& [start, listing] = *std::prev(after);
  // A listing that began before the folder changed goes on in the real one, as POSIX allows.
  if (listing.folder != folder || position > listing.end) return;
  if (position - start >= listing.names.size()) {
    listing.names = std::vector<ListedName>();
    return call.answer(0);
  }

  std::string records;
  for (; position < listing.end; ++position) {
    const std::string record = record_of(listing.names[position - start], position + 1);
    if (records.size() + record.size() > static_cast<unsigned>(call.argument(2))) break;
    records += record;
  }
  if (records.empty()) throw CallError{EINVAL};
  call.write(call.argument(1), records.data(), records.size());
  call.replace(SYS_lseek, {call.argument(0), position, SEEK_SET});
  call.edit_result([bytes = static_cast<long>(records.size())](long result) {
    return result < 0 ? result : bytes;
  });
}

}  // namespace trainback::isolation
