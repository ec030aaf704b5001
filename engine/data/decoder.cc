#include "engine/data/decoder.h"

#include <algorithm>

#include "snapshot/error.h"
#include "snapshot/hash.h"

namespace trainback {
namespace {

constexpr size_t kProbedRecords = 48;
constexpr int64_t kProbedInEachFile = 16;
constexpr int64_t kRecordGrain = 8;
constexpr int64_t kPrefetchedRecords = 8;

// A record has waited in the shuffle buffer long enough to have left the cache. Unless this is
// inlined, GCC takes it for a function with no effect, and drops the call.
__attribute__((always_inline)) inline void prefetch(Bytes bytes) {
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < std::min(bytes.size(), 32 * kLine); at += kLine)
    __builtin_prefetch(&bytes[at]);
}

void copy_into(Batch::Column& column, int64_t row, Record& record) {
  const FieldSpec& spec = column.spec;
  const Field& field = record.at(spec.name);
  field.require_numbers();
  if (field.shape != spec.shape || field.dtype != spec.dtype) {
    throw BadRecord(field.shape != spec.shape ? FailureKind::kShape : FailureKind::kData,
                    fmt::format("{} is not as in the other records", spec.name),
                    describe(spec.dtype, spec.shape), describe(field.dtype, field.shape));
  }
  copy_bytes(field.bytes, column.data.get() + row * field.bytes.size());
}

}  // namespace

Decoder::Decoder(const Dataset& dataset, std::vector<Stage> stages, std::string batch_where,
                 uint64_t seed, Compute& compute)
    : dataset_(dataset),
      source_where_("source " + dataset.format()),
      batch_where_(std::move(batch_where)),
      seed_(seed),
      compute_(compute),
      workspaces_(compute.pool().threads()) {
  for (Stage& stage : stages) add_stage(std::move(stage));
}

void Decoder::add_stage(Stage stage) {
  streams_.emplace_back(seed_, stage.stream);
  stages_.push_back(std::move(stage));
}

template <class Take>
std::unique_ptr<Failure> Decoder::run_stages(const RecordRef& ref, uint64_t position, int thread,
                                             const Take& take) {
  Record& record = workspaces_[thread].record;
  const std::string* where = &source_where_;
  try {
    record.clear();
    dataset_.source().parse(ref.bytes, record);
    for (size_t i = 0; i < stages_.size(); ++i) {
      where = &stages_[i].where;
      StageContext context{compute_.kernels(), streams_[i].substream(position)};
      stages_[i].transform(record.at(stages_[i].field), context);
    }
    where = &batch_where_;
    take(record);
    return nullptr;
  } catch (const BadRecord& bad) {
    auto failure = std::make_unique<Failure>(bad.failure(*where));
    failure->records = {dataset_.origin_of(ref.place)};
    return failure;
  }
}

std::vector<FieldSpec> Decoder::probe(std::span<const std::string> fields) {
  std::vector<std::vector<FieldSpec>> seen;
  std::unique_ptr<Failure> first_failure;
  size_t probed = 0;
  for (uint32_t file = 0; file < dataset_.names().size() && probed < kProbedRecords; ++file) {
    const auto reader = dataset_.open(file, false);
    RecordRef ref{{file}};
    for (int64_t offset = 0; ref.place.index < kProbedInEachFile && reader->read(offset, ref.bytes);
         ref.place = {file, ref.place.index + 1, offset}, ++probed) {
      auto failure = run_stages(ref, 0, 0, [&](Record& record) {
        std::vector<FieldSpec> specs;
        for (const std::string& name : fields) {
          const Field& field = record.at(name);
          field.require_numbers();
          specs.push_back({name, field.dtype, field.shape});
        }
        seen.push_back(std::move(specs));
      });
      if (!first_failure) first_failure = std::move(failure);
    }
  }
  if (!seen.empty()) {
    return *std::ranges::max_element(seen, {}, [&](const std::vector<FieldSpec>& specs) {
      return std::ranges::count(seen, specs);
    });
  }
  if (!first_failure)
    throw Error("there is no record in {}{}", dataset_.names().front(),
                dataset_.names().size() > 1 ? " or in the other files" : "");
  throw Error("none of the first records can be used. In {}: {} ({})", first_failure->where,
              first_failure->message, describe(first_failure->records.front()));
}

void Decoder::decode(std::span<RecordRef> records, uint64_t position, Batch& batch) {
  results_.resize(records.size());
  compute_.pool().split(
      std::ssize(records), kRecordGrain, [&](int64_t begin, int64_t end, int thread) {
        int64_t prefetched = begin;
        for (int64_t row = begin; row < end; ++row) {
          RecordRef& ref = records[row];
          for (; prefetched < std::min(end, row + kPrefetchedRecords); ++prefetched)
            prefetch(records[prefetched].bytes);
          dataset_.fetch(ref);
          results_[row].hash = hash64(ref.bytes);
          results_[row].failure = run_stages(ref, position + row, thread, [&](Record& record) {
            for (Batch::Column& column : batch.columns) copy_into(column, row, record);
          });
        }
      });

  batch.places.clear();
  batch.data_hash = {};
  batch.failure.reset();
  identities_.assign(1, position);
  for (size_t row = 0; row < records.size(); ++row) {
    const RecordPlace& place = batch.places.emplace_back(records[row].place);
    identities_.insert(identities_.end(),
                       {uint64_t{place.file}, static_cast<uint64_t>(place.index)});
    batch.data_hash.add(row, results_[row].hash);
    const Failure* failure = results_[row].failure.get();
    if (failure == nullptr) continue;
    // The first bad record speaks for those that fail at the same stage.
    if (!batch.failure) {
      batch.failure = *failure;
    } else if (failure->where == batch.failure->where) {
      batch.failure->records.push_back(failure->records.front());
    }
  }
  batch.cursor_hash = hash64(std::as_bytes(std::span(identities_)));
}

void Decoder::save(State& state) const {
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (!stages_[i].stream.empty()) streams_[i].save(state, "rng/" + stages_[i].stream);
  }
}

void Decoder::restore(const State& state) {
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (!stages_[i].stream.empty()) streams_[i].restore(state, "rng/" + stages_[i].stream);
  }
}

uint64_t Decoder::mix_streams_into(uint64_t hash) const {
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (!stages_[i].stream.empty()) hash = streams_[i].mixed_into(hash);
  }
  return hash;
}

}  // namespace trainback
