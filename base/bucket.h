// Paths such as s3://bucket/run, which base/files.h reads and writes like any other. The network is
// left to a child process, the client, which runs trainback/_buckets of the Python package.
#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>

#include "base/files.h"

namespace trainback {

// For s3:// and gs://, and for s3:/ and gs:/, which Python's pathlib makes of them.
bool is_bucket_url(const Path& path);

Path absolute_path(const Path& path);  // A URL stays as it is.

// Names the Python that runs the client, and more folders for it to import from. The default is
// $TRAINBACK_PYTHON, or else python3.
void set_bucket_python(std::string executable, std::vector<std::string> folders);

// Any thread may call it. The client ends with this object, or with this process.
class BucketClient {
 public:
  using Fields = std::vector<std::string>;

  // The one that this process reads with. It is started at the first call, and again after a fork
  // or a change to the variables that hold endpoints and credentials.
  static std::shared_ptr<BucketClient> shared();
  static std::shared_ptr<BucketClient> take_shared();  // The next shared() starts another.
  static void stop_shared();

  BucketClient() = default;
  BucketClient(const BucketClient&) = delete;
  ~BucketClient();

  // The requests are the methods of Server in trainback/_buckets/server.py. Throws their errors.
  Fields ask(std::string_view request, const Path& url, const Fields& arguments = {});

  bool is_inherited() const;  // Whether this process is a fork of the one that it serves.

 private:
  void start(const Path& url);

  std::mutex mutex_;
  Descriptor socket_;
  pid_t client_ = 0;
  pid_t owner_ = own_pid();
  std::string python_;

  static pid_t own_pid();
};

struct BucketEntry {
  bool is_folder = false;
  uint64_t bytes = 0;
};

std::optional<BucketEntry> find_in_bucket(const Path& url);
uint64_t open_in_bucket(const Path& url);  // Returns the size that read_in_bucket() goes by.
size_t read_in_bucket(const Path& url, uint64_t offset, std::span<std::byte> into);

}  // namespace trainback
