#include "engine/data/file_survey.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "engine/config/encoding.h"
#include "engine/data/dataset.h"
#include "engine/data/file_kind.h"
#include "engine/data/io/file_list.h"
#include "engine/data/sources/tfrecord.h"
#include "engine/data/sources/zip.h"

namespace trainback {
namespace {

// For a file whose first bytes are damaged, and for text.
std::string_view format_by_name(const Path& path) {
  const std::string name = lower_case(path.filename().string());
  for (const auto& [part, format] : {std::pair{"tfrec", "tfrecord"},
                                     {".record", "tfrecord"},
                                     {".tar", "webdataset"},
                                     {".tgz", "webdataset"},
                                     {".npy", "npy"},
                                     {".npz", "npy"},
                                     {".mdb", "lmdb"},
                                     {".csv", "csv"},
                                     {".tsv", "csv"},
                                     {"idx", "idx"}}) {
    if (name.find(part) != std::string::npos) return format;
  }
  return "";
}

std::string_view detect_format(const Path& path) {
  if (is_folder(path)) return path_exists(path / "data.mdb") ? "lmdb" : "images";
  if (const std::optional<FileKind> kind = kind_of_file(path)) {
    if (!kind->format.empty()) return kind->format;
    throw Error("{} is {}, which trainback does not read as data. {}", path.string(), kind->name,
                kind->advice);
  }
  ByteStream stream(path, {});
  bool text = false;
  try {
    uncover_tfrecords(stream);
    // All of the first block that is sound.
    const std::string_view start = text_of(stream.peek(0, 1));
    if (starts_tfrecord(bytes_of(start))) return "tfrecord";
    text = has_utf16_mark(start) || start.find('\0') == std::string_view::npos;
  } catch (const BadRecord&) {
    text = false;
  }
  if (const auto format = format_by_name(path); !format.empty()) return format;
  if (text) return "csv";
  throw Error(
      "cannot tell what {} is: not TFRecord, IDX, NPY, NPZ, CSV, LMDB or tar. A run file can name "
      "its format",
      path.string());
}

class FieldTally {
 public:
  void add(const Field& field) {
    const std::string type(field.strings ? "bytes" : name_of(field.dtype));
    const Shape shape = field.strings ? Shape{std::ssize(field.bytes)} : field.shape;
    const auto [place, fresh] = positions_.try_emplace({field.name, type}, fields.size());
    if (fresh) fields.push_back({field.name, type, shape});
    FieldSummary& summary = fields[place->second];
    ++summary.records;
    if (summary.shape.size() != shape.size())
      summary.shape.assign(std::max(shape.size(), summary.shape.size()), -1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (summary.shape[axis] != shape[axis]) summary.shape[axis] = -1;
    }
  }

  std::vector<FieldSummary> fields;

 private:
  std::map<std::pair<std::string, std::string>, size_t> positions_;
};

}  // namespace

void require_intact_file(const Path& path) try {
  ByteStream stream(path, {.in_order = false});
  if (starts_tfrecord(stream.peek(0, 64))) return;  // Its first length may look like gzip's header.
  if (starts_zip(stream.peek(0, 4))) {
    for (const ZipMember& member : list_zip(stream)) {
      ByteStream content(path, {});
      enter_member(content, member);
      content.reach_end(kEndOfFile);
    }
    return;
  }
  stream.inflate_if_gzip();
  if (stream.compressed() && !starts_tfrecord(stream.peek(0, 64))) stream.reach_end(kEndOfFile);
} catch (const BadRecord& bad) {
  const std::string found = bad.failure("").actual;
  // All but the first are zlib's words. It may give wrong bytes long before it notices.
  for (const char* start : {"CRC ", "incorrect data", "incorrect length", "invalid "}) {
    if (!found.starts_with(start)) continue;
    throw Error(
        "{} is damaged ({}), and nothing tells which of its records are wrong. Get the file again, "
        "or take it out of `files`",
        path.string(), found.starts_with("CRC ") ? "its CRC does not match" : found);
  }
}

FileSurvey survey_file(const std::string& path) {
  FileSurvey survey{std::string(detect_format(path))};
  const Setting table{.origin = path,
                      .children = {{.value = survey.format, .key = "format", .origin = path},
                                   {.value = path, .key = "files", .origin = path}}};
  const Settings settings(table);
  const Dataset dataset(settings, settings, "");
  const Dataset::Part& part = dataset.parts().front();
  FieldTally tally;
  RecordRef ref;
  Record record;
  for (uint32_t file = 0; file < part.count; ++file) {
    RecordPlace next{file};
    for (const auto reader = dataset.open(next); reader->read(next, ref); ++survey.count) {
      try {
        dataset.fetch(ref);
        if (ref.damage) throw BadRecord(*ref.damage);
        record.clear();
        part.source->parse(ref.bytes, record);
        if (survey.format == "images") require_jpeg_or_png(record.at("image"));
        for (const Field& field : record.fields()) tally.add(field);
      } catch (const BadRecord& bad) {
        if (bad.is_about_file()) throw Error("{}: {}", path, bad.what());
        survey.bad.emplace_back(bad.failure(part.where)).records = {dataset.origin_of(ref.place)};
      }
    }
  }
  survey.fields = std::move(tally.fields);
  return survey;
}

}  // namespace trainback
