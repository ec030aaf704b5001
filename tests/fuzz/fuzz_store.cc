// Reads the input as a file of a run. Nothing but Error may come of it. The checksums that would
// turn nearly every input away are made to match, as a stranger would make them.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "base/temporary_folder.h"
#include "snapshot/file/codec.h"
#include "snapshot/file/internal/manifest.h"
#include "snapshot/journal/internal/lmdb_reader.h"
#include "snapshot/journal/internal/lmdb_writer.h"
#include "snapshot/run/internal/run_layout.h"
#include "snapshot/state/digest.h"

#ifndef FUZZED_FORMAT  // The linter has no command line for this file.
#define FUZZED_FORMAT "snapshot"
#define FUZZED_BASES "."
#endif

namespace trainback {
namespace {

constexpr uint64_t kLargestStateRead = uint64_t{32} << 20;

// A file in memory, under a name in a folder that also holds the sample snapshots as bases.
class Input {
 public:
  Input() {
    std::filesystem::copy(FUZZED_BASES, folder_.path());
    std::filesystem::create_symlink(fmt::format("/proc/self/fd/{}", file_.get()), path());
  }

  Path path() const { return folder_.path() / "input"; }
  void set(Bytes bytes) const {
    if (::ftruncate(file_.get(), 0) != 0 ||
        ::pwrite(file_.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
      std::abort();
    }
  }

 private:
  TemporaryFolder folder_{"trainback-fuzz"};
  Descriptor file_{::memfd_create("input", 0)};
};

template <class Read>
bool passes(const Read& read) {
  try {
    read();
    return true;
  } catch (const Error&) {
    return false;
  }
}

Buffer with_right_trailer(Bytes bytes) {
  Buffer file(bytes.begin(), bytes.end());
  if (bytes.size() < 24) return file;
  const size_t end = bytes.size() - 24;
  const auto size = load<uint64_t>(&bytes[end]);
  if (size > end) return file;
  file.resize(end + 8);
  append(file, hash128(bytes.subspan(end - size, size)));
  return file;
}

void fuzz_envelope(const Input& input, Bytes bytes) {
  input.set(with_right_trailer(bytes));
  passes([&] { internal::read_run_info(input.path()); });
  passes([&] { internal::read_failure(input.path()); });
  passes([&] {
    if (internal::read_manifest(InputFile(input.path())).state_bytes() > kLargestStateRead) return;
    const Snapshot snapshot = read_snapshot(input.path());
    if (digest_of(snapshot.state) != snapshot.digest) std::abort();
  });
}

// A type, a size, and a chunk. The same bytes are then values that must come back as they went.
void fuzz_chunk(Bytes bytes) {
  static Codec codec;
  if (bytes.size() < 3) return;
  const DType dtype = dtype_from_code(load<uint8_t>(&bytes[0]) % 16).value_or(DType::kFloat32);
  const bool has_base = load<uint8_t>(&bytes[0]) >= 128 && float_layout(dtype);
  const Bytes rest = bytes.subspan(3);
  Buffer raw((load<uint16_t>(&bytes[1]) % 4096 + 1) * size_of(dtype));
  passes([&] { codec.decode(dtype, rest, raw, Buffer(has_base ? raw.size() : 0)); });

  const Bytes values = rest.first(rest.size() / size_of(dtype) * size_of(dtype));
  if (values.empty()) return;
  const Bytes base = has_base ? bytes.first(values.size()) : Bytes();
  Buffer stored;
  append(stored, codec.encode(dtype, values, base));
  raw.resize(values.size());
  codec.decode(dtype, stored, raw, base);
  if (text_of(raw) != text_of(values)) std::abort();
}

// What passes the check must be safe for liblmdb, which must leave a file that passes it again.
void fuzz_journal(const Input& input, Bytes bytes) {
  using internal::LmdbReader;
  input.set(bytes);
  const Journal journal(input.path());
  passes([&] { journal.end(); });
  passes([&] { journal.read(); });
  LmdbReader::salvage(input.path(), "steps", [](int64_t, Bytes value) {
    passes([&] {
      internal::parse(value.subspan(std::min<size_t>(8, value.size())), [](auto& message) {
        internal::from_message(message.template getRoot<schema::JournalEntry>());
      });
    });
    return true;
  });
  const auto check = [&] {
    LmdbReader::with(input.path(), [](auto& file) { file.check_structure(); });
  };
  if (!passes(check)) return;
  const bool written = passes([&] {
    internal::LmdbWriter writer(input.path(), 1 << 16);
    writer.erase_from("steps", 20);
    for (int64_t step = 15; step < 60; ++step)
      writer.put("steps", step, Buffer(step == 30 ? 5000 : 100));
    writer.put("index", 3, Buffer(40));
    writer.commit();
  });
  if (written) check();
}

}  // namespace
}  // namespace trainback

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  static const trainback::Input input;
  constexpr std::string_view kFormat = FUZZED_FORMAT;
  if (kFormat == "journal") {
    trainback::fuzz_journal(input, {data, size});
  } else if (size > 0 && data[0] == std::byte{'T'}) {
    trainback::fuzz_envelope(input, {data, size});
  } else {
    trainback::fuzz_chunk({data, size});
  }
  return 0;
}
