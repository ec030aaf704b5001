// The `cache` stage: keeps each record's fields in memory, as the stages before it left them.
#pragma once

#include <map>
#include <mutex>

#include "engine/data/packed_fields.h"

namespace trainback {

class FieldCache {
 public:
  struct Entry {
    uint64_t hash = 0;  // Of the record in its file.
    Buffer fields;      // Packed.
  };

  // An entry never moves or changes. Both are for any thread.
  const Entry* find(const RecordPlace& place) const {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find({place.file, place.index});
    return found == entries_.end() ? nullptr : &found->second;
  }

  void add(const RecordPlace& place, uint64_t hash, Record& record) {
    Entry entry{hash};
    for (const Field& field : record.fields()) pack_field(entry.fields, field);
    entry.fields.shrink_to_fit();
    const std::scoped_lock lock(mutex_);
    entries_.emplace(std::pair(place.file, place.index), std::move(entry));
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<uint32_t, int64_t>, Entry> entries_;
};

}  // namespace trainback
