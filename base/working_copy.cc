#include "base/working_copy.h"

#include <sys/stat.h>

#include <atomic>

#include "base/error.h"

namespace trainback {
namespace {

constexpr uint64_t kMaxReasonBytes = 1 << 16;

struct OpenCopies {
  static OpenCopies& instance() {
    static auto* const copies = new OpenCopies;
    return *copies;
  }

  std::atomic<bool> any = false;  // Spares each read of a run on a disk the search for a stub.
  std::mutex mutex;
  std::vector<std::weak_ptr<WorkingCopy>> all;
};

}  // namespace

std::shared_ptr<WorkingCopy> WorkingCopy::open(const Path& url) {
  auto copy = std::make_shared<WorkingCopy>(url);
  OpenCopies& copies = OpenCopies::instance();
  const std::scoped_lock lock(copies.mutex);
  std::erase_if(copies.all, [](const auto& it) { return it.expired(); });
  copies.all.insert(copies.all.begin(), copy);
  copies.any = true;
  return copy;
}

std::shared_ptr<WorkingCopy> WorkingCopy::find(const Path& path) {
  OpenCopies& copies = OpenCopies::instance();
  if (!copies.any) return nullptr;
  std::unique_lock lock(copies.mutex);
  const std::vector<std::weak_ptr<WorkingCopy>> all = copies.all;
  lock.unlock();
  std::shared_ptr<WorkingCopy> newest;
  for (const auto& held : all) {
    const std::shared_ptr<WorkingCopy> copy = held.lock();
    if (!copy || copy->client_->is_inherited()) continue;
    if (path.native().starts_with(copy->folder_.native())) return copy;
    if (path / "" == copy->url_ / "" && (!newest || copy->is_locked_)) newest = copy;
  }
  return newest;
}

std::shared_ptr<WorkingCopy> WorkingCopy::find_or_open(const Path& path) {
  std::shared_ptr<WorkingCopy> copy = find(path);
  return copy || !is_bucket_url(path) ? copy : open(path);
}

void WorkingCopy::upload_leftovers(const Path& url) {
  BucketClient::shared()->ask("upload_leftovers", url);
}

void WorkingCopy::fill_if_stub(const Path& path, const Descriptor& file, uint64_t offset,
                               uint64_t bytes) {
  struct stat status {};
  if (!OpenCopies::instance().any || ::fstat(file.get(), &status) != 0) return;
  if ((status.st_mode & S_ISVTX) == 0) return;
  if (const std::shared_ptr<WorkingCopy> copy = find(path)) copy->fill(path, offset, bytes);
}

WorkingCopy::WorkingCopy(const Path& url)
    : url_(url),
      client_(BucketClient::take_shared()),
      folder_(client_->ask("open_copy", url).at(0)) {}

WorkingCopy::~WorkingCopy() {
  try {
    client_->ask("close_copy", url_);
  } catch (const std::exception&) {
    return;  // upload() has thrown the cause, or the client has printed it.
  }
}

void WorkingCopy::lock() {
  client_->ask("lock_copy", url_);
  is_locked_ = true;
}

void WorkingCopy::check() const {
  const Path reason = folder_.parent_path() / "stopped";
  if (path_exists(reason)) throw Error("{}", read_text(reason, kMaxReasonBytes));
}

void WorkingCopy::upload() { client_->ask("upload_copy", url_); }

void WorkingCopy::fill(const Path& stub, uint64_t offset, uint64_t bytes) {
  client_->ask("fill_stub", url_,
               {stub.lexically_relative(folder_), std::to_string(offset), std::to_string(bytes)});
}

Path on_disk(const Path& path) {
  const std::shared_ptr<WorkingCopy> copy = is_bucket_url(path) ? WorkingCopy::find(path) : nullptr;
  return copy && copy->is_locked() ? copy->folder() : path;
}

Path as_named(const Path& path) {
  const std::shared_ptr<WorkingCopy> copy = WorkingCopy::find(path);
  return copy && path == copy->folder() ? copy->url() : path;
}

}  // namespace trainback
