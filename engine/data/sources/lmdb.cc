// The main database of an LMDB file, in the order of its keys.
//
// The pages are read here, and not by liblmdb: that trusts the file, and it cannot say where in
// the file a value is.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/lmdb_layout.h"
#include "engine/data/io/file_list.h"
#include "engine/data/sources/payload.h"

namespace trainback {
namespace {

using lmdb::kBranchPage;
using lmdb::kIntegerKeys;
using lmdb::kMaxDepth;
using lmdb::kValueOverflows;
using lmdb::Meta;
using lmdb::Node;

void require(bool sound, const char* what) {
  if (!sound) refuse_record("the LMDB is corrupt", what, "other bytes");
}

struct Page : lmdb::Page {
  uint64_t loaded = 0;  // Its number, or 0.

  int64_t offset_of(size_t node) const {
    return static_cast<int64_t>(loaded * bytes.size() + start_of(node));
  }

  Node entry(size_t position) const {
    const std::optional<Node> found = node(position);
    require(found.has_value(), "an entry within its page");
    return found.value_or(Node{});
  }
};

// A record's bytes are the length of its key, its key, and its value.
class LmdbReader : public RecordReader {
 public:
  explicit LmdbReader(const Path& path) : stream_(path, {.in_order = false}) {
    if (stream_.file_size() == 0) return;
    const Meta first = meta_at(0);
    if (!first.is_known())
      throw UnusableFile("this is no LMDB file that we read", "version 1, from a 64-bit machine",
                         "another header");
    page_bytes_ = first.free.page_bytes;
    require(page_bytes_ >= 256 && page_bytes_ <= 65536, "a page size");
    const Meta second = meta_at(page_bytes_);
    const lmdb::Database& main = (second.transaction > first.transaction ? second : first).main;
    flags_ = main.flags;
    entries_ = static_cast<int64_t>(main.entries);
    root_ = main.root;
    if ((flags_ & ~kIntegerKeys) != 0)
      throw UnusableFile("the LMDB is of a kind that we do not read", "one value for each key",
                         "duplicate or reversed keys");
  }

  bool read(RecordPlace& place, int64_t& next, Buffer& bytes) override {
    if (place.index >= entries_) return false;
    require(std::cmp_less(place.index, stream_.file_size() / lmdb::kNodeHeaderBytes),
            "no more entries than fit");
    const size_t position = locate(place);
    place.offset = leaf_.offset_of(position);
    const Node node = leaf_.entry(position);
    if (position + 1 < leaf_.count()) {
      next = leaf_.offset_of(position + 1);
    } else if (place.index + 1 < entries_) {
      next = static_cast<int64_t>(page_after(node.key) * page_bytes_);
    }
    if ((node.flags & ~kValueOverflows) != 0)
      throw UnusableFile("the LMDB holds named databases", "records in the main one",
                         excerpt(text_of(node.key)));
    require_record_size(node.size);
    append(bytes, static_cast<uint16_t>(node.key.size()));
    append(bytes, node.key);
    const bool overflows = node.flags == kValueOverflows;
    if (overflows) {
      const uint64_t start =
          start_of(load<uint64_t>(&leaf_.bytes[node.value])) + lmdb::kPageHeaderBytes;
      require_whole("the record", node.size, stream_.append_to(bytes, start, node.size));
    } else {
      append(bytes, Bytes(leaf_.bytes).subspan(node.value, node.size));
    }
    return true;
  }

 private:
  Meta meta_at(uint64_t offset) {
    return load<Meta>(stream_.require(offset, sizeof(Meta), "the header").data());
  }

  uint64_t start_of(uint64_t page) const {
    require(page >= 2 && page < uint64_t{1} << 40, "a page number");
    return page * page_bytes_;
  }

  void load_page(uint64_t number, Page& page) {
    if (page.loaded == number && number != 0) return;
    page.loaded = 0;
    const Bytes bytes = stream_.require(start_of(number), page_bytes_, "a page");
    page.bytes.assign(bytes.begin(), bytes.end());
    require(page.number() == number && page.is_in_tree(), "a page of the tree");
    page.loaded = number;
  }

  // Loads the record's leaf. The offset of a page stands for the first record under it.
  size_t locate(const RecordPlace& place) {
    load_page(place.offset == 0 ? root_ : place.offset / page_bytes_, leaf_);
    for (int depth = 0; leaf_.kind() == kBranchPage; ++depth) {
      require(depth < kMaxDepth, "a tree without loops");
      load_page(leaf_.entry(0).child(), leaf_);
    }
    if (place.offset % page_bytes_ == 0) return 0;
    size_t position = 0;
    while (position < leaf_.count() && leaf_.offset_of(position) != place.offset) ++position;
    require(position < leaf_.count(), "an entry at this offset");
    return position;
  }

  bool before(Bytes a, Bytes b) const {
    if (flags_ == kIntegerKeys)
      return std::lexicographical_compare(a.rbegin(), a.rend(), b.rbegin(), b.rend());
    return text_of(a) < text_of(b);
  }

  // Leaves are not linked: the next is under the nearest branch to the right of the way to `key`.
  uint64_t page_after(Bytes key) {
    uint64_t found = 0;
    uint64_t number = root_;
    for (int depth = 0; number != leaf_.loaded; ++depth) {
      load_page(number, branch_);
      require(depth < kMaxDepth && branch_.kind() == kBranchPage, "keys in their order");
      size_t right = 1;
      while (right < branch_.count() && !before(key, branch_.entry(right).key)) ++right;
      if (right < branch_.count()) found = branch_.entry(right).child();
      number = branch_.entry(right - 1).child();
    }
    require(found != 0, "as many entries as its header says");
    return start_of(found) / page_bytes_;
  }

  ByteStream stream_;
  uint64_t page_bytes_ = 0;
  uint16_t flags_ = 0;
  int64_t entries_ = 0;
  uint64_t root_ = 0;
  Page leaf_;
  Page branch_;
};

Bytes key_of(Bytes record) { return record.subspan(2, load<uint16_t>(record.data())); }
Bytes value_in_entry(Bytes record) { return record.subspan(2 + key_of(record).size()); }

std::vector<std::string> list_databases(const SourceSettings& settings) {
  std::vector<std::string> names;
  for (const std::string& name :
       match_files(settings.listing, "files", settings.folder, Wanted::kEither)) {
    if (name.ends_with("-lock") || Path(name).filename() == "lock.mdb") continue;
    names.push_back(is_folder(settings.folder / name) ? (Path(name) / "data.mdb").string() : name);
  }
  if (names.empty()) settings.listing.fail("files", "that is only the lock file");
  return names;
}

class LmdbSource final : public Source {
 public:
  explicit LmdbSource(const SourceSettings& settings)
      : Source(settings.folder, list_databases(settings)),
        payload_(choose_payload(settings.data, *this, value_in_entry)) {}

  std::unique_ptr<RecordReader> open(size_t file, const ReadOptions&) const override {
    return std::make_unique<LmdbReader>(path_of(file));
  }

  void parse(Bytes bytes, Record& record) const override {
    record.add("key").set_string(key_of(bytes));
    parse_payload(payload_, value_in_entry(bytes), record);
  }

 private:
  Payload payload_;
};

}  // namespace

std::unique_ptr<Source> make_lmdb_source(const SourceSettings& settings) {
  settings.data.allow({"payload"});
  return std::make_unique<LmdbSource>(settings);
}

}  // namespace trainback
