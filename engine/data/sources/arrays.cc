// IDX, NPY and NPZ files. Where each field has files of its own, the i-th of each are read
// together.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "engine/data/io/file_list.h"
#include "engine/data/sources/array_rows.h"
#include "engine/data/sources/zip.h"

namespace trainback {
namespace {

using Columns = std::map<std::string, std::vector<std::string>>;  // The files of each field.
using Members = std::map<std::string, std::string>;               // The array of each field.

Columns list_columns(const SourceSettings& settings) {
  const Settings files = settings.listing.table("files");
  Columns columns;
  for (const std::string& field : files.keys())
    columns[field] = match_files(files, field, settings.folder);
  if (columns.empty()) settings.listing.fail("files", "the table is empty");
  return columns;
}

// MNIST's way: a file of vectors or images, and one of single numbers.
Columns sort_idx_files(const SourceSettings& settings) {
  Columns columns;
  for (const std::string& name : match_files(settings.listing, "files", settings.folder)) {
    ByteStream stream(settings.folder / name, {.in_order = false});
    if (stream.file_size() == 0) continue;
    try {
      stream.inflate_if_gzip();
      columns[read_idx_header(stream).shape.size() == 1 ? "label" : "image"].push_back(name);
    } catch (const BadRecord& bad) {
      settings.listing.fail("files", fmt::format("{}: {}", name, bad.what()));
    }
  }
  if (columns.empty()) columns["image"] = match_files(settings.listing, "files", settings.folder);
  return columns;
}

class ArraySource : public Source {
 public:
  ArraySource(const SourceSettings& settings, Columns columns, bool idx)
      : Source(settings.folder, columns.begin()->second), columns_(std::move(columns)), idx_(idx) {
    for (const auto& [field, names] : columns_) {
      if (names.size() == names_.size()) continue;
      settings.listing.fail("files",
                            fmt::format("{} has {} files, and {} has {}", field, names.size(),
                                        columns_.begin()->first, names_.size()));
    }
    const Settings& chooser = settings.listing.has("fields") ? settings.listing : settings.data;
    if (!chooser.has("fields")) return;
    const Settings fields = chooser.table("fields");
    for (const std::string& field : fields.keys()) members_[field] = fields.text(field);
  }

  std::vector<std::string> companions() const override {
    std::vector<std::string> all;
    for (const auto& [field, names] : columns_) all.insert(all.end(), names.begin(), names.end());
    return all;
  }

  std::unique_ptr<RecordReader> open(size_t file, const ReadOptions& options) const override {
    std::vector<NamedArray> arrays;
    for (const auto& [field, names] : columns_) {
      const Path path = folder_ / names[file];
      auto stream = std::make_unique<ByteStream>(path, options);
      if (stream->file_size() == 0 && columns_.size() == 1) continue;
      if (!idx_ && starts_zip(stream->peek(0, 4))) {
        add_members(list_zip(*stream), path, options, arrays);
        continue;
      }
      stream->inflate_if_gzip();
      const ArrayLayout layout = idx_ ? read_idx_header(*stream) : read_npy_header(*stream);
      arrays.push_back({field, std::move(stream), layout});
    }
    return read_rows(std::move(arrays));
  }

 private:
  void add_members(const std::vector<ZipMember>& listed, const Path& path,
                   const ReadOptions& options, std::vector<NamedArray>& arrays) const {
    std::map<std::string, const ZipMember*> present;
    std::vector<std::string> names;
    Members all;
    for (const ZipMember& member : listed) {
      if (!member.name.ends_with(".npy") || member.name.starts_with("__MACOSX/")) continue;
      const std::string& name = names.emplace_back(member.name.substr(0, member.name.size() - 4));
      present[name] = &member;
      all[name] = name;
    }
    if (present.empty() && !listed.empty())
      throw UnusableFile("this is no NPZ file", "members named *.npy", excerpt(listed[0].name));
    for (const auto& [field, name] : members_.empty() ? all : members_) {
      if (!present.contains(name)) {
        throw UnusableFile("an array is missing", excerpt(name),
                           fmt::format("only {}", fmt::join(names, ", ")));
      }
      auto stream = std::make_unique<ByteStream>(path, options);
      enter_member(*stream, *present[name]);
      const ArrayLayout layout = read_npy_header(*stream);
      // A single number beside the arrays is a note about them.
      if (!layout.shape.empty() || !members_.empty())
        arrays.push_back({field, std::move(stream), layout});
    }
  }

  Columns columns_;
  Members members_;
  bool idx_;
};

}  // namespace

std::unique_ptr<Source> make_idx_source(const SourceSettings& settings) {
  settings.data.allow({});
  return std::make_unique<ArraySource>(
      settings,
      settings.listing.has_table("files") ? list_columns(settings) : sort_idx_files(settings),
      true);
}

std::unique_ptr<Source> make_npy_source(const SourceSettings& settings) {
  settings.data.allow({"fields"});
  return std::make_unique<ArraySource>(
      settings,
      settings.listing.has_table("files")
          ? list_columns(settings)
          : Columns{{"value", match_files(settings.listing, "files", settings.folder)}},
      false);
}

}  // namespace trainback
