// Small files of each data format, and a pipeline to read them with.
#pragma once

#include "engine/config/run_file.h"
#include "engine/data/pipeline.h"
#include "tests/support/check.h"

namespace trainback::testing {

using Numbers = std::vector<double>;
using Members = std::vector<std::pair<std::string, std::string>>;  // Names and contents.

template <class T>
std::string raw(const std::vector<T>& values) {
  return std::string(text_of(std::as_bytes(std::span(values))));
}

std::string gzipped(std::string_view content, bool zlib_wrapper = false);
std::string tfrecords(const std::vector<std::string>& payloads);
std::string npy(std::string_view descr, std::string_view shape, std::string_view values,
                bool fortran = false);
std::string stored_zip(const Members& members);
std::string tar(const Members& members);
std::string png_chunk(const std::string& kind, const std::string& body);
std::string gray_png(uint32_t height, uint32_t width, std::string_view pixels);
void write_lmdb(const Path& file, const Members& entries);

// A pipeline of one field, from the keys of a [data] table and a list of stages.
struct Feed {
  RunFile file;
  Compute compute;
  Pipeline pipeline;

  Feed(const Path& folder, const std::string& keys, const std::string& stages,
       const std::string& field, int threads = 1, Purpose purpose = Purpose::kTraining);

  Numbers look();  // At the next batch, which must be sound.
  Numbers rest_of_epoch();
  Failure first_failure();
  State save() const;
};

// One epoch of `field`, in batches of 4.
Numbers read_all(const Path& folder, const std::string& keys, const std::string& field,
                 const std::string& stages = "");

}  // namespace trainback::testing
