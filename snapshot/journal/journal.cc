#include "snapshot/journal/journal.h"

#include <algorithm>

#include "base/error.h"
#include "snapshot/file/internal/messages.h"
#include "snapshot/journal/internal/lmdb_reader.h"
#include "snapshot/journal/internal/lmdb_writer.h"
#include "snapshot/journal/internal/segments.h"

namespace trainback {
namespace {

using internal::from_message;
using internal::LmdbReader;
using internal::LmdbWriter;
using internal::Segment;
using internal::to_message;

constexpr const char* kSteps = "steps";
constexpr const char* kIndex = "index";
constexpr unsigned kUsualEntryWords = 16;
constexpr size_t kBytesBesideValue = 64;
// Steps per read: few enough that the writer seldom overtakes the reader.
constexpr size_t kSlice = 8192;

// The checksum covers the step too, so that a value cannot pass for another step's.
uint64_t checksum(int64_t step, Bytes message) { return hash64(message) + step; }

Buffer sealed(int64_t step, capnp::MessageBuilder& message) {
  const Buffer bytes = internal::serialize(message);
  Buffer value;
  append(value, checksum(step, bytes));
  append(value, bytes);
  return value;
}

Bytes unsealed(int64_t step, Bytes value) {
  if (value.size() >= sizeof(uint64_t)) {
    const Bytes message = value.subspan(sizeof(uint64_t));
    if (load<uint64_t>(value.data()) == checksum(step, message)) return message;
  }
  throw Damage("the checksum at step {} is wrong", step);
}

void enter(std::string_view database, int64_t step, Bytes value, JournalPart& part) {
  internal::parse(unsealed(step, value), [&](capnp::MessageReader& message) {
    if (database == kSteps) {
      part.steps.emplace_hint(part.steps.end(), step,
                              from_message(message.getRoot<schema::JournalEntry>()));
      return;
    }
    const auto entry = message.getRoot<schema::IndexEntry>();
    part.digests[step] = from_message(entry.getDigest());
    if (entry.getThinned()) part.thinned.insert(step);
  });
}

using TakeSlice = std::function<void(JournalPart&)>;

// Calls `take` on each slice of [first, end) in turn.
void read_slices(const Path& path, const char* database, int64_t first, int64_t end,
                 const TakeSlice& take) {
  for (int64_t start = first; start < end;) {
    JournalPart slice;
    int64_t next = end;
    LmdbReader::with(path, [&](LmdbReader& file) {
      slice = {};
      next = end;
      file.scan(database, start, [&](int64_t step, Bytes value) {
        const bool wanted = step < end && slice.steps.size() + slice.digests.size() < kSlice;
        if (wanted) enter(database, step, value, slice);
        if (!wanted) next = step;
        return wanted;
      });
    });
    take(slice);
    start = next;
  }
}

void read_slices(const std::vector<Segment>& segments, int64_t first, int64_t end,
                 const TakeSlice& take) {
  for (const Segment& it : segments) {
    read_slices(it.file, kSteps, std::max(first, it.first), std::min(end, it.end), take);
  }
  if (!segments.empty()) read_slices(segments.back().file, kIndex, first, end, take);
}

void merge_index(JournalPart& slice, JournalPart& into) {
  into.digests.merge(slice.digests);
  into.thinned.merge(slice.thinned);
}

// Reads again if a writer has replaced a segment meanwhile.
template <class Read>
auto with_segments(const Path& path, const Read& read) {
  while (true) {
    const std::vector<Segment> segments = internal::list_segments(path);
    try {
      return read(segments);
    } catch (const Error&) {
      const std::vector<Segment> now = internal::list_segments(path);
      if (std::ranges::equal(segments, now, {}, &Segment::number, &Segment::number)) throw;
    }
  }
}

void write_transaction(const Path& path, const JournalPart& part) {
  std::vector<std::pair<int64_t, Buffer>> steps;
  size_t bytes = part.digests.size() * 2 * kBytesBesideValue;
  for (const auto& [step, entry] : part.steps) {
    std::array<capnp::word, kUsualEntryWords> words{};
    capnp::MallocMessageBuilder message(kj::arrayPtr(words.data(), words.size()));
    to_message(entry, message.initRoot<schema::JournalEntry>());
    bytes += steps.emplace_back(step, sealed(step, message)).second.size() + kBytesBesideValue;
  }
  LmdbWriter file(path, bytes);
  for (const auto& [step, value] : steps) {
    if (!file.put(kSteps, step, value)) continue;
    file.erase_from(kSteps, step + 1);
    file.erase_from(kIndex, step + 1);
  }
  for (const auto& [step, digest] : part.digests) {
    capnp::MallocMessageBuilder message(kUsualEntryWords);
    auto entry = message.initRoot<schema::IndexEntry>();
    to_message(digest, entry.initDigest());
    entry.setThinned(part.thinned.contains(step));
    file.put(kIndex, step, sealed(step, message));
  }
  file.commit();
}

// LMDB takes a short write for an I/O error. A second try succeeds, or finds the real reason.
void twice_if_need_be(const std::function<void()>& write) {
  try {
    write();
  } catch (const Error&) {
    write();
  }
}

// Built under a temporary name, since a crash could leave a new LMDB file without its header.
void create(const Path& path, const JournalPart& part, const std::function<void()>& before_commit) {
  std::optional<AtomicFile> file;
  twice_if_need_be([&] { write_transaction(file.emplace(path).partial_path(), part); });
  before_commit();
  if (file) file->commit();
}

// The oldest go first, so that those which remain and the journal's file hold the same steps.
void remove_segments(const std::vector<Segment>& segments) {
  for (const Segment& segment : segments) {
    if (segment.number == 0) continue;
    remove_file(segment.file);
    sync_parent(segment.file);
  }
}

// A run that has come from a bucket gets one file again before it is written to.
void join_segments(const Path& path) {
  const std::vector<Segment> segments = internal::list_segments(path);
  if (segments.empty() || segments.back().number == 0) return;
  AtomicFile file(path);
  write_transaction(file.partial_path(), {});
  read_slices(segments, 0, kEndless,
              [&](JournalPart& slice) { write_transaction(file.partial_path(), slice); });
  file.commit();
  remove_segments(segments);
}

}  // namespace

JournalPart internal::read_index(const Path& journal) {
  return with_segments(journal, [](const std::vector<Segment>& segments) {
    JournalPart index;
    if (segments.empty()) return index;
    read_slices(segments.back().file, kIndex, 0, kEndless,
                [&](JournalPart& slice) { merge_index(slice, index); });
    return index;
  });
}

JournalPart Journal::read(int64_t first, int64_t end) const {
  return with_segments(path_, [&](const std::vector<Segment>& segments) {
    JournalPart part;
    read_slices(segments, first, end, [&](JournalPart& slice) {
      while (!slice.steps.empty()) {
        part.steps.insert(part.steps.end(), slice.steps.extract(slice.steps.begin()));
      }
      merge_index(slice, part);
    });
    return part;
  });
}

void Journal::scan(int64_t first, int64_t end,
                   const std::function<void(const JournalPart&)>& take) const {
  with_segments(path_, [&](const std::vector<Segment>& segments) {
    for (const Segment& it : segments) {
      read_slices(it.file, kSteps, std::max(first, it.first), std::min(end, it.end),
                  [&](const JournalPart& slice) {
                    if (slice.steps.empty()) return;
                    first = slice.steps.rbegin()->first + 1;  // In case it has to read again.
                    take(slice);
                  });
    }
  });
}

int64_t Journal::end() const {
  return with_segments(path_, [](const std::vector<Segment>& segments) {
    int64_t end = 0;
    if (segments.empty()) return end;
    LmdbReader::with(segments.back().file, [&](LmdbReader& file) {
      end = segments.back().first;
      file.visit_last(kSteps, [&](int64_t step, Bytes value) {
        unsealed(step, value);  // Its checksum vouches for the key.
        if (step < kEndless) end = step + 1;
        return false;
      });
    });
    return end;
  });
}

JournalPart Journal::check() const {
  return with_segments(path_, [](const std::vector<Segment>& segments) {
    for (const Segment& segment : segments) {
      LmdbReader::with(segment.file, [](LmdbReader& file) { file.check_structure(); });
    }
    JournalPart index;
    read_slices(segments, 0, kEndless, [&](JournalPart& slice) { merge_index(slice, index); });
    return index;
  });
}

void Journal::write(const JournalPart& part) {
  if (!trusted_bytes_) join_segments(path_);
  const std::optional<uint64_t> bytes = size_of_file(path_);
  if (!bytes) {
    create(path_, part, [] {});
  } else {
    if (bytes != trusted_bytes_) check();
    twice_if_need_be([&] { write_transaction(path_, part); });
  }
  trusted_bytes_ = size_of_file(path_);
}

void Journal::erase_from(int64_t step) {
  if (!trusted_bytes_) join_segments(path_);
  if (size_of_file(path_) != trusted_bytes_) check();
  twice_if_need_be([&] {
    LmdbWriter file(path_, 0);
    file.erase_from(kSteps, step);
    file.erase_from(kIndex, step + 1);
    file.commit();
  });
  trusted_bytes_ = size_of_file(path_);
}

size_t Journal::rebuild(const Path& aside) {
  JournalPart whole;
  const auto salvage = [&](const Path& file, const char* database, int64_t end) {
    LmdbReader::salvage(file, database, [&](int64_t step, Bytes value) {
      if (step < end) enter(database, step, value, whole);
      return true;
    });
  };
  const std::vector<Segment> segments = internal::list_segments(path_);
  if (segments.empty()) throw Error("{} has been removed", path_.string());
  for (const Segment& segment : segments) salvage(segment.file, kSteps, segment.end);
  salvage(segments.back().file, kIndex, kEndless);
  create(path_, whole, [&] {
    if (segments.back().number == 0) return move_file(path_, aside);
    remove_file(aside);
    make_folders(aside);
    for (const Segment& it : segments) move_file(it.file, aside / it.file.filename());
  });
  trusted_bytes_ = size_of_file(path_);
  return whole.steps.size();
}

}  // namespace trainback
