// Folders with a folder of images for each class. Each image is a file of one record.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "engine/data/file_kind.h"
#include "engine/data/io/file_list.h"
#include "engine/data/packed_fields.h"
#include "engine/data/source.h"

namespace trainback {
namespace {

// With kinds that cannot be decoded, so that those are named and not passed over.
constexpr std::array<std::string_view, 12> kExtensions{".jpg", ".jpeg", ".jpe",  ".jfif",
                                                       ".png", ".bmp",  ".gif",  ".webp",
                                                       ".tif", ".tiff", ".heic", ".ppm"};
// Those that edition 1 passed over.
constexpr auto kLaterExtensions = std::to_array<std::string_view>(
    {".avif", ".heif", ".jxl", ".jp2", ".pgm", ".pbm", ".pnm", ".svg", ".ico", ".tga", ".psd",
     ".exr", ".hdr", ".dcm", ".dng", ".qoi"});
// Notes beside the images, thumbnails, and copies that programs leave behind. They are not opened.
constexpr auto kClutterExtensions = std::to_array<std::string_view>(
    {".txt", ".json", ".xml", ".csv", ".db", ".bak", ".orig", ".tmp", ".part", ".crdownload"});
constexpr int kMaxFolderDepth = 16;  // Links can make a loop.

std::vector<std::string> visible_names(const Path& folder) {
  std::vector<std::string> names = list_folder(folder);
  std::erase_if(
      names, [](const std::string& name) { return name.starts_with('.') || name == "__MACOSX"; });
  return names;
}

std::vector<std::string> classes_in(const Path& folder) {
  std::vector<std::string> names = visible_names(folder);
  std::erase_if(names, [&](const std::string& name) { return !is_folder(folder / name); });
  return names;
}

bool is_image_file(const Path& path, Edition edition) {
  const std::string extension = lower_case(path.extension().string());
  if (std::ranges::count(kExtensions, extension) > 0) return true;
  std::error_code unreadable;
  if (edition == Edition::kFirst || std::ranges::count(kClutterExtensions, extension) > 0 ||
      extension.ends_with('~') || !std::filesystem::is_regular_file(path, unreadable))
    return false;
  if (std::ranges::count(kLaterExtensions, extension) > 0) return true;
  const std::optional<FileKind> kind = kind_of_file(path);
  return kind && kind->is_image();
}

class ImageReader : public RecordReader {
 public:
  ImageReader(const Path& path, int64_t label) : stream_(path, {}), label_(label) {}

  bool read(RecordPlace& place, int64_t&, Buffer& bytes) override {
    if (place.index > 0) return false;
    const uint64_t size = stream_.file_size();
    require_record_size(size);
    pack_numbers(bytes, "label", DType::kInt64, {});
    append(bytes, label_);
    pack_string(bytes, "image", size);
    require_whole("the image", size, stream_.append_to(bytes, 0, size));
    return true;
  }

 private:
  ByteStream stream_;
  int64_t label_;
};

class ImageSource : public Source {
 public:
  explicit ImageSource(const SourceSettings& settings) : Source(settings.folder, {}) {
    // Always the training data's, so that a class which validation lacks moves no label.
    std::set<std::string> classes;
    for (const std::string& root : match_files(settings.data, "files", folder_, Wanted::kFolders)) {
      for (const std::string& name : classes_in(folder_ / root)) classes.insert(name);
    }
    for (const std::string& root :
         match_files(settings.listing, "files", folder_, Wanted::kFolders)) {
      for (const std::string& name : classes_in(folder_ / root)) {
        if (!classes.contains(name))
          settings.listing.fail("files",
                                fmt::format("the training data has no class \"{}\"", name));
        add_images((Path(root) / name).lexically_normal(), 0, settings.listing);
        labels_.resize(names_.size(), std::distance(classes.begin(), classes.find(name)));
      }
    }
    if (names_.empty())
      settings.listing.fail("files",
                            "there are no images: it must hold a folder of them for each class");
  }

  bool has_one_record_per_file() const override { return true; }

  std::unique_ptr<RecordReader> open(size_t file, const ReadOptions&) const override {
    return std::make_unique<ImageReader>(path_of(file), labels_[file]);
  }

 private:
  void add_images(const Path& within, int depth, const Settings& listing) {
    if (depth > kMaxFolderDepth)
      listing.fail("files", fmt::format("{} is more than {} folders deep", within.string(),
                                        kMaxFolderDepth));
    for (const std::string& name : visible_names(folder_ / within)) {
      if (is_image_file(folder_ / within / name, listing.edition())) {
        names_.push_back((within / name).string());
      } else if (is_folder(folder_ / within / name)) {
        add_images(within / name, depth + 1, listing);
      }
    }
  }

  std::vector<int64_t> labels_;
};

}  // namespace

std::unique_ptr<Source> make_image_source(const SourceSettings& settings) {
  settings.data.allow({});
  return std::make_unique<ImageSource>(settings);
}

}  // namespace trainback
