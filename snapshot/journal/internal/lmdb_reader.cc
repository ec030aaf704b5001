#include "snapshot/journal/internal/lmdb_reader.h"

#include <algorithm>

#include "base/error.h"

namespace trainback::internal {
namespace {

constexpr uint32_t kSmallestPage = 4096;
constexpr uint32_t kLargestPage = 32768;
constexpr uint16_t kFreeListFlags = 0x4000 | lmdb::kIntegerKeys;  // With MDB_NOSUBDIR.
constexpr uint64_t kKeyLimit = uint64_t{1} << 63;
constexpr int kAttempts = 100;

void require(bool sound, const char* what) {
  if (!sound) throw Damage("{} is wrong", what);
}

bool is_sound(const lmdb::Meta& meta, uint64_t page) {
  const uint32_t page_bytes = meta.free.page_bytes;
  return meta.is_known() && meta.page == page && meta.kind == lmdb::kMetaPage &&
         meta.free.flags == kFreeListFlags && std::has_single_bit(page_bytes) &&
         page_bytes >= kSmallestPage && page_bytes <= kLargestPage && meta.transaction < kKeyLimit;
}

const lmdb::Meta& newest(const std::array<lmdb::Meta, 2>& metas) {
  const size_t slot = metas[1].transaction > metas[0].transaction ? 1 : 0;
  const uint64_t transaction = metas[slot].transaction;
  require(is_sound(metas[0], 0) && is_sound(metas[1], 1) &&
              metas[0].free.page_bytes == metas[1].free.page_bytes && transaction % 2 == slot &&
              (transaction == 0 || metas[1 - slot].transaction + 1 == transaction),
          "its header");
  return metas[slot];
}

}  // namespace

struct LmdbReader::Walk {
  lmdb::Database database;
  Visit visit;
  uint64_t first = 0;
  bool last_only = false;
  bool past_damage = false;

  lmdb::Database counted;
  std::vector<uint64_t> pages;
  Buffer overflow;

  uint64_t key_of(const lmdb::Node& node) const {
    require(node.key.size() == sizeof(uint64_t), "a key");
    const auto key = load<uint64_t>(node.key.data());
    return (database.flags & lmdb::kIntegerKeys) != 0 ? key : __builtin_bswap64(key);
  }
};

LmdbReader::Metas LmdbReader::read_metas() const {
  Metas metas{};
  file_.read_at(0, std::as_writable_bytes(std::span(metas).first(1)));
  const uint32_t second = is_sound(metas[0], 0) ? metas[0].free.page_bytes : kSmallestPage;
  file_.read_at(second, std::as_writable_bytes(std::span(metas).last(1)));
  return metas;
}

void LmdbReader::with(const Path& path, const std::function<void(LmdbReader&)>& read) {
  const auto latest = [](const Metas& metas) {
    return std::max(metas[0].transaction, metas[1].transaction);
  };
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Metas metas = LmdbReader(path).read_metas();
    try {
      // Opened after reading the header, so it has every page that the header names.
      LmdbReader reader(path);
      reader.start_from(newest(metas));
      read(reader);
      // LMDB does not overwrite a transaction's pages until the third transaction after it.
      if (latest(LmdbReader(path).read_metas()) - latest(metas) <= 1) return;
    } catch (const Damage& damage) {
      const Metas now = LmdbReader(path).read_metas();
      if (text_of(std::as_bytes(std::span(now))) == text_of(std::as_bytes(std::span(metas)))) {
        throw Damage("{} is damaged: {}", path.string(), damage.what());
      }
    }
  }
  throw Error("{} changes faster than it can be read; try again", path.string());
}

void LmdbReader::salvage(const Path& path, std::string_view database, const Visit& visit) {
  LmdbReader reader(path);
  Metas metas = reader.read_metas();
  if (metas[1].transaction > metas[0].transaction) std::swap(metas[0], metas[1]);
  for (const lmdb::Meta& meta : metas) {
    try {
      require(is_sound(meta, meta.page), "its header");
      reader.start_from(meta);
      Walk all{.database = reader.database_named(database), .visit = visit, .past_damage = true};
      reader.walk(all);
      return;
    } catch (const Damage&) {
      continue;  // The transaction before it may be whole.
    }
  }
}

void LmdbReader::start_from(const lmdb::Meta& meta) {
  meta_ = meta;
  databases_.clear();
  const bool empty = meta.main.root == lmdb::kNoPage;
  require(meta.main.flags == 0 && meta.main.depth == (empty ? 0 : 1), "its header");
  lmdb::Page page;
  for (const auto& node :
       empty ? std::vector<lmdb::Node>() : read_nodes(meta.main.root, true, page)) {
    const std::string name(text_of(node.key));
    require(node.flags == lmdb::kValueIsDatabase && node.size == sizeof(lmdb::Database) &&
                (name == "index" || name == "steps") &&
                (databases_.empty() || databases_.rbegin()->first < name),
            "its list of databases");
    databases_[name] = load<lmdb::Database>(&page.bytes[node.value]);
    require(databases_[name].flags == 0, "its list of databases");
  }
  require(meta.main.entries == databases_.size(), "its list of databases");
}

lmdb::Database LmdbReader::database_named(std::string_view name) const {
  const auto found = databases_.find(name);
  return found == databases_.end() ? lmdb::Database{} : found->second;
}

void LmdbReader::read(uint64_t page, uint64_t skip, std::span<std::byte> into) const {
  require(page >= 2 && page <= meta_.last_page, "a page's number");
  if (page >= file_.size() / meta_.free.page_bytes ||
      file_.read_at(page * meta_.free.page_bytes + skip, into) != into.size()) {
    throw Damage("it is cut short");
  }
}

std::vector<lmdb::Node> LmdbReader::read_nodes(uint64_t number, bool leaf, lmdb::Page& page) const {
  page.bytes.resize(meta_.free.page_bytes);
  read(number, 0, page.bytes);
  require(page.number() == number && page.kind() == (leaf ? lmdb::kLeafPage : lmdb::kBranchPage) &&
              page.is_in_tree() && page.count() >= (leaf ? 1 : 2) && page.end_of_list() % 2 == 0 &&
              page.end_of_list() <= page.start_of_nodes(),
          "a page");
  std::vector<lmdb::Node> nodes;
  std::vector<std::pair<size_t, size_t>> extents;
  for (size_t i = 0; i < page.count(); ++i) {
    const auto node = page.node(i);
    if (!node) throw Damage("an entry lies outside its page");
    nodes.push_back(*node);
    const size_t end = node->value + (leaf ? node->value_bytes_in_leaf() : 0);
    extents.emplace_back(page.start_of(i), end + end % 2);
  }
  // They fill the end of the page, with no gaps and no overlap.
  std::ranges::sort(extents);
  size_t at = page.start_of_nodes();
  for (const auto& [start, end] : extents) require(start == std::exchange(at, end), "a page");
  require(at == page.bytes.size(), "a page");
  return nodes;
}

void LmdbReader::walk(Walk& walk) const {
  const lmdb::Database& database = walk.database;
  require((database.root == lmdb::kNoPage) == (database.depth == 0) &&
              database.depth <= lmdb::kMaxDepth,
          "a database's depth");
  if (database.depth > 0) descend(walk, database.root, database.depth, 0, kKeyLimit);
}

// The keys below must ascend within [low, high), so no page can be reached twice.
bool LmdbReader::descend(Walk& walk, uint64_t number, int depth, uint64_t low,
                         uint64_t high) const {
  const bool leaf = depth == 1;
  lmdb::Page page;
  const std::vector<lmdb::Node> nodes = read_nodes(number, leaf, page);
  std::vector<uint64_t> keys;
  for (const lmdb::Node& node : nodes) {
    const bool implied = !leaf && keys.empty();
    require(!implied || node.key.empty() || node.key.size() == sizeof(uint64_t), "a key");
    const uint64_t key = implied ? low : walk.key_of(node);
    require(key >= low && key < high && (keys.empty() || key > keys.back()), "the order of keys");
    keys.push_back(key);
  }
  keys.push_back(high);
  walk.pages.push_back(number);
  require(walk.pages.size() <= file_.size() / page.bytes.size(), "the number of pages");
  ++(leaf ? walk.counted.leaf_pages : walk.counted.branch_pages);

  for (size_t i = walk.last_only ? nodes.size() - 1 : 0; i < nodes.size(); ++i) {
    if (leaf ? keys[i] < walk.first : keys[i + 1] <= walk.first) continue;
    try {
      if (leaf ? !visit_value(walk, page, nodes[i], keys[i])
               : !descend(walk, nodes[i].child(), depth - 1, keys[i], keys[i + 1])) {
        return false;
      }
    } catch (const Damage&) {
      if (!walk.past_damage) throw;
    }
  }
  return true;
}

bool LmdbReader::visit_value(Walk& walk, const lmdb::Page& page, const lmdb::Node& node,
                             uint64_t key) const {
  ++walk.counted.entries;
  const auto step = static_cast<int64_t>(key);
  if (node.flags == 0) return walk.visit(step, Bytes(page.bytes).subspan(node.value, node.size));

  require(node.flags == lmdb::kValueOverflows, "an entry's kind");
  const auto first = load<uint64_t>(&page.bytes[node.value]);
  lmdb::Page header{Buffer(lmdb::kPageHeaderBytes)};
  read(first, 0, header.bytes);
  const uint64_t pages = header.overflow_pages();
  const uint64_t in_file = file_.size() / page.bytes.size();
  require(header.number() == first && header.kind() == lmdb::kOverflowPage &&
              first + pages <= in_file && walk.pages.size() + pages <= in_file &&
              lmdb::kPageHeaderBytes + node.size <= pages * page.bytes.size(),
          "a long entry");
  walk.counted.overflow_pages += pages;
  for (uint64_t i = 0; i < pages; ++i) walk.pages.push_back(first + i);
  walk.overflow.resize(node.size);
  read(first, lmdb::kPageHeaderBytes, walk.overflow);
  return walk.visit(step, walk.overflow);
}

void LmdbReader::scan(std::string_view database, int64_t first, const Visit& visit) {
  Walk from{database_named(database), visit, static_cast<uint64_t>(std::max<int64_t>(first, 0))};
  walk(from);
}

void LmdbReader::visit_last(std::string_view database, const Visit& visit) {
  Walk last{.database = database_named(database), .visit = visit, .last_only = true};
  walk(last);
}

void LmdbReader::check_structure() {
  std::vector<uint64_t> pages{0, 1};
  const auto check = [&](const lmdb::Database& database, const Visit& visit) {
    Walk all{database, visit};
    walk(all);
    const lmdb::Database& found = all.counted;
    require(found.entries == database.entries && found.leaf_pages == database.leaf_pages &&
                found.branch_pages == database.branch_pages &&
                found.overflow_pages == database.overflow_pages,
            "a database's count");
    pages.insert(pages.end(), all.pages.begin(), all.pages.end());
  };
  if (!databases_.empty()) pages.push_back(meta_.main.root);
  for (const auto& [name, database] : databases_) check(database, [](auto, auto) { return true; });

  // Each value is a count, and that many pages in descending order.
  check(meta_.free, [&](int64_t transaction, Bytes value) {
    const size_t room = value.size() / sizeof(uint64_t);
    require(transaction > 0 && std::cmp_less_equal(transaction, meta_.transaction) && room > 0 &&
                load<uint64_t>(value.data()) < room,
            "its list of free pages");
    for (size_t i = 1; i <= load<uint64_t>(value.data()); ++i) {
      const auto page = load<uint64_t>(&value[i * sizeof(uint64_t)]);
      require(i == 1 || page < pages.back(), "its list of free pages");
      pages.push_back(page);
    }
    return true;
  });
  std::ranges::sort(pages);
  require(pages.back() == meta_.last_page && pages.size() - 1 == meta_.last_page &&
              std::ranges::adjacent_find(pages) == pages.end(),
          "its account of pages");
}

}  // namespace trainback::internal
