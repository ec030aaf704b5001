#include "engine/data/source.h"

#include <array>

#include "engine/data/sources/tfrecord.h"
#include "engine/data/sources/tokens.h"

namespace trainback {
namespace {

struct Format {
  std::string_view name;
  std::unique_ptr<Source> (*make)(const Settings&);
};

constexpr std::array<Format, 2> kFormats{{
    {"tfrecord", make_tfrecord_source},
    {"tokens", make_token_source},
}};

}  // namespace

std::unique_ptr<Source> make_source(const Settings& data) {
  return data.pick("format", kFormats).make(data.also_allowing({"format", "files", "pipeline"}));
}

}  // namespace trainback
