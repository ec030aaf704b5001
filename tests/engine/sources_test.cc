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

TEST_CASE_FIXTURE(Files, "a table gives the same numbers however it was saved") {
  const std::string fields = "fields = { x = ['Sepal length', 'b'] }";
  for (const std::string text : {
           "sepal_length,b,c\n1.5,-2,x\n300,0.25,y\n",
           "\xEF\xBB\xBFSEPAL LENGTH,B,C\r\n1.5,-2,x\r\n300,0.25,y",
           "sepal_length,b,c\r1.5,-2,x\r300,0.25,y\r",
           "sepal_length;b;c\n1,5;-2;x\n300;0,25;y\n",
           "sep=;\nsepal_length;b;c\n1.5;-2;x\n300;0.25;y\n",
           "sepal_length\tb\tc\n1.5\t-2\tx, z\n+3e2\t.25\ty\n",
           "Flowers,,\nof May\n\nsepal_length,b,c\n1.5,-2,x\n,,\n\n300,0.25,y\n\n\n",
           "\"sepal_length\", \"b\",c,\n \"1.5\" , -2 ,\"x\n\"\"z\"\",\",\n300,0.25,y,\n",
           ",c,b,sepal_length\n0,x,-2,1.5\n1,y,0.25,300\n",
       }) {
    CAPTURE(text);
    CHECK(read("csv", text, "x", fields) == Numbers{1.5, -2, 300, 0.25});
  }
  CHECK(read("csv", "1;2,5;3\n4;5,5;6\n", "x", "fields = { x = '*', y = '2' }") ==
        Numbers{1, 2.5, 4, 5.5});
  CHECK(read("csv", "a;b\n1,234;2\n", "a", "decimal = ','") == Numbers{1.234});
}

TEST_CASE_FIXTURE(Files, "a table that is ambiguous or broken says why") {
  CHECK_HAS(complaint("a.csv", "a;b\n1;2\n1,234;2\n"),
            "1 at 8: column \"a\" may have decimals or thousands");
  CHECK_HAS(complaint("a.csv", "a,b\n1,2\n3\n4,5\n"),
            "1 at 8: the row that starts with \"3\" does not fit");
  CHECK_HAS(complaint("a.csv", "a,b\n1,2\n3,\"4\n5,6\n"), "1 at 8: the file ends within quotes");
  CHECK_HAS(complaint("a.csv", "\xFF\xFEz\0,\0"s), "UTF-16");
  const std::string fields = "fields = { x = ['a', 'b'] }";
  CHECK_HAS(error_of([&] { read("csv", "a,b\n,2\n", "x", fields); }), "got an empty cell");
  CHECK_HAS(error_of([&] { read("csv", "a,c\n1,2\n", "x", fields); }),
            R"(expected "b", got only "a", "c")");
  CHECK_HAS(error_of([&] { read("csv", "1,2\n1,2\n", "x", fields); }), "header = true");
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
        "t/cat s/Thumbs.db", "t/.ipynb_checkpoints/c.png", "t/notes.txt"}) {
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
