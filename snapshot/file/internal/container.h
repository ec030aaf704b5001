// The envelope of snapshots, run.info and failure.info: a header with the kind of file and the
// format version, any body, then one checksummed Cap'n Proto message that describes the body.
#pragma once

#include <string_view>

#include "base/files.h"
#include "snapshot/file/internal/messages.h"

namespace trainback::internal {

struct FileKind {
  std::string_view magic;  // Eight bytes.
  std::string_view name;
};

inline constexpr uint64_t kHeaderBytes = 16;

class ContainerWriter {
 public:
  ContainerWriter(const Path& path, FileKind kind, uint32_t version = 1);

  AtomicFile& file() { return file_; }  // The body goes here.

  // On return the file is durable under its name.
  void commit(capnp::MessageBuilder& message);

 private:
  AtomicFile file_;
};

// Checks the envelope and parses the message. Returns the offset at which the body ends. Throws
// Damage, or Error for a file from a newer trainback.
uint64_t read_container(const InputFile& file, FileKind kind,
                        const std::function<void(capnp::MessageReader&)>& read);

}  // namespace trainback::internal
