// How an array is cut into slices, and which slice file has each. Since all slices share the cuts,
// none can overlap another or be left out, and arrays of one shape usually share one grid.
#pragma once

#include <compare>

#include "snapshot/file/internal/messages.h"
#include "snapshot/state/slices.h"

namespace trainback::internal {

// See schema/manifest.capnp.
struct Grid {
  struct Cell {
    Box box;
    uint32_t file;
  };

  std::vector<std::vector<int64_t>> cuts;
  std::vector<uint32_t> files;

  // Throws Error, which names `path`, unless the slices are the cells of a grid over `shape`.
  static Grid of(const std::string& path, const Shape& shape, const std::vector<Cell>& slices);

  Shape shape() const;
  Cell cell(size_t number) const;
  std::vector<Cell> cells_in(const Box& box) const;  // Those that share elements with it.

  auto operator<=>(const Grid&) const = default;
};

Grid from_message(schema::Grid::Reader in, size_t file_count);  // Throws Damage.
void to_message(const Grid& grid, schema::Grid::Builder out);

}  // namespace trainback::internal
