#include "engine/data/source.h"

#include <array>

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

}  // namespace

void Source::parse(Bytes bytes, Record& record) const { unpack_fields(bytes, record); }

std::unique_ptr<Source> make_source(const SourceSettings& settings) {
  const Settings data = settings.data.also_allowing({"format", "files", "pipeline"});
  return data.pick("format", kFormats).make({data, settings.listing, settings.folder});
}

}  // namespace trainback
