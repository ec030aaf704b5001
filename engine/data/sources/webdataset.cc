// WebDataset shards, plain or gzip. Neighbouring members whose names agree up to the first dot of
// the base name are one record, and the rest of each name is its field.
#include <algorithm>
#include <charconv>
#include <set>

#include "engine/config/encoding.h"
#include "engine/data/io/file_list.h"
#include "engine/data/packed_fields.h"
#include "engine/data/source.h"
#include "engine/data/sources/tar.h"

namespace trainback {
namespace {

// The length of the sample's key, or nothing for a member that belongs to no sample.
std::optional<size_t> key_length(const TarMember& member) {
  const std::string_view name = member.name;
  const size_t base = name.rfind('/') + 1;
  const size_t dot = name.find('.', base);
  const std::string_view top = name.substr(0, name.find('/'));
  const bool metadata = top.starts_with("__") && top.ends_with("__");
  if (!member.regular || metadata || dot == std::string_view::npos || dot == base)
    return std::nullopt;
  return dot;
}

class SampleReader : public RecordReader {
 public:
  SampleReader(const Path& path, const ReadOptions& options) : stream_(path, options) {
    if (!starts_tar(stream_.peek(0, kTarBlockBytes))) stream_.inflate_if_gzip();
  }

  bool read(RecordPlace& place, int64_t& next, Buffer& bytes) override {
    std::optional<std::string> key;
    std::set<std::string> fields;
    std::optional<std::string> repeated;
    auto at = static_cast<uint64_t>(place.offset);
    for (std::optional<TarMember> member; (member = member_at(at, key.has_value()));
         at = member->end) {
      const std::optional<size_t> length = key_length(*member);
      if (!length) continue;
      if (!key) {
        key = member->name.substr(0, *length);
        place.offset = static_cast<int64_t>(at);
      }
      if (member->name.substr(0, *length) != *key) break;
      const std::string field = lower_case(member->name.substr(*length + 1));
      if (!fields.insert(field).second) repeated = member->name;
      require_record_size(bytes.size() + member->size);
      pack_string(bytes, field, member->size);
      require_whole(excerpt(member->name), member->size,
                    stream_.append_to(bytes, member->start, member->size));
    }
    if (!key) {
      reach_end(at);
      return false;
    }
    next = static_cast<int64_t>(at);
    if (repeated) refuse_record("a sample has a field twice", "each name once", excerpt(*repeated));
    return true;
  }

  bool seeks_slowly() const override { return stream_.compressed(); }

 private:
  // A bad header after a sample is the next record's to report.
  std::optional<TarMember> member_at(uint64_t offset, bool within_sample) {
    try {
      return read_tar_member(stream_, offset);
    } catch (const BadRecord&) {
      if (!within_sample) throw;
      return std::nullopt;
    }
  }

  // Has gzip check itself. Data after the end mark would be lost without a word.
  void reach_end(uint64_t offset) {
    for (std::string_view rest; !(rest = text_of(stream_.peek(offset, 1))).empty();
         offset += rest.size()) {
      if (rest.find_first_not_of('\0') != std::string_view::npos)
        refuse_record("the archive goes on after its end mark", "only zeros", "more data");
    }
  }

  ByteStream stream_;
};

class WebDatasetSource : public Source {
 public:
  explicit WebDatasetSource(const SourceSettings& settings)
      : Source(settings.folder, match_files(settings.listing, "files", settings.folder)),
        edition_(settings.data.edition()) {}

  std::unique_ptr<RecordReader> open(size_t file, const ReadOptions& options) const override {
    return std::make_unique<SampleReader>(path_of(file), options);
  }

  // By WebDataset's convention, `cls` is a class in decimal digits.
  void parse(Bytes bytes, Record& record) const override {
    unpack_fields(bytes, record);
    for (Field& field : record.fields()) {
      if (field.name != "cls") continue;
      const std::string_view text = digits_in(text_of(field.bytes));
      int64_t label = 0;
      const auto [stop, problem] = std::from_chars(text.data(), text.data() + text.size(), label);
      if (problem == std::errc() && stop == text.data() + text.size()) field.set_integer(label);
    }
  }

 private:
  std::string_view digits_in(std::string_view member) const {
    if (edition_ == Edition::kFirst) return member.substr(0, member.find_last_not_of(" \r\n") + 1);
    std::string_view text = bare_text(member);
    if (text.ends_with(".0")) text.remove_suffix(2);  // From a column of floats.
    return text;
  }

  Edition edition_;
};

}  // namespace

std::unique_ptr<Source> make_webdataset_source(const SourceSettings& settings) {
  settings.data.allow({});
  return std::make_unique<WebDatasetSource>(settings);
}

}  // namespace trainback
