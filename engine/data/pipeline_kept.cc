// A pipeline's batches without its files, as a bundle holds them. docs/format.md has the entries.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/packer.h"
#include "engine/data/packed_fields.h"
#include "engine/data/pipeline.h"
#include "snapshot/state/state.h"

namespace trainback {
namespace {

// How a record is kept.
enum Form : uint8_t {
  kFields,     // As its source parsed it.
  kPackedRow,  // As `pack` made it.
  kDamage,     // The kind of failure, then its problem, expected and actual as texts.
};

Unpacker unpack_kept(Bytes bytes) { return {bytes, "the bundle's records are cut short"}; }

void put_bytes(State& state, const std::string& path, Buffer bytes) {
  const auto owner = std::make_shared<const Buffer>(std::move(bytes));
  state.add(path, {DType::kUInt8, {std::ssize(*owner)}, *owner, owner});
}

Buffer pack_damage(const BadRecord& bad) {
  const Failure failure = bad.failure("");
  const std::string ending = fmt::format(": expected {}, got {}", failure.expected, failure.actual);
  Packer out;
  out.add(failure.kind);
  out.add_text(failure.message.substr(0, failure.message.rfind(ending)));
  out.add_text(failure.expected);
  out.add_text(failure.actual);
  return out.bytes;
}

std::unique_ptr<BadRecord> unpack_damage(Unpacker in) {
  const bool of_shape = in.take<FailureKind>() == FailureKind::kShape;
  const std::string problem = in.take_text();
  std::string expected = in.take_text();
  return std::make_unique<BadRecord>(of_shape ? FailureKind::kShape : FailureKind::kData, problem,
                                     std::move(expected), in.take_text());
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
  to = pack_damage(bad);
  return kDamage;
}

RecordRef unpack_record(const RecordPlace& place, uint8_t form, Bytes bytes) {
  RecordRef ref{.place = place, .by_value = form == kPackedRow};
  if (form == kDamage) {
    ref.damage = unpack_damage(unpack_kept(bytes));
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
  Packer all;
  for (size_t row = 0; row < batch_.places.size(); ++row) {
    const size_t at = place_in_next(row);
    RecordRef& ref = next_[at];
    Buffer bytes;
    forms.push_back(pack_record(dataset_, ref, bytes));
    all.add_bytes(bytes);
    // The journal hashed the bytes as they were in the file.
    hash_masks.push_back(hash_of_row(row) ^ unpack_record(ref.place, forms.back(), bytes).hash());
    rows.push_back(kept_ ? kept_->rows[at] : static_cast<int64_t>(at));
    places.push_back({ref.place});
    files.insert(ref.place.file);
    for (const RecordPlace& place : decoder_.places_of(ref)) files.insert(place.file);
  }
  save_places(kept, "records", places);
  kept.put("records/row", std::move(rows));
  kept.put("records/form", std::move(forms));
  kept.put("records/hash_mask", std::move(hash_masks));
  put_bytes(kept, "records/content", std::move(all.bytes));

  Packer names;
  for (const uint32_t file : files) names.add_text(dataset_.names()[file]);
  put_bytes(kept, "files/names", std::move(names.bytes));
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
  Unpacker names = unpack_kept(kept.at("files/names").bytes);
  for (const uint32_t file : files) dataset_.name_file(file, names.take_text());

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
  Unpacker content = unpack_kept(kept.at("records/content").bytes);
  for (size_t i = 0; i < next_.size(); ++i) {
    next_[i] = unpack_record(next_[i].place, forms[i], content.take_bytes());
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
