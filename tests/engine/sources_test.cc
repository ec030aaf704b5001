#include <cstdlib>
#include <numeric>
#include <tuple>

#include "engine/data/file_survey.h"
#include "engine/data/sources/example.h"
#include "engine/model/safetensors.h"
#include "engine/rng/stream.h"
#include "tests/support/formats.h"

namespace trainback::testing {
namespace {

using namespace std::string_literals;

struct Files : Scratch {
  Numbers read(const std::string& format, const std::string& content, const std::string& field,
               const std::string& more = "") {
    overwrite(path() / "a", content);
    return read_all(path(), fmt::format("format = '{}'\nfiles = 'a'\n{}", format, more), field);
  }

  // "INDEX at OFFSET: MESSAGE" for the first bad record, or why the file is refused.
  std::string complaint(const std::string& name, const std::string& content) {
    overwrite(path() / name, content);
    try {
      const FileSurvey survey = survey_file(path() / name);
      if (survey.bad.empty()) return "none";
      const RecordOrigin& record = survey.bad[0].records.at(0);
      CHECK(record.file == path() / name);
      return fmt::format("{} at {}: {}", record.index, record.offset, survey.bad[0].message);
    } catch (const Error& error) {
      return "refused "s + error.what();
    }
  }
};

// They are not ours to ship.
const char* public_samples() { return std::getenv("TRAINBACK_PUBLIC_SAMPLES"); }

TEST_CASE("files that other projects wrote have their known counts" *
          doctest::skip(public_samples() == nullptr)) {
  for (const auto& [name, count, field] : {std::tuple{"example.tfrecord", 4, "x_int"},
                                           {"sequence_example.tfrecord", 4, "x_float_seq"},
                                           {"test_reads.fastq.tfrecord.gz", 4, "value"},
                                           {"data.mdb", 10, "value"},
                                           {"t10k-labels-idx1-ubyte.gz", 10000, "label"},
                                           {"sample.tgz", 90, "png"}}) {
    const FileSurvey survey = survey_file(Path(public_samples()) / name);
    CHECK(survey.count == count);
    CHECK(survey.bad.empty());
    CHECK(std::ranges::count(survey.fields, field, &FieldSummary::name) == 1);
  }
  CHECK(read_all(public_samples(), "format = 'lmdb'\nfiles = 'data.mdb'", "value",
                 "{op='decode_raw', field='value', dtype='uint8'},")[0] == 'a');
}

TEST_CASE_FIXTURE(Files, "an array gives the same rows in any order of axes and bytes") {
  const Numbers rows{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  CHECK(read("npy", npy("<f8", "2, 2, 3", raw(rows)), "value") == rows);
  CHECK(read("npy",
             npy("|u1", "2L, 2L, 3L", raw<uint8_t>({0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11}), true),
             "value") == rows);
  CHECK(read("npy", npy(">i2", "2,", "\1\2\xff\xfe"), "value") == Numbers{258, -2});
  CHECK(read("npy", npy("<f2", "1, 2", raw<uint16_t>({0x3C00, 0xC100})), "value") ==
        Numbers{1, -2.5});
  const std::string zip =
      stored_zip({{"x_train.npy", npy("|u1", "2,", "ab")}, {"x_test.npy", npy("|u1", "1,", "c")}});
  CHECK(read("npy", zip, "x", "fields = { x = 'x_test' }") == Numbers{'c'});
  CHECK_HAS(complaint("a.npz", zip), "x_test [1], x_train [2]");
  CHECK_HAS(complaint("a.npz", zip.substr(0, zip.size() - 9)), "cut short");
  CHECK_HAS(complaint("a.npy", npy("|O", "2,", "\x80\4")), "refused");
  CHECK_HAS(complaint("a.npy", npy("|O", "2,", "\x80\4")), "pickle");
}

TEST_CASE_FIXTURE(Files, "IDX images and labels are read together") {
  overwrite(path() / "t-images", "\0\0\x08\2\0\0\0\2\0\0\0\2abcd"s);
  overwrite(path() / "t-labels", gzipped("\0\0\x0b\1\0\0\0\2\1\0\0\7"s));
  CHECK(read_all(path(), "format = 'idx'\nfiles = 't-*'", "label") == Numbers{256, 7});
  CHECK(read_all(path(), "format = 'idx'\nfiles = { x = 't-images', y = 't-labels' }", "x") ==
        Numbers{97, 98, 99, 100});
  overwrite(path() / "t-labels", "\0\0\x08\1\0\0\0\1x"s);
  CHECK_HAS(error_of([&] { read_all(path(), "format = 'idx'\nfiles = 't-*'", "label"); }),
            "differ in length");
}

TEST_CASE_FIXTURE(Files,
                  "an LMDB of several levels is read in the order of its keys, with no lock") {
  Members entries;
  for (int64_t n = 0; n < 600; ++n) {
    const int64_t id = n * 77 % 600;
    entries.emplace_back(
        fmt::format("{:0400}", id),
        serialize_example({{"id", std::vector{id}}, {"pad", std::string(id * 9, 'x')}}));
  }
  std::filesystem::create_directory(path() / "db");
  write_lmdb(path() / "db/data.mdb", entries);
  Numbers ids(600);
  std::iota(ids.begin(), ids.end(), 0);
  CHECK(read_all(path(), "format = 'lmdb'\nfiles = 'db'", "id") == ids);
  CHECK(list_folder(path() / "db").size() == 1);
  const std::string whole = contents_of(path() / "db/data.mdb");
  CHECK_HAS(complaint("cut.mdb", whole.substr(0, whole.size() / 2)), "the file ends within");

  write_lmdb(path() / "caffe", {{"0", "\x08\2\x10\1\x18\2\x22\4\1\2\3\4\x28\5"}});
  CHECK(read_all(path(), "format = 'lmdb'\nfiles = 'caffe'", "image") == Numbers{1, 3, 2, 4});
  CHECK(read_all(path(), "format = 'lmdb'\nfiles = 'caffe'", "label") == Numbers{5});
}

TEST_CASE_FIXTURE(Files, "WebDataset groups neighbours by key, and passes over what is no sample") {
  const std::string shard = tar({{"d.1/a.CLS", "1\n"},
                                 {"d.1/._a.cls", "?"},
                                 {"d.1/a.seg.png", ""},
                                 {"README", ""},
                                 {"__meta__/x.cls", "9"},
                                 {"d.1/b.cls", "2"}});
  CHECK(read("webdataset", shard, "cls") == Numbers{1, 2});
  CHECK_HAS(complaint("a.tar", tar({{"a.cls", "1"}, {"b.cls", "1"}, {"b.CLS", "2"}})),
            "1 at 1024: a sample has a field twice");
  CHECK_HAS(complaint("a.tar", tar({{"a.cls", "1"}, {"b.cls", "12"}}).substr(0, 1537)),
            "1 at 1024: the file ends within \"b.cls\"");
}

TEST_CASE_FIXTURE(Files,
                  "a folder of images has its classes in order, and its clutter passed over") {
  for (const std::string name :
       {"t/zèbre/b.PNG", "t/cat s/deep/a.png", "t/cat s/.DS_Store", "t/cat s/._a.png",
        "t/cat s/Thumbs.db", "t/cat s/a.png~", "t/cat s/a.png.bak", "t/.ipynb_checkpoints/c.png",
        "t/notes.txt"}) {
    std::filesystem::create_directories((path() / name).parent_path());
    overwrite(path() / name, gray_png(1, 1, "A"));
  }
  const std::string keys = "format = 'images'\nfiles = 't'";
  CHECK(read_all(path(), keys, "label") == Numbers{0, 1});
  const std::string decode = "{op='decode_image', field='image'},";
  CHECK(read_all(path(), keys, "image", decode) == Numbers(6, 'A'));
  for (const auto& [content, problem] :
       {std::pair{gray_png(1, 1, "A").substr(0, 45), "a whole PNG"},
        {gray_png(60000, 60000, "A"), "too large"},
        {"\xFF\xD8\xFF\xE0", "a whole JPEG"},
        {"<html>", "a JPEG or a PNG"}}) {
    overwrite(path() / "t/zèbre/b.PNG", content);
    const Failure failure =
        Feed(path(), keys, decode + "{op='batch', size=1}", "image").first_failure();
    CHECK(failure.records == std::vector<RecordOrigin>{{"t/zèbre/b.PNG", 0, 0}});
    CHECK_HAS(failure.message, problem);
  }
}

TEST_CASE_FIXTURE(Files, "an image that cannot be decoded is a bad record, under any name") {
  std::filesystem::create_directories(path() / "t/a");
  overwrite(path() / "t/a/no extension", gray_png(1, 1, "A"));
  for (const auto& [name, content, kind] : {std::tuple{"b.jpg", "GIF89a\1\0\x80"s, "a GIF image"},
                                            {"b.AVIF", "\0\0\0\30ftypavif"s, "an AVIF image"},
                                            {"b.heif", "\0\0\0\30ftypheic"s, "a HEIC image"},
                                            {"b.jpg_large", "RIFF1234WEBPVP8"s, "a WebP image"},
                                            {"b", "II*\0\x08"s, "a TIFF image"},
                                            {"b.pgm", "P5 1 1 255 A"s, "\"P5 1 1"}}) {
    overwrite(path() / "t/a" / name, content);
    const FileSurvey survey = survey_file(path() / "t");
    CHECK(survey.count == 2);
    REQUIRE(survey.bad.size() == 1);
    CHECK_HAS(survey.bad[0].message, kind);
    Feed feed(path(), "format = 'images'\nfiles = 't'",
              "{op='decode_image', field='image'}, {op='batch', size=2}", "image");
    CHECK(feed.first_failure().message == survey.bad[0].message);
    std::filesystem::remove(path() / "t/a" / name);
  }
}

TEST_CASE_FIXTURE(Files, "a format that is not read is refused by its name, by every reader") {
  for (const auto& [content, name] : Members{
           {"{\"a\": 1, \"b\": 2}\r\n{\"a\": 3, \"b\": 4}\r\n", "JSON Lines"},
           {gzipped("{\"a\": 1}\n{\"a\": 3}\n"), "JSON Lines"},
           {"\xEF\xBB\xBF[\n  {\"a\": 1}\n]", "a JSON file"},
           {"\xFF\xFE{\0\"\0a\0\"\0"s, "a JSON file"},
           {"<!DOCTYPE html><title>404</title>", "a web page"},
           {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
           {"PAR1\x15\4\x15\x20", "Parquet"},
           {"ORC\x0A\6\0"s, "ORC"},
           {"+1 3:0.5 7:1\n-1 2:1\n", "LIBSVM"},
           {"ARROW1\0\0"s, "Arrow"},
           {"\xFF\xFF\xFF\xFF\x78\0\0\0\x10\0\0\0"s, "Arrow"},
           {"\x89HDF\r\n\x1A\n", "HDF5"},
           {stored_zip({{"[Content_Types].xml", ""}, {"xl/workbook.xml", ""}}), "Excel"},
           {stored_zip({{"archive/data.pkl", ""}}), "torch.save"},
           {stored_zip({{"a.csv", "a\n1\n"}}), "a zip archive"},
           {"\x80\4\x95\x09\0\0\0\0\0\0\0]"s, "a pickle"},
           {"\x28\xB5\x2F\xFD", "Zstandard"},
           {"BZh91AY&SY", "bzip2"},
           {"\3757zXZ", "xz"},
       }) {
    CHECK_HAS(complaint("a.csv", content), name);
    for (const std::string format :
         {"csv", "tfrecord", "idx", "npy", "lmdb", "webdataset", "parquet"})
      CHECK_HAS(
          error_of([&, &file = content] { read(format, file, "a", "on_bad_record = 'skip'"); }),
          name);
  }
  CHECK_HAS(error_of([&] {
              read("csv", stored_zip({{"x.npy", npy("|u1", "1,", "c")}}), "x");
            }),
            R"(a is an NPZ file, which takes format = "npy")");
  for (const std::string name : {"PAR1", "ORC", "BMI", "ID3", "[cm]", "%", "GIF"})
    CHECK(read("csv", name + ",b\n1,2\n", "b") == Numbers{2});
  CHECK(read("csv", "{\"a\": 1}\t5\n", "1", "delimiter = \"\\t\"") == Numbers{5});
}

TEST_CASE_FIXTURE(Files, "only a flat file of ids is read as tokens") {
  const auto tokens = [&](const std::string& content, const std::string& dtype = "uint16") {
    return read("tokens", content, "tokens", fmt::format("dtype = '{}'\nwindow = 2", dtype));
  };
  const std::string ids = raw<uint16_t>({0, 0x0108, 640, 7, 9});  // It begins as an IDX file does.
  CHECK(tokens(ids) == Numbers{0, 0x0108, 640, 7});
  CHECK(tokens(ids.substr(4)) == Numbers{640, 7});  // And this as a pickle does.
  CHECK(tokens("{\"a", "uint8") == Numbers{'{', '"'});
  CHECK_HAS(error_of([&] { tokens(npy("<u2", "5,", ids)); }), "is an NPY file, not a flat file");
  CHECK_HAS(error_of([&] { tokens(gzipped(ids)); }), "is a gzip file");
  CHECK_HAS(error_of([&] { tokens("464 2068 7586 21831 18045 625 262 16931 3290\n"); }), "is text");
}

TEST_CASE_FIXTURE(Files, "a protobuf of another kind is bytes, and no Example") {
  const std::string example = serialize_example({{"score", std::vector{0.5F}}});
  const std::string listed = "\x0A"s + static_cast<char>(example.size()) + example;
  const auto first_field = [&](const std::string& message) {
    overwrite(path() / "a", tfrecords({message}));
    return survey_file(path() / "a").fields.at(0).name;
  };
  CHECK(first_field(example) == "score");
  CHECK(first_field(listed + listed) == "value");
  CHECK(first_field(example + "\x18\1") == "value");
  CHECK(first_field("\x0A\5\x0A\3\x0A\1k") == "value");  // Three levels, around a text.
  CHECK(first_field("\x38\1\x40\2") == "value");         // It has a Datum's `encoded`.
}

TEST_CASE_FIXTURE(Files, "a sample's text members may be saved in any way") {
  const std::string mark = "\xEF\xBB\xBF";
  CHECK(read("webdataset", tar({{"a.cls", mark + "1\r\n"}, {"b.cls", " 2\t"}, {"c.cls", "3.0\n"}}),
             "cls") == Numbers{1, 2, 3});
  CHECK_HAS(error_of([&] {
              read("webdataset", tar({{"a.cls", "\xFF\xFE\x34\0"s}}), "cls");
            }),
            "UTF-16");
  overwrite(path() / "a", tar({{"a.txt", "dog\r\n"}, {"b.txt", mark + "cat"}}));
  CHECK(read_all(path(), "format = 'webdataset'\nfiles = 'a'", "txt",
                 "{op='lookup', field='txt', values=['cat', 'dog']},") == Numbers{1, 0});
}

TEST_CASE_FIXTURE(Files, "compression is told by content, and its damage is named") {
  const std::string record = tfrecords({serialize_example({{"id", std::vector<int64_t>{5}}})});
  CHECK(read("tfrecord", gzipped(record) + gzipped(record) + "\0\0"s, "id") == Numbers{5, 5});
  for (const size_t length : {0x088B1F, 0x9C78})
    CHECK(complaint("a", tfrecords({std::string(length, 'x')})) == "none");
  std::string packed = gzipped(record + record);
  const std::string after =
      fmt::format("2 at {}: the file cannot be decompressed", 2 * record.size());
  CHECK_HAS(complaint("a", packed.substr(0, packed.size() - 2)), after);
  packed[packed.size() - 6] ^= 1;
  CHECK_HAS(complaint("a", packed), after);
}

TEST_CASE_FIXTURE(Files, "sizes that a file only claims are refused") {
  CHECK_HAS(complaint("a.npy", npy("<f8", "1, 1000000000000", "")), "the record is too large");
  CHECK_HAS(complaint("a.npy", npy("<f8", "4294967296, 4294967296", "")), "the array is too large");
  CHECK_HAS(complaint("a.npy", "\x93NUMPY\2\0\xff\xff\xff\x7f{"s), "header is too large");
  CHECK_HAS(complaint("a", "\0\0\x08\2\xff\xff\xff\xff\0\0\0\2abc"s),
            "1 at 14: the file ends within the record");
}

TEST_CASE_FIXTURE(Files, "a stored NPZ member is checked, in whichever order its rows are read") {
  const std::string zip = stored_zip({{"x.npy", npy("|u1", "3, 50000", std::string(150000, 'v'))}});
  for (const bool damaged : {false, true}) {
    std::string bytes = zip;
    if (damaged) bytes[zip.find("vvv") + 5] = 'w';
    CHECK_HAS(complaint("a", bytes), damaged ? "in this row or an earlier one" : "none");
    Feed feed(path(), "format = 'npy'\nfiles = 'a'", "{op='batch', size=1}", "x");
    feed.pipeline.advance();
    feed.pipeline.advance();
    feed.pipeline.restore(feed.save());
    CHECK(feed.pipeline.load().failure.has_value() == damaged);
  }
}

TEST_CASE_FIXTURE(Files, "a hole between gzip members is not taken for the end") {
  const std::string member = gzipped(tfrecords({"x"}));
  CHECK(complaint("a", member + std::string(2000, '\0')) == "none");
  CHECK_HAS(complaint("a", member + std::string(2000, '\0') + member),
            "1 at 17: the file cannot be decompressed");
}

TEST_CASE_FIXTURE(Files, "a gzip file ends alike from its start and from a restart point") {
  Stream random(2, "gzip");
  std::string content(RestartIndex::kSpacing * 3 / 2, '\0');
  for (size_t at = 0; at < content.size(); at += 16) content[at] = static_cast<char>(random.word());
  const std::string whole = gzipped("first") + gzipped(content);
  for (size_t from_end = 0; from_end <= 8; from_end += 4) {
    std::string bytes = whole;
    if (from_end > 0) bytes[bytes.size() - from_end] ^= 1;
    overwrite(path() / "a", bytes);
    RestartIndex index;
    index.use_folder(path() / std::to_string(from_end), true);
    const auto ending = [&]() -> std::string {
      ByteStream stream(path() / "a", {.index = &index});
      stream.inflate_if_gzip();
      try {
        return std::to_string(stream.peek(content.size() + 5, 1).size());
      } catch (const BadRecord& bad) {
        return bad.what();
      }
    };
    const std::string from_start = ending();
    CHECK((from_start == "0") == (from_end == 0));
    CHECK(list_folder(path() / std::to_string(from_end)).size() == 1);
    CHECK(ending() == from_start);
  }
}

TEST_CASE_FIXTURE(Files, "no flipped bit in a PNG's pixels goes unnoticed") {
  Stream random(1, "pixels");
  std::string pixels(1024, '\0');
  for (char& pixel : pixels) pixel = static_cast<char>(random.below(16));
  const std::string png = gray_png(32, 32, pixels);
  std::vector<std::string> records;
  const auto add = [&](const std::string& image) {
    records.push_back(serialize_example({{"x", image}}));
  };
  add(png);
  for (size_t at = png.find("IDAT") + 4; at < png.size() - 12; ++at) {
    add(std::string(png).replace(at, 1, 1, static_cast<char>(png[at] ^ 4)));
  }
  overwrite(path() / "a", tfrecords(records));
  Feed feed(path(), "format = 'tfrecord'\nfiles = 'a'",
            "{op='decode_image', field='x'}, {op='batch', size=2000}", "x");
  CHECK(feed.pipeline.load_failures().size() == records.size() - 1);
}

// Stored runs have trained on some such files and skipped others, and must do the same again.
TEST_CASE_FIXTURE(Files, "a damaged PNG is read or refused as in the first release") {
  const auto decode = [&](const std::string& png) {
    overwrite(path() / "a", tfrecords({serialize_example({{"x", png}})}));
    return Feed(path(), "format = 'tfrecord'\nfiles = 'a'",
                "{op='decode_image', field='x', channels=1}, {op='batch', size=1}", "x");
  };
  const std::string png = gray_png(2, 1, "AB");
  const std::string header = png.substr(0, 33);
  const std::string rest = png.substr(header.size());
  const std::string zlib = gzipped("\0A\0B"s, true);
  const std::string without_sum = zlib.substr(0, zlib.size() - 4);
  const auto with_pixels = [&](const std::string& stream) {
    return header + png_chunk("IDAT", stream) + png_chunk("IEND", "");
  };
  for (const std::string& read : {png.substr(0, png.size() - 12), with_pixels(without_sum),
                                  header + png_chunk("t\5Xt", "a name that is no word") + rest}) {
    CHECK(decode(read).look() == Numbers{'A', 'B'});
  }
  std::string wrong_crc = png;
  wrong_crc.back() ^= 1;
  for (const std::string& refused :
       {wrong_crc, with_pixels(without_sum + "sum?"), header + png_chunk("PLTE", "four") + rest}) {
    CHECK_THROWS_WITH(decode(refused), doctest::Contains("a whole PNG"));
  }
}

TEST_CASE_FIXTURE(Files, "a folder in a tar file has no content, whatever size it claims") {
  std::string folder = tar({{"5", std::string(600, 'x')}}).substr(0, 512);
  std::swap(folder[0], folder[156]);  // Its type, with the same checksum.
  CHECK(read("webdataset", folder + tar({{"a.cls", "1"}, {"b.cls", "2"}}), "cls") == Numbers{1, 2});
}

TEST_CASE_FIXTURE(Files, "safetensors fill their file exactly") {
  State tensors;
  tensors.put<uint8_t>("a", {1, 2});
  tensors.put<uint8_t>("b", {3, 4});
  tensors.put<float>("empty", {});
  write_safetensors(path() / "t", tensors, {{"run", "caf\xE9"}});
  CHECK(read_safetensors(path() / "t").vector<uint8_t>("b") == std::vector<uint8_t>{3, 4});
  std::string bytes = contents_of(path() / "t");
  overwrite(path() / "t", bytes.replace(bytes.find("[2,4]"), 5, "[1,3]"));
  CHECK_HAS(error_of([&] { read_safetensors(path() / "t"); }), "overlap");
  const Buffer zeros(16);
  tensors.add("wide", {DType::kComplex128, {}, zeros});
  CHECK_HAS(error_of([&] { write_safetensors(path() / "t", tensors, {}); }), "no complex128");
}

}  // namespace
}  // namespace trainback::testing
