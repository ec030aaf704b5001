#include "engine/data/decoder.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/hash.h"
#include "engine/data/order/by_content.h"
#include "engine/kernels/lookahead.h"

namespace trainback {
namespace {

constexpr int64_t kRecordGrain = 8;
constexpr int64_t kPrefetchedRecords = 4;

// A record has waited in the shuffle buffer long enough to have left the cache. Unless this is
// inlined, GCC takes it for a function with no effect, and drops the call.
__attribute__((always_inline)) inline void prefetch(Bytes bytes) {
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < std::min(bytes.size(), 32 * kLine); at += kLine)
    __builtin_prefetch(&bytes[at]);
}

const Field& copy_into(Batch::Column& column, int64_t row, Record& record) {
  const FieldSpec& spec = column.spec;
  const Field& field = record.at(spec.name);
  field.require_numbers();
  if (field.shape != spec.shape || field.dtype != spec.dtype) {
    throw BadRecord(field.shape != spec.shape ? FailureKind::kShape : FailureKind::kData,
                    fmt::format("{} is not as in the other records", spec.name),
                    describe(spec.dtype, spec.shape), describe(field.dtype, field.shape));
  }
  copy_bytes(field.bytes, column.data.get() + row * field.bytes.size());
  return field;
}

}  // namespace

Decoder::Decoder(const Dataset& dataset, DecoderPlan plan, uint64_t seed, Compute& compute)
    : dataset_(dataset),
      plan_(std::move(plan)),
      seed_(seed),
      compute_(compute),
      workspaces_(compute.pool().threads()) {
  for (const Stage& stage : plan_.stages) streams_.emplace_back(seed_, stage.stream);
}

void Decoder::add_stage(Stage stage) {
  streams_.emplace_back(seed_, stage.stream);
  plan_.stages.push_back(std::move(stage));
}

size_t Decoder::parse(const RecordRef& ref, size_t part, Record& record) const {
  if (ref.damage) throw BadRecord(*ref.damage);
  if (ref.by_value) {
    unpack_fields(ref.bytes, record);
    return plan_.packed_stages;
  }
  dataset_.parts()[part].source->parse(ref.bytes, record);
  return 0;
}

void Decoder::apply(size_t stage, size_t part, uint64_t position, Record& record) const {
  const Stage& chosen = plan_.stages[stage];
  if (chosen.source.value_or(part) != part) return;
  StageContext context{compute_.kernels(), streams_[stage].substream(position)};
  chosen.transform(record.at(chosen.field), context);
}

template <class Take>
Decoder::Result Decoder::run_stages(RecordRef& ref, uint64_t position, int thread,
                                    const Take& take) {
  Record& record = workspaces_[thread].record;
  const size_t part = dataset_.part_of(ref.place.file);
  const std::string* where = &dataset_.parts()[part].where;
  const bool caching = plan_.cached_stages && !ref.by_value;
  Result result;
  size_t done = 0;
  const auto run_up_to = [&](size_t end) {
    for (; done < end; ++done) {
      where = &plan_.stages[done].where;
      apply(done, part, position, record);
    }
  };
  try {
    record.clear();
    if (const FieldCache::Entry* cached = caching ? cache_.find(ref.place) : nullptr) {
      result.hash = cached->hash;
      unpack_fields(cached->fields, record);
      done = *plan_.cached_stages;
    } else {
      dataset_.fetch(ref);
      result.hash = ref.hash();
      done = parse(ref, part, record);
      if (caching) {
        run_up_to(*plan_.cached_stages);
        cache_.add(ref.place, result.hash, record);
      }
    }
    run_up_to(plan_.stages.size());
    where = &plan_.batch_where;
    take(record);
  } catch (const BadRecord& bad) {
    result.failure = std::make_unique<Failure>(bad.failure(*where));
    for (const RecordPlace& place : places_of(ref))
      result.failure->records.push_back(dataset_.origin_of(place));
  }
  return result;
}

std::vector<RecordPlace> Decoder::places_of(const RecordRef& ref) const try {
  if (!ref.by_value) return {ref.place};
  Record row;
  unpack_fields(ref.bytes, row);
  std::vector<RecordPlace> places;
  for (Bytes rest = row.at(kPackedFrom).bytes; rest.size() >= 24; rest = rest.subspan(24)) {
    const auto [file, index, offset] = load<std::array<int64_t, 3>>(rest.data());
    if (file >= 0 && file < std::ssize(dataset_.names()))
      places.push_back({static_cast<uint32_t>(file), index, offset});
  }
  if (places.empty()) places.push_back(ref.place);
  return places;
} catch (const BadRecord&) {
  return {ref.place};  // A stranger's packed row need not say what it was packed from.
}

const Field& Decoder::inspect(RecordRef& ref, const std::string& field, size_t stages) {
  Record& record = workspaces_.front().record;
  const size_t part = dataset_.part_of(ref.place.file);
  record.clear();
  dataset_.fetch(ref);
  for (size_t stage = parse(ref, part, record); stage < stages; ++stage) {
    if (plan_.stages[stage].field == field) apply(stage, part, 0, record);
  }
  return record.at(field);
}

std::optional<Entry> Decoder::as_far_as_possible(RecordRef& ref, const std::string& field) {
  const auto random = std::ranges::find_if(plan_.stages, [&](const Stage& stage) {
    return stage.field == field && !stage.stream.empty();
  });
  for (auto stages = random - plan_.stages.begin(); stages >= 0; --stages) {
    try {
      const Field& found = inspect(ref, field, stages);
      if (found.strings) break;
      const auto copy = std::make_shared<const Buffer>(found.bytes.begin(), found.bytes.end());
      return Entry{found.dtype, found.shape, *copy, copy};
    } catch (const BadRecord&) {
      continue;
    }
  }
  return std::nullopt;
}

std::vector<FieldSpec> Decoder::probe(std::span<RecordRef> records,
                                      std::span<const std::string> fields) {
  std::vector<std::vector<FieldSpec>> seen;
  std::unique_ptr<Failure> first_failure;
  for (RecordRef& ref : records) {
    Result result = run_stages(ref, 0, 0, [&](Record& record) {
      std::vector<FieldSpec> specs;
      for (const std::string& name : fields) {
        const Field& field = record.at(name);
        field.require_numbers();
        specs.push_back({name, field.dtype, field.shape});
      }
      seen.push_back(std::move(specs));
    });
    if (!first_failure) first_failure = std::move(result.failure);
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

void Decoder::decode(std::span<RecordRef> records, uint64_t position, Batch& batch,
                     std::span<const int64_t> rows) {
  results_.resize(records.size());
  const int64_t count = std::ssize(records);
  const Stretch own =
      split_ != nullptr ? split_->rows_of(split_->team.rank(), count) : Stretch{0, count};
  compute_.pool().split(own.size(), kRecordGrain, [&](int64_t begin, int64_t end, int thread) {
    begin += own.first;
    end += own.first;
    int64_t prefetched = begin;
    for (int64_t row = begin; row < end; ++row) {
      RecordRef& ref = records[row];
      // Past `end`, another thread may be reading a record in.
      for (; prefetched < std::min(end, row + kPrefetchedRecords); ++prefetched)
        prefetch(records[prefetched].bytes);
      for (const Batch::Column& column : batch.columns) {
        const size_t bytes = column.spec.bytes();
        fetch_for_writing(column.data.get() + row * bytes, bytes);
      }
      const uint64_t in_stream = position + (rows.empty() ? row : rows[row]);
      int64_t padding = 0;
      results_[row] = run_stages(ref, in_stream, thread, [&](Record& record) {
        for (Batch::Column& column : batch.columns)
          padding = copy_into(column, row, record).padding;
      });
      results_[row].padding = padding;
    }
  });
  if (split_ != nullptr) gather_results(*split_);

  batch.places.clear();
  batch.padding.clear();
  batch.data_hash = {};
  batch.failure.reset();
  identities_.assign(1, position);
  for (size_t row = 0; row < records.size(); ++row) {
    const RecordPlace& place = batch.places.emplace_back(records[row].place);
    identities_.insert(identities_.end(),
                       {uint64_t{place.file}, static_cast<uint64_t>(place.index)});
    batch.data_hash.add(row, results_[row].hash);
    batch.padding.push_back(results_[row].padding);
    const Failure* failure = results_[row].failure.get();
    if (failure == nullptr) continue;
    // The first bad record speaks for those that fail at the same stage.
    if (!batch.failure) {
      batch.failure = *failure;
    } else if (failure->where == batch.failure->where) {
      std::ranges::copy(failure->records, std::back_inserter(batch.failure->records));
    }
  }
  batch.cursor_hash = hash64(std::as_bytes(std::span(identities_)));
}

void Decoder::save(State& state) const {
  for (size_t i = 0; i < plan_.stages.size(); ++i) {
    if (!plan_.stages[i].stream.empty()) streams_[i].save(state, "rng/" + plan_.stages[i].stream);
  }
}

void Decoder::restore(const State& state) {
  for (size_t i = 0; i < plan_.stages.size(); ++i) {
    if (!plan_.stages[i].stream.empty())
      streams_[i].restore(state, "rng/" + plan_.stages[i].stream);
  }
}

uint64_t Decoder::mix_streams_into(uint64_t hash) const {
  for (size_t i = 0; i < plan_.stages.size(); ++i) {
    if (!plan_.stages[i].stream.empty()) hash = streams_[i].mixed_into(hash);
  }
  return hash;
}

}  // namespace trainback
