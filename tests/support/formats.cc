#include "tests/support/formats.h"

#include <lmdb.h>
#include <zlib.h>

#include "engine/data/numbers.h"
#include "engine/data/sources/tfrecord.h"

namespace trainback::testing {
namespace {

uint32_t crc_of(std::string_view text) {
  return crc32(0, reinterpret_cast<const Bytef*>(text.data()), text.size());
}

std::string big_endian(uint32_t value) { return raw<uint32_t>({__builtin_bswap32(value)}); }

}  // namespace

std::string gzipped(std::string_view content, bool zlib_wrapper) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, zlib_wrapper ? 15 : 31, 8, Z_DEFAULT_STRATEGY);
  std::string out(deflateBound(&stream, content.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(content.data()));
  stream.avail_in = content.size();
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = out.size();
  REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END);
  out.resize(stream.total_out);
  deflateEnd(&stream);
  return out;
}

std::string tfrecords(const std::vector<std::string>& payloads) {
  Buffer file;
  for (const std::string& payload : payloads) append_tfrecord(file, bytes_of(payload));
  return std::string(text_of(file));
}

std::string npy(std::string_view descr, std::string_view shape, std::string_view values,
                bool fortran) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}\n", descr,
                  fortran ? "True" : "False", shape);
  return "\x93NUMPY" + raw<uint16_t>({1, static_cast<uint16_t>(header.size())}) + header +
         std::string(values);
}

std::string stored_zip(const Members& members) {
  std::string files;
  std::string directory;
  for (const auto& [name, content] : members) {
    const auto size = static_cast<uint32_t>(content.size());
    const std::string common =
        raw<uint16_t>({20, 0, 0, 0, 0}) +
        raw<uint32_t>({crc_of(content), size, size, static_cast<uint32_t>(name.size())});
    directory += fmt::format("PK\1\2\24\3{}{}{}{}", common, std::string(10, '\0'),
                             raw<uint32_t>({static_cast<uint32_t>(files.size())}), name);
    files += fmt::format("PK\3\4{}{}{}", common, name, content);
  }
  const auto count = static_cast<uint16_t>(members.size());
  return files + directory + "PK\5\6" + raw<uint16_t>({0, 0, count, count}) +
         raw<uint32_t>(
             {static_cast<uint32_t>(directory.size()), static_cast<uint32_t>(files.size())}) +
         raw<uint16_t>({0});
}

std::string tar(const Members& members) {
  std::string file;
  for (const auto& [name, content] : members) {
    std::string header(512, '\0');
    header.replace(0, name.size(), name).replace(124, 11, fmt::format("{:011o}", content.size()));
    header.replace(148, 9, "        0");
    int sum = 0;
    for (const unsigned char byte : header) sum += byte;
    file += header.replace(148, 7, fmt::format("{:07o}", sum)) + content;
    file.resize(round_up(std::ssize(file), 512));
  }
  return file + std::string(1024, '\0');
}

std::string png_chunk(const std::string& kind, const std::string& body) {
  return big_endian(body.size()) + kind + body + big_endian(crc_of(kind + body));
}

std::string gray_png(uint32_t height, uint32_t width, std::string_view pixels) {
  std::string lines;
  for (size_t at = 0; at < pixels.size(); at += width)
    lines += '\0' + std::string(pixels.substr(at, width));
  return "\x89PNG\r\n\x1a\n" +
         png_chunk("IHDR", big_endian(width) + big_endian(height) + raw<uint8_t>({8, 0, 0, 0, 0})) +
         png_chunk("IDAT", gzipped(lines, true)) + png_chunk("IEND", "");
}

void write_lmdb(const Path& file, const Members& entries) {
  MDB_env* environment = nullptr;
  MDB_txn* transaction = nullptr;
  MDB_dbi database = 0;
  mdb_env_create(&environment);
  mdb_env_set_mapsize(environment, size_t{64} << 20);
  REQUIRE(mdb_env_open(environment, file.c_str(), MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOSYNC, 0444) ==
          0);
  mdb_txn_begin(environment, nullptr, 0, &transaction);
  mdb_dbi_open(transaction, nullptr, 0, &database);
  for (auto [name, content] : entries) {
    MDB_val key{name.size(), name.data()};
    MDB_val value{content.size(), content.data()};
    REQUIRE(mdb_put(transaction, database, &key, &value, 0) == 0);
  }
  REQUIRE(mdb_txn_commit(transaction) == 0);
  mdb_env_close(environment);
}

Feed::Feed(const Path& folder, const std::string& keys, const std::string& stages,
           const std::string& field, int threads, Purpose purpose)
    : file(RunFile::parse(fmt::format("pipeline = [{}]\n{}", stages, keys), "test")),
      compute({threads}),
      pipeline(file.settings(), file.settings(), folder, 7, purpose, compute) {
  pipeline.start(pipeline.probe(std::vector{field}));
}

Numbers Feed::look() {
  const Batch& batch = pipeline.load();
  REQUIRE_MESSAGE(!batch.failure, batch.failure.value_or(Failure{}).message);
  const Batch::Column& column = batch.columns[0];
  Numbers numbers;
  with_number_type(column.spec.dtype, [&]<class T>(T) {
    const auto* values = reinterpret_cast<const T*>(column.data.get());
    numbers.assign(values, values + batch.rows() * element_count(column.spec.shape));
  });
  return numbers;
}

Numbers Feed::rest_of_epoch() {
  Numbers all;
  for (bool ended = false; !ended; ended = pipeline.advance()) {
    for (const double number : look()) all.push_back(number);
  }
  return all;
}

Failure Feed::first_failure() {
  while (!pipeline.load().failure) REQUIRE(!pipeline.advance());
  return *pipeline.last_loaded().failure;
}

State Feed::save() const {
  State state;
  pipeline.save(state);
  return state;
}

Numbers read_all(const Path& folder, const std::string& keys, const std::string& field,
                 const std::string& stages) {
  return Feed(folder, keys, stages + "{op='batch', size=4}", field).rest_of_epoch();
}

}  // namespace trainback::testing
