#include "snapshot/file/internal/grid.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace trainback::internal {
namespace {

// At most `limit` + 1, so that it cannot overflow.
size_t count_cells(const Grid& grid, size_t limit) {
  size_t count = 1;
  for (const auto& cuts : grid.cuts) count = std::min(count * (cuts.size() - 1), limit + 1);
  return count;
}

// The number of the stretch between two cuts that holds that index.
size_t stretch_of(const std::vector<int64_t>& cuts, int64_t index) {
  return std::ranges::upper_bound(cuts, index) - cuts.begin() - 1;
}

}  // namespace

Grid Grid::of(const std::string& path, const Shape& shape, const std::vector<Cell>& slices) {
  Grid grid;
  for (const int64_t size : shape) grid.cuts.push_back({0, size});
  for (const auto& [box, file] : slices) {
    if (!box.lies_within(shape) || element_count(box.shape) == 0) {
      throw Error("{} has the shape {}, and a process has a slice of shape {} at {}", path,
                  describe(shape), describe(box.shape), describe(box.offset));
    }
    for (size_t i = 0; i < shape.size(); ++i) {
      grid.cuts[i].insert(grid.cuts[i].end(), {box.offset[i], box.offset[i] + box.shape[i]});
    }
  }
  for (std::vector<int64_t>& cuts : grid.cuts) {
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  }
  std::map<size_t, uint32_t> files;
  for (const auto& [box, file] : slices) {
    size_t number = 0;
    bool is_cell = true;
    for (size_t i = 0; i < shape.size(); ++i) {
      const size_t stretch = stretch_of(grid.cuts[i], box.offset[i]);
      is_cell = is_cell && grid.cuts[i][stretch + 1] == box.offset[i] + box.shape[i];
      number = number * (grid.cuts[i].size() - 1) + stretch;
    }
    if (!is_cell || !files.emplace(number, file).second) {
      throw Error(
          "the processes cut {} in different ways: its slice {} overlaps another, or is not "
          "in line with the others",
          path, describe(box));
    }
  }
  for (const auto& [number, file] : files) {
    if (number != grid.files.size()) break;
    grid.files.push_back(file);
  }
  if (count_cells(grid, slices.size()) != grid.files.size()) {
    grid.files.push_back(0);
    throw Error("no process holds the slice {} of {}",
                describe(grid.cell(grid.files.size() - 1).box), path);
  }
  return grid;
}

Shape Grid::shape() const {
  Shape sizes;
  for (const auto& along : cuts) sizes.push_back(along.back());
  return sizes;
}

Grid::Cell Grid::cell(size_t number) const {
  Cell found{{Shape(cuts.size()), Shape(cuts.size())}, files[number]};
  for (size_t i = cuts.size(); i-- > 0;) {
    const size_t stretch = number % (cuts[i].size() - 1);
    number /= cuts[i].size() - 1;
    found.box.offset[i] = cuts[i][stretch];
    found.box.shape[i] = cuts[i][stretch + 1] - cuts[i][stretch];
  }
  return found;
}

std::vector<Grid::Cell> Grid::cells_in(const Box& box) const {
  if (element_count(box.shape) == 0) return {};
  Box all;  // Both count stretches, not elements.
  Box wanted;
  for (size_t i = 0; i < cuts.size(); ++i) {
    const auto first = static_cast<int64_t>(stretch_of(cuts[i], box.offset[i]));
    const auto last = static_cast<int64_t>(stretch_of(cuts[i], box.offset[i] + box.shape[i] - 1));
    all.offset.push_back(0);
    all.shape.push_back(std::ssize(cuts[i]) - 1);
    wanted.offset.push_back(first);
    wanted.shape.push_back(last - first + 1);
  }
  std::vector<Cell> found;
  Overlap(all, wanted).for_each_run(0, INT64_MAX, [&](const Overlap::Run& run) {
    for (int64_t i = 0; i < run.length; ++i) found.push_back(cell(run.in_first + i));
  });
  return found;
}

Grid from_message(schema::Grid::Reader in, size_t file_count) {
  Grid grid;
  for (const auto stored : in.getCuts()) {
    std::vector<int64_t>& cuts = grid.cuts.emplace_back();
    for (const int64_t cut : stored) {
      if (cuts.empty() ? cut != 0 : cut <= cuts.back()) {
        throw Damage("its slices overlap, or leave out the start of an array");
      }
      cuts.push_back(cut);
    }
    if (cuts.size() < 2 || grid.cuts.size() > kMaxRank) throw Damage("it has an impossible grid");
  }
  for (const uint32_t file : in.getFiles()) {
    if (file >= file_count) throw Damage("a slice is in a file that it does not list");
    grid.files.push_back(file);
  }
  if (count_cells(grid, grid.files.size()) != grid.files.size()) {
    throw Damage("it does not name one file for each slice");
  }
  return grid;
}

void to_message(const Grid& grid, schema::Grid::Builder out) {
  auto cuts = out.initCuts(grid.cuts.size());
  for (unsigned i = 0; i < cuts.size(); ++i) {
    auto along = cuts.init(i, grid.cuts[i].size());
    for (unsigned j = 0; j < along.size(); ++j) along.set(j, grid.cuts[i][j]);
  }
  out.setFiles(kj::arrayPtr(grid.files.data(), grid.files.size()));
}

}  // namespace trainback::internal
