#include "engine/data/source.h"

#include <fmt/core.h>

#include <array>

#include "engine/data/file_kind.h"
#include "engine/data/packed_fields.h"

namespace trainback {
namespace {

struct Format {
  std::string_view name;
  std::unique_ptr<Source> (*make)(const SourceSettings&);
};

constexpr std::array<Format, 8> kFormats{{
    {"tfrecord", make_tfrecord_source},
    {"idx", make_idx_source},
    {"npy", make_npy_source},
    {"csv", make_csv_source},
    {"lmdb", make_lmdb_source},
    {"webdataset", make_webdataset_source},
    {"images", make_image_source},
    {"tokens", make_token_source},
}};

// Whoever names a format that does not exist learns more from what the files are.
const Format& format_of(const Settings& data, const SourceSettings& settings) try {
  return data.pick("format", kFormats);
} catch (const Error&) {
  if (data.has_text("format")) check_file_kinds(settings);
  throw;
}

}  // namespace

void Source::parse(Bytes bytes, Record& record) const { unpack_fields(bytes, record); }

void require_usable_files(const Source& source, const Settings& listing) {
  for (size_t file = 0; file < source.names().size(); ++file) {
    try {
      source.open(file, {.in_order = false});
    } catch (const BadRecord& bad) {
      if (!bad.is_about_file()) continue;  // Damage is reported with its place, when it is read.
      const std::string& name = source.names()[file];
      const bool is_named = listing.has_text("files") && listing.text("files") == name;
      listing.fail("files", is_named ? bad.what() : fmt::format("{}: {}", name, bad.what()));
    }
  }
}

std::unique_ptr<Source> make_source(const SourceSettings& settings) {
  const Settings data = settings.data.also_allowing({"format", "files", "pipeline"});
  const Format& format = format_of(data, settings);
  const bool checks_files = data.edition() != Edition::kFirst && format.name != "images";
  if (checks_files) check_file_kinds(settings);
  std::unique_ptr<Source> source =
      format.make({data, settings.listing, settings.folder, settings.training});
  if (checks_files) require_usable_files(*source, settings.listing);
  return source;
}

}  // namespace trainback
