#include "engine/data/blank_rows.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "engine/data/order/by_content.h"
#include "engine/data/packed_fields.h"
#include "engine/kernels/float_mode.h"

namespace trainback {
namespace {

constexpr size_t kItem = sizeof(int64_t);
constexpr uint64_t kMultiplier = 0x9E3779B97F4A7C15;
constexpr std::string_view kEnding = "/bytes";

// A row as `pack` made it. Both fields are cut from one window, which is a value longer.
struct Row {
  std::string field;
  Bytes values;
  Bytes next;
  Bytes packed_from;
  bool blank = false;  // Then `next` is uint64, and starts with the window's hash.

  size_t length() const { return values.size() / kItem; }
};

Buffer packed(const Row& row) {
  Buffer bytes;
  const auto add = [&](std::string_view name, DType dtype, Bytes values) {
    pack_numbers(bytes, name, dtype, std::array{static_cast<int64_t>(values.size() / kItem)});
    append(bytes, values);
  };
  add(row.field, DType::kInt64, row.values);
  add("next", row.blank ? DType::kUInt64 : DType::kInt64, row.next);
  add(kPackedFrom, DType::kInt64, row.packed_from);
  return bytes;
}

// Takes a row off the front. unpack_fields() would merge one row's fields with the next one's.
std::optional<Row> take_row(Bytes& bytes) {
  std::array<Bytes, 3> names;
  std::array<Bytes, 3> values;
  Row row;
  Bytes rest = bytes;
  for (size_t i = 0; i < names.size(); ++i) {
    constexpr size_t kHeader = 4 + 1 + 4 + 8;  // The name's length, the type, the rank, the size.
    if (rest.size() < kHeader || load<uint32_t>(rest.data()) > rest.size() - kHeader) return {};
    names.at(i) = rest.subspan(4, load<uint32_t>(rest.data()));
    const Bytes header = rest.first(kHeader + names.at(i).size());
    const auto count = load<uint64_t>(header.last(8).data());
    rest = rest.subspan(header.size());
    if (count == 0 || count > rest.size() / kItem) return {};
    if (i == 1) row.blank = load<DType>(header.last(1 + 4 + 8).data()) == DType::kUInt64;
    values.at(i) = rest.first(count * kItem);
    rest = rest.subspan(count * kItem);
  }
  row = {std::string(text_of(names[0])), values[0], values[1], values[2], row.blank};
  const Bytes whole = bytes.first(bytes.size() - rest.size());
  if (row.values.size() != row.next.size() || text_of(packed(row)) != text_of(whole)) return {};
  bytes = rest;
  return row;
}

std::optional<std::vector<Row>> rows_in(const std::string& path, const Entry& entry) {
  if (!path.ends_with(kEnding) || entry.dtype != DType::kUInt8) return std::nullopt;
  std::vector<Row> rows;
  for (Bytes rest = entry.bytes; !rest.empty();) {
    std::optional<Row> row = take_row(rest);
    if (!row) return std::nullopt;
    rows.push_back(std::move(*row));
  }
  return rows;
}

uint64_t value_at(Bytes values, size_t at) { return load<uint64_t>(values.data() + at * kItem); }

// A polynomial, so that it can be moved along a record one value at a time.
uint64_t sum_of(Bytes values) {
  uint64_t sum = 0;
  for (size_t at = 0; at < values.size() / kItem; ++at)
    sum = sum * kMultiplier + value_at(values, at);
  return sum;
}

// The sum itself could be solved for small values.
uint64_t hash_of(uint64_t sum) { return hash64(std::as_bytes(std::span(&sum, 1))); }

Buffer blanked(const Row& row) {
  if (row.blank) return packed(row);
  const Buffer zeros(row.values.size());
  Buffer hash;
  append(hash, hash_of(sum_of(row.values) * kMultiplier + value_at(row.next, row.length() - 1)));
  hash.resize(zeros.size());
  return packed({row.field, zeros, hash, row.packed_from, true});
}

// A row does not say where in its first record it starts, so the hash has to.
std::optional<Bytes> find_window(Bytes values, const Row& row) {
  const size_t size = row.length() + 1;
  const size_t count = values.size() / kItem;
  if (count < size) return std::nullopt;
  uint64_t highest_power = 1;
  for (size_t i = 1; i < size; ++i) highest_power *= kMultiplier;
  uint64_t sum = sum_of(values.first(size * kItem));
  for (size_t start = 0;; ++start) {
    if (hash_of(sum) == value_at(row.next, 0)) return values.subspan(start * kItem, size * kItem);
    if (start + size == count) return std::nullopt;
    sum = (sum - value_at(values, start) * highest_power) * kMultiplier +
          value_at(values, start + size);
  }
}

// The records that rows were cut from. Several rows may share one.
class Sources {
 public:
  Sources(const Dataset& dataset, Decoder& decoder, size_t stages)
      : dataset_(dataset), decoder_(decoder), stages_(stages) {}

  void add(const RecordRef& ref) {
    for (const RecordPlace& place : decoder_.places_of(ref)) {
      if (std::min(place.index, place.offset) < 0 ||
          std::max(place.index, place.offset) > kEndOfFile) {
        throw Error("the bundle has a packed row of a record that this dataset cannot have");
      }
      records_[{place.file, place.index}].place = place;
    }
  }

  void fetch(ThreadPool& pool) {
    std::vector<RecordRef*> all;
    for (auto& [key, record] : records_) all.push_back(&record);
    dataset_.fetch_slow(std::move(all), pool);
  }

  void refill(RecordRef& ref, const Row& row) try {
    Buffer values;
    for (const RecordPlace& place : decoder_.places_of(ref)) {
      append(values,
             decoder_.inspect(records_.at({place.file, place.index}), row.field, stages_).bytes);
    }
    const std::optional<Bytes> window = find_window(values, row);
    if (!window) refuse(ref, "its values are other ones");
    ref.bytes = packed(
        {row.field, window->first(row.values.size()), window->subspan(kItem), row.packed_from});
  } catch (const BadRecord& bad) {
    refuse(ref, bad.what());
  }

 private:
  [[noreturn]] void refuse(const RecordRef& ref, std::string_view why) const {
    throw Error(
        "the data changed: the packed row that starts in {} cannot be cut again, since {}. A "
        "bundle without data needs the files and the stages that the run had",
        describe(dataset_.origin_of(ref.place)), why);
  }

  const Dataset& dataset_;
  Decoder& decoder_;
  size_t stages_;
  std::map<std::pair<uint32_t, int64_t>, RecordRef> records_;
};

}  // namespace

std::vector<std::string> entries_with_rows(const State& state) {
  std::vector<std::string> paths;
  for (const auto& [path, entry] : state.entries()) {
    const auto rows = rows_in(path, entry);
    if (rows && !std::ranges::all_of(*rows, &Row::blank)) paths.push_back(path);
  }
  return paths;
}

std::vector<std::string> blank_rows(State& state) {
  std::vector<std::string> paths;
  State blank;
  for (const auto& [path, entry] : state.entries()) {
    const auto rows = rows_in(path, entry);
    if (!rows && path.ends_with(kEnding) &&
        state.entries().contains(path.substr(0, path.size() - kEnding.size()) + "/offset")) {
      throw Error("cannot bundle without data: {} holds records in an unknown form", path);
    }
    Entry& kept = blank.add(path, entry);
    if (!rows || rows->empty()) continue;
    const auto bytes = std::make_shared<Buffer>();
    for (const Row& row : *rows) append(*bytes, Bytes(blanked(row)));
    kept.bytes = *bytes;
    kept.owner = bytes;
    paths.push_back(path);
  }
  state = std::move(blank);
  return paths;
}

void refill_rows(std::span<RecordRef* const> rows, const Dataset& dataset, Decoder& decoder,
                 size_t stages, ThreadPool& pool) {
  const StandardFloatMode mode;
  Sources sources(dataset, decoder, stages);
  std::vector<std::pair<RecordRef*, Row>> blank;
  for (RecordRef* ref : rows) {
    Bytes bytes = ref->bytes;
    std::optional<Row> row = ref->by_value ? take_row(bytes) : std::nullopt;
    if (!row || !row->blank) continue;
    sources.add(*ref);
    blank.emplace_back(ref, std::move(*row));
  }
  if (blank.empty()) return;
  sources.fetch(pool);
  for (const auto& [ref, row] : blank) sources.refill(*ref, row);
}

}  // namespace trainback
