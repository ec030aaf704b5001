// Reads an LMDB file whose named databases are keyed by step, and trusts no byte of it. It takes no
// lock and maps no memory, so no reader can hold up the writer or die of what the writer does.
#pragma once

#include <array>
#include <functional>
#include <map>

#include "base/files.h"
#include "base/lmdb_layout.h"

namespace trainback::internal {

// The methods throw Damage.
class LmdbReader {
 public:
  // Returns whether to go on.
  using Visit = std::function<bool(int64_t step, Bytes value)>;

  // Calls `read` on one transaction's content, and again if the writer overtook it.
  static void with(const Path& path, const std::function<void(LmdbReader&)>& read);

  // Visits all that can still be reached, and passes over damage.
  static void salvage(const Path& path, std::string_view database, const Visit& visit);

  void scan(std::string_view database, int64_t first, const Visit& visit);
  void visit_last(std::string_view database, const Visit& visit);

  // Checks all that liblmdb relies on when it writes: every page, and the list of free ones.
  void check_structure();

 private:
  using Metas = std::array<lmdb::Meta, 2>;
  struct Walk;

  explicit LmdbReader(const Path& path) : file_(path) {}
  Metas read_metas() const;
  void start_from(const lmdb::Meta& meta);
  lmdb::Database database_named(std::string_view name) const;
  void read(uint64_t page, uint64_t skip, std::span<std::byte> into) const;
  std::vector<lmdb::Node> read_nodes(uint64_t number, bool leaf, lmdb::Page& page) const;
  void walk(Walk& walk) const;
  bool descend(Walk& walk, uint64_t number, int depth, uint64_t low, uint64_t high) const;
  bool visit_value(Walk& walk, const lmdb::Page& page, const lmdb::Node& node, uint64_t key) const;

  InputFile file_;
  lmdb::Meta meta_{};
  std::map<std::string, lmdb::Database, std::less<>> databases_;
};

}  // namespace trainback::internal
