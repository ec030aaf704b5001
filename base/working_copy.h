// The folder on local disk in which a bucket's folder is written. The bucket client mirrors it, so
// no write waits for the network. Large files that the bucket had already are stubs there: sparse
// files with the sticky bit, which InputFile has the client fill in before it reads them.
#pragma once

#include "base/bucket.h"

namespace trainback {

class WorkingCopy {
 public:
  // A new one, which starts out as the bucket is now. The bucket stays as it is until the copy has
  // been locked and changed.
  static std::shared_ptr<WorkingCopy> open(const Path& url);

  // This process's newest, by its URL or by a path in its folder. Null if there is none.
  static std::shared_ptr<WorkingCopy> find(const Path& path);

  // The same, but a URL that has none gets one.
  static std::shared_ptr<WorkingCopy> find_or_open(const Path& path);

  // Uploads what a process on this machine has left behind. open() does that too.
  static void upload_leftovers(const Path& url);

  // Before those bytes of any open file are read.
  static void fill_if_stub(const Path& path, const Descriptor& file, uint64_t offset,
                           uint64_t bytes);

  explicit WorkingCopy(const Path& url);
  WorkingCopy(const WorkingCopy&) = delete;
  ~WorkingCopy();  // Uploads the rest. The folder stays only if that fails.

  const Path& url() const { return url_; }
  const Path& folder() const { return folder_; }

  void lock();  // Starts the mirror. Throws if another process of this machine writes to the URL.
  bool is_locked() const { return is_locked_; }

  // Throws if the mirror has stopped, as it does when another writer has begun. Does not wait.
  void check() const;

  void upload();  // On return the bucket has all that is in the folder.
  void fill(const Path& stub, uint64_t offset, uint64_t bytes);

 private:
  Path url_;
  std::shared_ptr<BucketClient> client_;
  Path folder_;
  bool is_locked_ = false;
};

// The folder in which this process is writing the URL, if it is. Otherwise `path`.
Path on_disk(const Path& path);

// The URL of a working copy's folder, for a message. Otherwise `path`.
Path as_named(const Path& path);

}  // namespace trainback
