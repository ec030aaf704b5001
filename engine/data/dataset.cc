#include "engine/data/dataset.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace trainback {
namespace {

constexpr uint64_t kMaxKeptFiles = uint64_t{1} << 24;

class AbsentSource : public Source {
 public:
  AbsentSource() : Source({}, {}) {}

  std::unique_ptr<RecordReader> open(size_t, const ReadOptions&) const override {
    refuse_record("the record is empty", "fields", "none");
  }
};

}  // namespace

std::vector<SourceSettings> list_sources(const Settings& data, const Settings& listing,
                                         const Path& folder) {
  const Settings& mix = listing.has("sources") ? listing : data;
  const Settings whole = data.also_allowing({"on_bad_record", "skip_records", "skip_steps"});
  const std::vector<Settings> training =
      data.has("sources") ? data.tables("sources") : std::vector{data};
  if (!mix.has("sources")) return {{whole, listing, folder, training}};
  if (data.has("sources")) whole.allow({"sources", "pipeline"});
  std::vector<SourceSettings> sources;
  for (const Settings& table : mix.tables("sources")) {
    const Settings source = table.also_allowing({"weight"});
    // Validation files are then of the first source's kind.
    if (!listing.has("sources")) return {{source, listing, folder, training}};
    sources.push_back({source, source, folder, training});
  }
  if (sources.empty()) mix.fail("sources", "the list is empty");
  return sources;
}

Dataset::Dataset(const Settings& data, const Settings& listing, const Path& folder,
                 const std::optional<std::vector<uint32_t>>& kept_counts)
    : folder_(folder) {
  for (const SourceSettings& settings : list_sources(data, listing, folder)) {
    const size_t number = parts_.size();
    Part& part = parts_.emplace_back(
        Part{kept_counts ? std::make_unique<AbsentSource>() : make_source(settings)});
    const std::vector<std::string>& names = part.source->names();
    part.where = "source " + settings.data.text("format");
    part.first = names_.size();
    part.count = names.size();
    names_.insert(names_.end(), names.begin(), names.end());
    if (!kept_counts) continue;
    if (number >= kept_counts->size() || names_.size() + (*kept_counts)[number] > kMaxKeptFiles)
      throw Damage("the bundle's files do not fit the sources of its run file");
    part.count = (*kept_counts)[number];
    names_.resize(names_.size() + part.count);
  }
}

void Dataset::name_file(uint32_t file, std::string name) {
  if (file >= names_.size()) throw Damage("the bundle names a file that its dataset cannot have");
  names_[file] = std::move(name);
}

std::vector<std::string> Dataset::all_files() const {
  std::vector<std::string> files = names_;
  for (const Part& part : parts_) {
    for (std::string& name : part.source->companions()) files.push_back(std::move(name));
  }
  return files;
}

DirectReader Dataset::reader_for(uint32_t file, bool in_order) const {
  const Part& part = parts_[part_of(file)];
  return {*part.source, file - part.first, {in_order, &index_}};
}

std::unique_ptr<FileReader> Dataset::open(const RecordPlace& start, const ReadAhead& ahead) const {
  if (is_one_record(start.file)) return refer_to_whole_file();
  auto reader = std::make_unique<DirectReader>(reader_for(start.file, true));
  if (ahead.chunks == 0) return reader;
  return read_ahead(std::move(reader), start, ahead);
}

void Dataset::fetch_slow(std::vector<RecordRef*> records, ThreadPool& pool) const {
  std::erase_if(records, [&](const RecordRef* record) {
    return record->fetched() || is_one_record(record->place.file);
  });
  std::ranges::sort(records, {}, [](const RecordRef* record) {
    return std::pair(record->place.file, record->place.index);
  });
  std::vector<size_t> starts;
  for (size_t i = 0; i <= records.size(); ++i) {
    if (i == 0 || i == records.size() || records[i]->place.file != records[i - 1]->place.file)
      starts.push_back(i);
  }
  pool.run(std::ssize(starts) - 1, [&](int64_t run, int) {
    DirectReader reader = reader_for(records[starts[run]]->place.file, true);
    if (!reader.seeks_slowly()) return;
    for (size_t i = starts[run]; i < starts[run + 1]; ++i) reader.fetch(*records[i]);
  });
}

int64_t Dataset::count_records() const {
  int64_t count = 0;
  RecordRef record;
  for (uint32_t file = 0; file < names_.size(); ++file) {
    RecordPlace next{file};
    for (const auto reader = open(next); reader->read(next, record);) ++count;
  }
  return count;
}

// From the spacing of each source's first records, and so too low for compressed files.
double Dataset::estimate_records() const {
  constexpr int64_t kMeasured = 64;
  double records = 0;
  for (const Part& part : parts_) {
    RecordPlace next{part.first};
    RecordRef record;
    const auto reader = open(next);
    while (next.index < kMeasured && reader->read(next, record)) continue;
    if (next.index < kMeasured) {
      records += static_cast<double>(next.index * part.count);
      continue;
    }
    double bytes = 0;
    for (const std::string& name : part.source->names())
      bytes += static_cast<double>(InputFile(folder_ / name).size());
    records += bytes * (kMeasured - 1) / static_cast<double>(record.place.offset + 1);
  }
  return records;
}

}  // namespace trainback
