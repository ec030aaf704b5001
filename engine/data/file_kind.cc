#include "engine/data/file_kind.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "engine/config/encoding.h"
#include "engine/data/io/file_list.h"
#include "engine/data/numbers.h"
#include "engine/data/sources/array_headers.h"
#include "engine/data/sources/csv_row.h"
#include "engine/data/sources/tar.h"
#include "engine/data/sources/tfrecord.h"

namespace trainback {
namespace {

using namespace std::string_view_literals;

constexpr size_t kExaminedBytes = 4096;
constexpr size_t kShortestText = 32;  // Fewer bytes of token ids may be letters by chance.

constexpr std::string_view kExportTable = "Export its table as CSV";
constexpr std::string_view kSaveArrays = "Load it in Python, and write its arrays with numpy.savez";
constexpr std::string_view kDecompress = "Decompress it, or compress it with gzip instead";
constexpr std::string_view kUnpack = "Unpack it, and name the files in it";
constexpr std::string_view kSaveSheet = "Save its sheet as CSV";
constexpr std::string_view kConvertImage = "Convert it to PNG or JPEG";
constexpr std::string_view kSortImages =
    R"(Put each image in a folder for its class, and give the folder above those to format = "images")";
constexpr std::string_view kDecodeMedia = "Decode it, and write its samples with numpy.savez";
constexpr std::string_view kNoPickle =
    "A pickle is never read, since it can run code. If you trust it, load it in Python, and write "
    "its arrays with numpy.savez";

struct Signature {
  std::string_view start;  // A ? is any byte.
  FileKind kind;
  std::string_view holds;  // Somewhere among the first bytes.
};

// The first that fits is taken.
constexpr auto kBinarySignatures = std::to_array<Signature>({
    {kNpyMagic, {"an NPY file", "", "npy"}},
    {"????????????????\xDE\xC0\xEF\xBE", {"an LMDB", "", "lmdb"}},
    {"PK\3\4", {"an NPZ file", "", "npy"}, ".npy"},
    {"PK\3\4", {"an Excel workbook", kSaveSheet}, "xl/"},
    {"PK\3\4", {"an Office document, such as an Excel workbook", kSaveSheet}, "[Content_Types]"},
    {"PK\3\4", {"an Office document, such as an Excel workbook", kSaveSheet}, "docProps/"},
    {"PK\3\4", {"an OpenDocument file", kSaveSheet}, "vnd.oasis.opendocument"},
    {"PK\3\4", {"a file of torch.save", kNoPickle}, "data.pkl"},
    {"PK\3\4", {"a zip archive", kUnpack}},
    {"\xD0\xCF\x11\xE0", {"an Office document, such as an Excel workbook", kSaveSheet}},
    {"PAR1\x15", {"a Parquet file", "Convert it to CSV, as with pandas.read_parquet and to_csv"}},
    {"ARROW1\0"sv, {"an Arrow or Feather file", kExportTable}},
    {"\xFF\xFF\xFF\xFF???\0\x10\0\0\0"sv, {"an Arrow stream", kExportTable}},
    {"ORC", {"an ORC file", kExportTable}, "\0"sv},
    {"<stata_dta>", {"a Stata file", kExportTable}},
    {"r\2\1\0"sv, {"a Stata file", kExportTable}},
    {"$FL?@(#)", {"an SPSS file", kExportTable}},
    {"Obj\1", {"an Avro file", kExportTable}},
    {"SQLite format 3\0"sv, {"an SQLite database", kExportTable}},
    {"????????DUCK@", {"a DuckDB database", kExportTable}},
    {"\x89HDF\r\n", {"an HDF5 file", kSaveArrays}},
    {"CDF\1", {"a NetCDF file", kSaveArrays}},
    {"CDF\2", {"a NetCDF file", kSaveArrays}},
    {"MATLAB ?.? MAT-file", {"a MATLAB file", kSaveArrays}},
    {"????\0\0\0\0{\""sv, {"a safetensors file", kSaveArrays}},
    {"\x80\4\x95????\0\0\0\0"sv, {"a pickle", kNoPickle}},
    {"\x80\5\x95????\0\0\0\0"sv, {"a pickle", kNoPickle}},
    {"\x80\2", {"a pickle", kNoPickle}},
    {"\x80\3", {"a pickle", kNoPickle}},
    {"\x28\xB5\x2F\xFD", {"a Zstandard file", kDecompress}},
    {"BZh?1AY&SY", {"a bzip2 file", kDecompress}},
    {"\3757zXZ", {"an xz file", kDecompress}},
    {"\4\x22\x4D\x18", {"an LZ4 file", kDecompress}},
    {"\xFF\6\0\0sNaPpY"sv, {"a Snappy file", kDecompress}},
    {"7z\xBC\xAF", {"a 7z archive", kUnpack}},
    {"Rar!\x1A", {"a RAR archive", kUnpack}},
    {"%PDF-", {"a PDF document", kExportTable}},
    {"\x89PNG", {"a PNG image", kSortImages}},
    {"\xFF\xD8\xFF", {"a JPEG image", kSortImages}},
    {"GIF8?a", {"a GIF image", kConvertImage}},
    {"RIFF????WEBP", {"a WebP image", kConvertImage}},
    {"\0???ftypavi"sv, {"an AVIF image", kConvertImage}},
    {"\0???ftyphe"sv, {"a HEIC image", kConvertImage}},
    {"\0???ftypmif1"sv, {"a HEIF image", kConvertImage}},
    {"II*\0"sv, {"a TIFF image", kConvertImage}},
    {"MM\0*"sv, {"a TIFF image", kConvertImage}},
    {"BM????\0\0\0\0??\0\0"sv, {"a BMP image", kConvertImage}},
    {"\0\0\0\x0CJXL "sv, {"a JPEG XL image", kConvertImage}},
    {"\xFF\x0A", {"a JPEG XL image", kConvertImage}},
    {"\0\0\0\x0CjP  "sv, {"a JPEG 2000 image", kConvertImage}},
    {"8BPS\0"sv, {"a Photoshop image", kConvertImage}},
    {"v/1\1", {"an OpenEXR image", kConvertImage}},
    {"RIFF????WAVE", {"a WAV recording", kDecodeMedia}},
    {"fLaC\0"sv, {"a FLAC recording", kDecodeMedia}},
    {"OggS\0"sv, {"an Ogg recording", kDecodeMedia}},
    {"ID3?\0"sv, {"an MP3 recording", kDecodeMedia}},
    {"\0???ftyp"sv, {"an MP4 recording", kDecodeMedia}},
});

constexpr FileKind kJsonLines{
    "a JSON Lines file", "Convert it to CSV, as with pandas.read_json(..., lines=True) and to_csv"};
constexpr FileKind kJson{"a JSON file", "Convert it to CSV, as with pandas.read_json and to_csv"};
constexpr FileKind kLibsvm{
    "a LIBSVM file",
    "Load it with scikit-learn's load_svmlight_file, and write it with numpy.savez"};
constexpr FileKind kWebPage{"a web page", "If a download has failed, fetch the data again"};

// For text in lower case, without spaces and carriage returns.
constexpr auto kTextSignatures = std::to_array<Signature>({
    {"{\"", kJsonLines, "}\n{"},
    {"[", kJsonLines, "]\n["},
    {"{\"", kJson},
    {"{\n\"", kJson},
    {"[{", kJson},
    {"[[", kJson},
    {"[\"", kJson},
    {"[\n", kJson},
    {"<!doctypehtml", kWebPage},
    {"<html", kWebPage},
    {"<table", {"an HTML table", kExportTable}},
    {"<?xml", {"an XML file", kExportTable}},
    {"@relation", {"an ARFF file", kExportTable}},
    {"%", {"an ARFF file", kExportTable}, "\n@relation"},
    {"versionhttps://git-lfs", {"a Git LFS pointer", "Fetch the data with `git lfs pull`"}},
});

std::optional<FileKind> first_to_fit(std::span<const Signature> signatures,
                                     std::string_view start) {
  for (const Signature& signature : signatures) {
    if (!std::ranges::equal(signature.start, start.substr(0, signature.start.size()),
                            [](char ours, char theirs) { return ours == '?' || ours == theirs; }) ||
        start.find(signature.holds) == std::string_view::npos)
      continue;
    FileKind kind = signature.kind;
    kind.is_doubtful = signature.start.size() < 4;
    return kind;
  }
  return std::nullopt;
}

// A label and then pairs of index and value, as in "+1 3:0.5 7:1". A date and time is no such line.
bool starts_libsvm(std::string_view start) {
  const std::string_view line = start.substr(0, start.find_first_of("\r\n"));
  const size_t space = line.find(' ');
  return space != std::string_view::npos && parse_number(line.substr(0, space), '.') &&
         line.find(':', space) != std::string_view::npos &&
         line.find_first_not_of("0123456789+-.eE: ") == std::string_view::npos;
}

std::optional<FileKind> kind_of_text(std::string_view start) {
  // Without its zeros, UTF-16 has the same signatures.
  const bool wide = has_utf16_mark(start);
  std::string text = lower_case(bare_text(start.substr(wide ? 2 : 0)));
  std::erase_if(text, [&](char letter) {
    return letter == ' ' || letter == '\r' || letter == '\t' || (wide && letter == '\0');
  });
  std::optional<FileKind> kind = first_to_fit(kTextSignatures, text);
  if (starts_libsvm(start)) kind = kLibsvm;
  if (kind) kind->is_text = true;
  return kind;
}

// Any bytes are token ids, so nothing but their look gives a wrong file away.
std::optional<std::string> objection_to_tokens(const Path& path, DType dtype) {
  ByteStream stream(path, {.in_order = false});
  const std::string_view start = text_of(stream.peek(0, kExaminedBytes));
  if (start.starts_with("\x1F\x8B\x08") && start.size() > 3 && (start[3] & 0xF7) == 0)
    return "is a gzip file, and token ids are read only from a plain one. Decompress it";
  const std::optional<FileKind> kind = kind_of(start);
  if (kind && !kind->is_text && !kind->is_doubtful) {
    return fmt::format("is {}, not a flat file of token ids. Write the ids with NumPy's tofile",
                       kind->name);
  }
  if (size_of(dtype) == 1 || start.size() < kShortestText) return std::nullopt;
  // A character may be cut off at the end.
  std::string text;
  if (Utf8Converter("UTF-8").convert(start, text) + 3 < start.size() ||
      std::ranges::any_of(text, [](unsigned char letter) { return letter < '\t'; }))
    return std::nullopt;
  return fmt::format(
      R"(is text, not {} token ids. Write the ids with NumPy's tofile, or train on its bytes with dtype = "uint8")",
      name_of(dtype));
}

std::optional<std::string> objection_to(const Path& path, const Settings& data) {
  const std::string format = data.text("format");
  if (format == "tokens") {
    if (!data.has("dtype")) return std::nullopt;  // The source knows best what was meant.
    return objection_to_tokens(path, number_dtype(data, "dtype"));
  }
  const std::optional<FileKind> kind = kind_of_file(path);
  // A table's first cell may hold JSON. Whoever gives the delimiter knows that it is a table.
  if (!kind || kind->format == format || (kind->is_text && data.has("delimiter")))
    return std::nullopt;
  if (!kind->format.empty())
    return fmt::format(R"(is {}, which takes format = "{}")", kind->name, kind->format);
  return fmt::format(R"(is {}, which format = "{}" does not read. {}{})", kind->name, format,
                     kind->advice,
                     kind->is_text && format == "csv" ? ". If it is CSV, set `delimiter`" : "");
}

}  // namespace

bool FileKind::is_image() const { return advice == kConvertImage || advice == kSortImages; }

std::optional<FileKind> kind_of(std::string_view start) {
  // These two have checksums, and may begin with any signature.
  if (starts_tfrecord(bytes_of(start))) return FileKind{"a TFRecord file", "", "tfrecord"};
  if (starts_tar(bytes_of(start))) return FileKind{"a tar file", "", "webdataset"};
  start = start.substr(0, kExaminedBytes);
  if (const auto kind = first_to_fit(kBinarySignatures, start)) return kind;
  if (starts_idx(bytes_of(start)))
    return FileKind{.name = "an IDX file", .format = "idx", .is_doubtful = true};
  return kind_of_text(start);
}

std::optional<FileKind> kind_of_file(const Path& path) try {
  ByteStream stream(path, {.in_order = false});
  if (const auto kind = kind_of(text_of(stream.peek(0, kExaminedBytes)))) return kind;
  stream.inflate_if_gzip();
  // All of the first block that is sound.
  return stream.compressed() ? kind_of(text_of(stream.peek(0, 1))) : std::nullopt;
} catch (const BadRecord&) {
  return std::nullopt;  // The reader reports damage, with its place.
}

void check_file_kinds(const SourceSettings& settings) {
  const Settings& listing = settings.listing;
  if (!listing.has("files")) return;  // The source knows best what was meant.
  const bool by_field = listing.has_table("files");
  const Settings table = by_field ? listing.table("files") : listing;
  for (const std::string& key : by_field ? table.keys() : std::vector<std::string>{"files"}) {
    for (const std::string& name : match_files(table, key, settings.folder, Wanted::kEither)) {
      if (is_folder(settings.folder / name)) continue;
      if (const auto objection = objection_to(settings.folder / name, settings.data))
        table.fail(key, fmt::format("{} {}", name, *objection));
    }
  }
}

void require_jpeg_or_png(const Field& field) {
  const std::string_view file = text_of(field.bytes);
  if (file.starts_with("\x89PNG") || file.starts_with("\xFF\xD8")) return;
  std::string actual = file.empty() ? "no bytes" : excerpt(file.substr(0, 12));
  if (const std::optional<FileKind> kind = kind_of(file))
    actual = fmt::format("{}{}", kind->name, kind->is_image() ? " (convert it)" : "");
  refuse_record(fmt::format("cannot decode {}", field.name), "a JPEG or a PNG", std::move(actual));
}

}  // namespace trainback
