#include "snapshot/journal.h"

#include "snapshot/internal/lmdb.h"
#include "snapshot/internal/messages.h"

namespace trainback {
namespace {

using internal::from_message;
using internal::LmdbTransaction;
using internal::to_message;

constexpr const char* kSteps = "steps";
constexpr const char* kIndex = "index";
constexpr unsigned kUsualEntryWords = 16;
constexpr size_t kBytesBesideValue = 64;

Buffer encode(const JournalEntry& entry) {
  capnp::MallocMessageBuilder message(kUsualEntryWords);
  to_message(entry, message.initRoot<schema::JournalEntry>());
  return internal::serialize(message);
}

Buffer encode(Hash128 digest) {
  capnp::MallocMessageBuilder message(kUsualEntryWords);
  to_message(digest, message.initRoot<schema::IndexEntry>().initDigest());
  return internal::serialize(message);
}

}  // namespace

JournalPart Journal::read(int64_t first, int64_t end) const {
  JournalPart part;
  if (!path_exists(path_)) return part;
  LmdbTransaction file = LmdbTransaction::for_reading(path_);
  file.scan(kSteps, first, end, [&](int64_t step, Bytes value) {
    internal::parse(value, [&](capnp::MessageReader& message) {
      part.steps[step] = from_message(message.getRoot<schema::JournalEntry>());
    });
  });
  file.scan(kIndex, first, end, [&](int64_t step, Bytes value) {
    internal::parse(value, [&](capnp::MessageReader& message) {
      part.digests[step] = from_message(message.getRoot<schema::IndexEntry>().getDigest());
    });
  });
  return part;
}

int64_t Journal::end() const {
  if (!path_exists(path_)) return 0;
  const auto last = LmdbTransaction::for_reading(path_).last_step(kSteps);
  return last && *last >= 0 && *last < kEndless ? *last + 1 : 0;
}

void Journal::write(const JournalPart& part) {
  std::vector<std::pair<int64_t, Buffer>> steps;
  size_t bytes = 0;
  for (const auto& [step, entry] : part.steps) {
    bytes += steps.emplace_back(step, encode(entry)).second.size() + kBytesBesideValue;
  }
  LmdbTransaction file = LmdbTransaction::for_writing(path_, bytes);
  for (const auto& [step, value] : steps) {
    if (!file.put(kSteps, step, value)) continue;
    file.erase(kSteps, step + 1, kEndless);
    file.erase(kIndex, step + 1, kEndless);
  }
  for (const auto& [step, digest] : part.digests) file.put(kIndex, step, encode(digest));
  file.commit();
}

}  // namespace trainback
