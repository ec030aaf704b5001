// Folders with a folder of images for each class. Each image is a file of one record.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "engine/data/io/file_list.h"
#include "engine/data/packed_fields.h"
#include "engine/data/source.h"

namespace trainback {
namespace {

// With kinds that cannot be decoded, so that those are named and not passed over.
constexpr std::array<std::string_view, 12> kExtensions{".jpg", ".jpeg", ".jpe",  ".jfif",
                                                       ".png", ".bmp",  ".gif",  ".webp",
                                                       ".tif", ".tiff", ".heic", ".ppm"};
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
      if (std::ranges::count(kExtensions, lower_case(Path(name).extension().string())) > 0) {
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
