#include "engine/data/io/restart_index.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/hash.h"

namespace trainback {
namespace {

// Slot n of a stream's file is for the first point at or after n * kSpacing. So all who inflate a
// stream write the same bytes to the same places, and a hole or a torn slot fails its checksum.
struct Slot {
  uint64_t checksum = 0;
  RestartPoint point;
};

uint64_t checksum_of(const RestartPoint& point) {
  return hash64(std::as_bytes(std::span(&point, 1)));
}

off_t position_of(uint64_t slot) { return static_cast<off_t>(slot * sizeof(Slot)); }

}  // namespace

void RestartIndex::use_folder(const Path& folder, bool writable) {
  const std::scoped_lock lock(mutex_);
  folder_ = folder;
  writable_ = writable;
}

std::optional<RestartPoint> RestartIndex::find(const std::string& stream, uint64_t after,
                                               uint64_t up_to) const {
  const std::scoped_lock lock(mutex_);
  if (folder_.empty()) return std::nullopt;
  const Descriptor file(::open((folder_ / stream).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  if (size <= 0) return std::nullopt;
  Slot slot;
  for (uint64_t n = std::min(up_to / kSpacing, size / sizeof slot); n > after / kSpacing; --n) {
    const RestartPoint& point = slot.point;
    if (::pread(file.get(), &slot, sizeof slot, position_of(n)) == sizeof slot &&
        slot.checksum == checksum_of(point) && point.output > after && point.output <= up_to &&
        point.bits < 8 && point.input > 0 && point.window_bytes <= point.window.size()) {
      return point;
    }
  }
  return std::nullopt;
}

void RestartIndex::add(const std::string& stream, const RestartPoint& point) const {
  const std::scoped_lock lock(mutex_);
  if (!writable_) return;
  std::error_code ignored;
  std::filesystem::create_directory(folder_, ignored);
  const Descriptor file(::open((folder_ / stream).c_str(),
                               O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666));
  const Slot slot{checksum_of(point), point};
  [[maybe_unused]] const ssize_t written =
      ::pwrite(file.get(), &slot, sizeof slot, position_of(point.output / kSpacing));
}

}  // namespace trainback
