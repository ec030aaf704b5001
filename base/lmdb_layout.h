// How LMDB lays out a file on a 64-bit machine. liblmdb trusts its files, and a damaged one ends
// the process with a signal, so datasets and journals are read by way of this instead.
#pragma once

#include <cstdint>
#include <optional>

#include "base/bytes.h"

namespace trainback::lmdb {

inline constexpr size_t kPageHeaderBytes = 16;
inline constexpr size_t kNodeHeaderBytes = 8;
inline constexpr int kMaxDepth = 32;

inline constexpr uint16_t kBranchPage = 1;
inline constexpr uint16_t kLeafPage = 2;
inline constexpr uint16_t kOverflowPage = 4;
inline constexpr uint16_t kMetaPage = 8;

inline constexpr uint16_t kValueOverflows = 1;
inline constexpr uint16_t kValueIsDatabase = 2;

inline constexpr uint16_t kIntegerKeys = 8;
inline constexpr uint64_t kNoPage = ~uint64_t{0};

struct Database {
  uint32_t page_bytes = 0;  // Set only in the database of free pages.
  uint16_t flags = 0;
  uint16_t depth = 0;
  uint64_t branch_pages = 0;
  uint64_t leaf_pages = 0;
  uint64_t overflow_pages = 0;
  uint64_t entries = 0;
  uint64_t root = kNoPage;
};

// The header of pages 0 and 1. The one with the later transaction is the current one.
struct Meta {
  uint64_t page;
  uint16_t unused;
  uint16_t kind;
  uint32_t bounds;
  uint32_t magic;
  uint32_t version;
  uint64_t address;
  uint64_t map_bytes;
  Database free;
  Database main;
  uint64_t last_page;
  uint64_t transaction;

  bool is_known() const { return magic == 0xBEEFC0DE && version == 1; }
};
static_assert(sizeof(Meta) == 152);

struct Node {
  uint32_t size = 0;   // In a branch, the low half of a page's number.
  uint16_t flags = 0;  // In a branch, the high half.
  Bytes key;
  size_t value = 0;  // Where it starts in the page.

  uint64_t child() const { return uint64_t{flags} << 32 | size; }
  size_t value_bytes_in_leaf() const {
    return (flags & kValueOverflows) != 0 ? sizeof(uint64_t) : size;
  }
};

struct Page {
  Buffer bytes;

  uint64_t number() const { return load<uint64_t>(bytes.data()); }
  uint16_t kind() const { return load<uint16_t>(&bytes[10]); }
  uint16_t end_of_list() const { return load<uint16_t>(&bytes[12]); }
  uint16_t start_of_nodes() const { return load<uint16_t>(&bytes[14]); }
  uint32_t overflow_pages() const { return load<uint32_t>(&bytes[12]); }

  // The methods below require this to be true.
  bool is_in_tree() const {
    return (kind() == kBranchPage || kind() == kLeafPage) && count() > 0 &&
           count() < (bytes.size() - kPageHeaderBytes) / 2;
  }
  size_t count() const { return (end_of_list() - kPageHeaderBytes) / 2; }
  size_t start_of(size_t node) const { return load<uint16_t>(&bytes[kPageHeaderBytes + 2 * node]); }

  // Returns nothing if the node does not lie within the page.
  std::optional<Node> node(size_t position) const {
    const size_t at = start_of(position);
    if (at + kNodeHeaderBytes > bytes.size()) return std::nullopt;
    const size_t key_bytes = load<uint16_t>(&bytes[at + 6]);
    Node found{.size = load<uint32_t>(&bytes[at]),
               .flags = load<uint16_t>(&bytes[at + 4]),
               .value = at + kNodeHeaderBytes + key_bytes};
    if (found.value + (kind() == kLeafPage ? found.value_bytes_in_leaf() : 0) > bytes.size()) {
      return std::nullopt;
    }
    found.key = Bytes(bytes).subspan(at + kNodeHeaderBytes, key_bytes);
    return found;
  }
};

}  // namespace trainback::lmdb
