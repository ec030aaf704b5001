// Batches from a run file's [data] table, epoch after epoch, with an exact cursor.
//
// The cursor always holds the references of the batch that comes next. Loading that batch moves
// nothing, so a bad record leaves the state as it was; and the end of an epoch is known as its last
// batch is consumed.
#pragma once

#include <algorithm>

#include "engine/data/decoder.h"
#include "engine/data/plan.h"
#include "replay/client/skips.h"

namespace trainback {

class Pipeline {
 public:
  // `listing` is the table with the files: [data] itself, or [validation]. With `kept`, which is
  // any result of keep_batch(), it looks at no file, and each batch has to be substituted.
  Pipeline(const Settings& data, const Settings& listing, const Path& folder, uint64_t seed,
           Purpose purpose, Compute& compute, std::span<const StageType> own_stages = {},
           const State* kept = nullptr);

  // Setting up: look at the fields, add stages, and then start, once.
  std::vector<FieldSpec> probe(std::span<const std::string> fields);
  void add_stage(Stage stage) { decoder_.add_stage(std::move(stage)); }
  void start(std::span<const FieldSpec> columns);

  // With a split, each batch holds values in this process's rows only.
  void share(const ShardSplit* split) {
    decoder_.share(split);
    is_screened_ = false;
  }

  // Decodes the next batch, which is valid until this is called again.
  const Batch& load();

  // Leaves only these rows in the batch that was loaded. They keep their random numbers.
  const Batch& narrow(std::span<const size_t> rows);

  // The same as load(), but gives what is wrong with each of its bad records.
  std::vector<Failure> load_failures();

  std::vector<size_t> bad_rows() const;  // Of the batch that was loaded.

  // One field of one of its rows, for people to look at.
  std::optional<Entry> show(size_t row, const std::string& field) {
    return decoder_.as_far_as_possible(next_[place_in_next(row)], field);
  }

  // Whether `skip_records` leaves nothing of the next batch.
  bool next_is_left_out();
  const Skips& skips() const { return skips_; }

  // For a bundle: the batch that was loaded, to which keep_cursor() adds after advance().
  State keep_batch();
  void keep_cursor(State& kept) const;
  void substitute(const State& kept);  // Makes that the next batch.

  // While the result lives, idle threads find the records of the batch after the one that was
  // loaded. From then on, there is no cursor to save until advance() or restore().
  [[nodiscard]] ThreadPool::IdleWork gather_meanwhile();

  // Consumes that batch. Returns whether it was the last of its epoch.
  bool advance();

  // Starts a new epoch, wherever it was.
  void rewind();

  const Batch& last_loaded() const { return batch_; }
  const Dataset& dataset() const { return dataset_; }
  int64_t batch_size() const { return plan_.batch_size; }
  int64_t epoch() const { return epoch_; }  // Of the next batch, from 0.
  int64_t batch_in_epoch() const { return batch_in_epoch_; }
  int64_t count_batches_in_epoch() const;  // Reads every file.
  double estimate_batches_in_epoch() const;

  bool has_files() const { return !kept_; }
  bool endless() const { return plan_.endless; }
  bool masks(const std::string& field) const { return std::ranges::count(plan_.masked, field) > 0; }
  bool orders_by_content() const { return plan_.by_content; }

  // Whether it looks for bad records, and does not just fail on them.
  bool screens_records() const { return plan_.skips_bad_records || purpose_ == Purpose::kSurvey; }
  int64_t skipped_count() const { return skipped_count_; }
  // What is wrong with the first bad record that this process has passed over.
  const std::optional<Failure>& first_skipped() const { return first_skipped_; }
  // The bad records that were passed over for the batch that advance() consumed, or that ended its
  // epoch.
  const std::vector<RecordOrigin>& just_skipped() const { return just_skipped_; }

  void use_index(const Path& folder, bool writable) { dataset_.use_index(folder, writable); }

  void save(State& state) const;
  void restore(const State& state);
  uint64_t hash_streams() const;

 private:
  // What stands in for the order when there are no files.
  struct Kept {
    State step;
    State cursor;               // Only passed on.
    std::vector<int64_t> rows;  // These two have one for each of next_.
    std::vector<uint64_t> hash_masks;
  };

  // The start of the batch after the next. In lines of its own, since other threads write it.
  struct alignas(64) Gathered {
    std::vector<RecordRef> records;  // Those past `count` only lend their memory.
    size_t count = 0;
    bool is_begun = false;
    bool is_all = false;  // The epoch has no more.
    std::exception_ptr error;
  };

  bool is_left_out(const RecordRef& record) const;
  std::vector<size_t> wanted_in_next() const;
  void decode_chosen(std::vector<size_t> chosen);
  size_t place_in_next(size_t row) const { return chosen_ ? (*chosen_)[row] : row; }
  uint64_t hash_of_row(size_t row) const;
  std::vector<FieldSpec> kept_fields(std::span<const std::string> fields) const;
  void restore_kept(const State& state);
  bool advance_kept();
  bool gather();
  bool gather_slice() noexcept;
  size_t fill(std::vector<RecordRef>& records, size_t row, size_t end);
  void fill_from(size_t row);
  void replace_bad_records();
  void count_skipped();
  std::vector<RecordOrigin> skipped_for_next() const;
  void fetch_after_restore();

  Compute& compute_;
  Purpose purpose_;
  Dataset dataset_;
  PipelinePlan plan_;
  mutable Decoder decoder_;  // Counting an epoch needs its workspace.
  Order order_;
  Batch batch_;
  std::vector<RecordRef> next_;
  Gathered gathered_;
  int64_t epoch_ = 0;
  int64_t batch_in_epoch_ = 0;
  uint64_t position_ = 0;  // Records consumed in all epochs.
  bool restored_ = false;  // And nothing has been read since.
  mutable std::optional<double> estimated_records_;
  mutable std::optional<int64_t> batches_in_epoch_;
  Skips skips_;
  std::optional<std::vector<size_t>> chosen_;  // Of next_, if batch_ is not all of it.
  std::optional<Kept> kept_;

  // To skip bad records, the next batch is decoded as it is gathered.
  Batch screened_;
  bool is_screened_ = false;
  std::vector<RecordRef> skipped_for_next_;
  std::vector<RecordOrigin> just_skipped_;
  int64_t skipped_count_ = 0;
  std::optional<Failure> first_skipped_;
};

}  // namespace trainback
