// A pipeline's batches without its files, as a bundle holds them. docs/format.md has the entries.
#include <algorithm>
#include <set>

#include "engine/data/packed_fields.h"
#include "engine/data/pipeline.h"
#include "snapshot/error.h"
#include "snapshot/hash.h"
#include "snapshot/subtree.h"

namespace trainback {
namespace {

// How a record is kept.
enum Form : uint8_t {
  kFields,     // As its source parsed it.
  kPackedRow,  // As `pack` made it.
  kDamage,     // The kind of failure, then its problem, expected and actual as texts.
};

void append_text(Buffer& to, std::string_view text) {
  append(to, uint64_t{text.size()});
  append(to, bytes_of(text));
}

Bytes take(Bytes& from, uint64_t count) {
  if (count > from.size()) throw Damage("the bundle's records are cut short");
  const Bytes taken = from.first(count);
  from = from.subspan(count);
  return taken;
}

std::string take_text(Bytes& from) {
  return std::string(text_of(take(from, load<uint64_t>(take(from, sizeof(uint64_t)).data()))));
}

void put_bytes(State& state, const std::string& path, Buffer bytes) {
  const auto owner = std::make_shared<const Buffer>(std::move(bytes));
  state.add(path, {DType::kUInt8, {std::ssize(*owner)}, *owner, owner});
}

void pack_damage(Buffer& to, const BadRecord& bad) {
  const Failure failure = bad.failure("");
  const std::string ending = fmt::format(": expected {}, got {}", failure.expected, failure.actual);
  append(to, static_cast<uint8_t>(failure.kind));
  append_text(to, failure.message.substr(0, failure.message.rfind(ending)));
  append_text(to, failure.expected);
  append_text(to, failure.actual);
}

std::unique_ptr<BadRecord> unpack_damage(Bytes bytes) {
  const bool of_shape = load<FailureKind>(take(bytes, 1).data()) == FailureKind::kShape;
  const std::string problem = take_text(bytes);
  std::string expected = take_text(bytes);
  return std::make_unique<BadRecord>(of_shape ? FailureKind::kShape : FailureKind::kData, problem,
                                     std::move(expected), take_text(bytes));
}

Form pack_record(const Dataset& dataset, RecordRef& ref, Buffer& to) try {
  if (ref.by_value) {
    to = ref.bytes;
    return kPackedRow;
  }
  dataset.fetch(ref);
  if (ref.damage) throw BadRecord(*ref.damage);
  Record record;
  dataset.parts()[dataset.part_of(ref.place.file)].source->parse(ref.bytes, record);
  for (const Field& field : record.fields()) pack_field(to, field);
  return kFields;
} catch (const BadRecord& bad) {
  pack_damage(to, bad);
  return kDamage;
}

uint64_t hash_as_decoded(const RecordRef& ref) {
  return hash64(ref.damage ? bytes_of(ref.damage->what()) : Bytes(ref.bytes));
}

RecordRef unpack_record(const RecordPlace& place, uint8_t form, Bytes bytes) {
  RecordRef ref{.place = place, .by_value = form == kPackedRow};
  if (form == kDamage) {
    ref.damage = unpack_damage(bytes);
  } else {
    append(ref.bytes, bytes);
  }
  return ref;
}

}  // namespace

State Pipeline::keep_batch() {
  State kept;
  std::vector<RecordRef> places;
  std::vector<int64_t> rows;
  std::vector<uint8_t> forms;
  std::vector<uint64_t> hash_masks;
  std::set<uint32_t> files;
  Buffer all;
  for (size_t row = 0; row < batch_.places.size(); ++row) {
    const size_t at = place_in_next(row);
    RecordRef& ref = next_[at];
    Buffer bytes;
    forms.push_back(pack_record(dataset_, ref, bytes));
    append_text(all, text_of(bytes));
    // The journal hashed the bytes as they were in the file.
    hash_masks.push_back(hash_of_row(row) ^
                         hash_as_decoded(unpack_record(ref.place, forms.back(), bytes)));
    rows.push_back(kept_ ? kept_->rows[at] : static_cast<int64_t>(at));
    places.push_back({ref.place});
    files.insert(ref.place.file);
    for (const RecordPlace& place : decoder_.places_of(ref)) files.insert(place.file);
  }
  save_places(kept, "records", places);
  kept.put("records/row", std::move(rows));
  kept.put("records/form", std::move(forms));
  kept.put("records/hash_mask", std::move(hash_masks));
  put_bytes(kept, "records/content", std::move(all));

  Buffer names;
  for (const uint32_t file : files) append_text(names, dataset_.names()[file]);
  put_bytes(kept, "files/names", std::move(names));
  kept.put("files/numbers", std::vector(files.begin(), files.end()));
  std::vector<uint32_t> counts;
  for (const Dataset::Part& part : dataset_.parts()) counts.push_back(part.count);
  kept.put("files/counts", std::move(counts));
  for (const Batch::Column& column : batch_.columns) {
    const std::string path = "fields/" + column.spec.name;
    if (!kept.entries().contains(path)) kept.put(path, column.spec.shape);
  }
  if (batches_in_epoch_) kept.put_scalar("batches_in_epoch", *batches_in_epoch_);
  kept.put_scalar("epoch", epoch_);
  kept.put_scalar("batch_in_epoch", batch_in_epoch_);
  kept.put_scalar("position", position_);
  kept.put_scalar("cursor_hash", batch_.cursor_hash);
  return kept;
}

void Pipeline::keep_cursor(State& kept) const {
  State cursor;
  save(cursor);
  add_subtree(kept, "after/", cursor);
  kept.put_scalar("streams_after", hash_streams());
}

void Pipeline::substitute(const State& kept) {
  const auto files = kept.vector<uint32_t>("files/numbers");
  Bytes names = kept.at("files/names").bytes;
  for (const uint32_t file : files) dataset_.name_file(file, take_text(names));

  next_ = restore_places(kept, "records", dataset_);
  if (std::ssize(next_) > batch_size()) {
    throw Error("the bundle's batch has {} records, and a batch here has up to {}", next_.size(),
                batch_size());
  }
  const Shape count{std::ssize(next_)};
  std::vector<uint8_t> forms(next_.size());
  kept_->rows.resize(next_.size());
  kept_->hash_masks.resize(next_.size());
  kept.read_into<uint8_t>("records/form", forms, count);
  kept.read_into<int64_t>("records/row", kept_->rows, count);
  kept.read_into<uint64_t>("records/hash_mask", kept_->hash_masks, count);
  Bytes content = kept.at("records/content").bytes;
  for (size_t i = 0; i < next_.size(); ++i) {
    next_[i] = unpack_record(next_[i].place, forms[i], bytes_of(take_text(content)));
  }
  epoch_ = kept.count("epoch");
  batch_in_epoch_ = kept.count("batch_in_epoch");
  position_ = kept.scalar<uint64_t>("position");
  kept_->step = kept;
}

std::vector<FieldSpec> Pipeline::kept_fields(std::span<const std::string> fields) const {
  std::vector<FieldSpec> specs;
  for (const std::string& name : fields) {
    if (!kept_->step.entries().contains("fields/" + name)) {
      throw Error("the bundle was made for other fields than \"{}\"", name);
    }
    specs.push_back({name, DType::kFloat32, kept_->step.vector<int64_t>("fields/" + name)});
  }
  return specs;
}

void Pipeline::restore_kept(const State& state) {
  kept_->cursor = {};
  for (const std::string prefix : {"data/", "rng/data/"}) {
    add_subtree(kept_->cursor, prefix, subtree(state, prefix));
  }
  kept_->cursor.own_all();
}

bool Pipeline::advance_kept() {
  if (purpose_ != Purpose::kTraining) return true;
  const int64_t before = epoch_;
  restore(subtree(kept_->step, "after/"));
  return epoch_ != before;
}

}  // namespace trainback
