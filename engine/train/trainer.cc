#include "engine/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/stopwatch.h"
#include "engine/model/pytorch_layout.h"
#include "engine/train/step_probe.h"
#include "snapshot/state/state.h"

namespace trainback {
namespace {

constexpr Limits<int64_t> kShards{1, 65536};
constexpr const char* kSkippedInValidation = "metrics/validation/skipped";

const Settings& checked(const Settings& settings) {
  settings.allow({"seed", "epochs", "steps", "shards", "data", "validation", "model", "optimizer",
                  "snapshot", "edition"});
  if (!settings.has("epochs") && !settings.has("steps")) {
    settings.fail("", "say how long to train, with `epochs` or `steps` before the first table");
  }
  if (settings.has("validation"))
    settings.table("validation").allow({"files", "fields", "sources", "pipeline"});
  return settings;
}

std::optional<int64_t> optional_count(const Settings& settings, std::string_view key) {
  return settings.has(key) ? std::optional(settings.integer(key, {0})) : std::nullopt;
}

Cadence read_cadence(const Settings& settings) {
  if (!settings.has("snapshot")) return {};
  const Settings snapshot = settings.table("snapshot");
  snapshot.allow({"every", "seconds", "keep", "budget"});
  Cadence cadence{.every = snapshot.integer("every", {1}, 0),
                  .seconds = snapshot.number("seconds", {1e-3, 1e9}, 0),
                  .keep = snapshot.integer("keep", {1}, 0)};
  if (!snapshot.has_text("budget")) {
    cadence.budget = snapshot.integer("budget", {1}, 0);
    return cadence;
  }
  try {
    cadence.budget = parse_byte_count(snapshot.text("budget"));
  } catch (const Error& error) {
    snapshot.fail("budget", error.what());
  }
  return cadence;
}

void save_score(State& state, const std::string& path, const Score& score, bool incidental) {
  state.put_scalar(path + "/loss_sum", score.loss).incidental = incidental;
  state.put_scalar(path + "/hits", score.hits).incidental = incidental;
  state.put_scalar(path + "/items", score.items).incidental = incidental;
}

Score restore_score(const State& state, const std::string& path) {
  return {state.scalar<double>(path + "/loss_sum"), state.count(path + "/hits"),
          state.count(path + "/items")};
}

// The records that brought a NaN or an infinity with them.
std::vector<RecordOrigin> non_finite_records(const Batch& batch, const Dataset& dataset,
                                             const std::optional<ShardSplit>& split) {
  const Stretch own =
      split ? split->rows_of(split->team.rank(), batch.rows()) : Stretch{0, batch.rows()};
  Packer rows;
  for (int64_t row = own.first; row < own.end; ++row) {
    const bool bad = std::ranges::any_of(batch.columns, [row](const Batch::Column& column) {
      const int64_t size = element_count(column.spec.shape);
      const std::span values(column.floats() + row * size, size);
      return !std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
    });
    if (bad) rows.add(row);
  }
  std::vector<RecordOrigin> found;
  for (const Buffer& part :
       split ? split->team.all_gather(rows.bytes) : std::vector<Buffer>{rows.bytes}) {
    for (Unpacker bad = unpack_message(part); !bad.empty();) {
      found.push_back(dataset.origin_of(batch.places.at(bad.take<int64_t>())));
    }
  }
  return found;
}

// Training does not read these, so nothing else would notice before validation.
std::optional<Failure> check_running_statistics(const Graph& graph) {
  std::vector<float> room;
  const std::span<const float> all = graph.compute().read(graph.running_values(), room);
  for (const Parameter& parameter : graph.parameters()) {
    if (!parameter.running) continue;
    for (const float value : all.subspan(parameter.offset, parameter.size())) {
      if (!std::isfinite(value))
        return non_finite_failure("forward " + parameter.name, parameter.name, value);
    }
  }
  return std::nullopt;
}

}  // namespace

// The temporary sets the mode for the whole of the other constructor.
Trainer::Trainer(const RunFile& run_file, const Path& folder, const TrainerOptions& options)
    : Trainer(checked(run_file.settings()), folder, options, StandardFloatMode()) {}

Trainer::Trainer(const Settings& settings, const Path& folder, const TrainerOptions& options,
                 const StandardFloatMode& /*mode*/)
    : seed_(settings.integer("seed", {}, 0)),
      epochs_(optional_count(settings, "epochs")),
      max_steps_(optional_count(settings, "steps")),
      cadence_(read_cadence(settings)),
      compute_(options.compute),
      training_(settings.table("data"), settings.table("data"), folder, seed_, Purpose::kTraining,
                compute_, options.stages, options.kept),
      model_(settings.table("model"), training_, compute_,
             {seed_, settings.integer("shards", kShards, 1), options.layers}),
      optimizer_(settings.table("optimizer"), model_.graph(), compute_,
                 [this] { return count_total_steps(); }) {
  if (const Settings model = settings.table("model"); model.has("init"))
    init_file_ = folder / model.text("init");
  if (training_.endless() && !max_steps_) {
    settings.fail("epochs",
                  "an epoch never ends, since repeat has no count; remove repeat, as `epochs` "
                  "repeats the data, or give `steps`");
  }
  model_.attach(training_);
  // A bundle holds validation records only if they are what fails.
  const State kept = options.kept != nullptr ? subtree(*options.kept, "validation/") : State();
  if (settings.has("validation") && (options.kept == nullptr || !kept.entries().empty())) {
    Pipeline& validation = validation_.emplace(
        settings.table("data"), settings.table("validation"), folder, seed_, Purpose::kValidation,
        compute_, options.stages, options.kept != nullptr ? &kept : nullptr);
    model_.attach(validation);
    model_.require_same_fields(validation, settings.table("validation"));
  }
  if (options.kept == nullptr) check_skips(settings.table("data"));
}

void Trainer::check_skips(const Settings& data) const {
  if (training_.skips().records.empty()) return;
  const std::vector<std::string> names = file_names();
  for (const RecordOrigin& record : training_.skips().records) {
    if (std::ranges::binary_search(names, record.file)) continue;
    data.fail("skip_records", fmt::format(R"(the data has no file "{}"; one of its files is "{}")",
                                          record.file, names.front()));
  }
}

void Trainer::initialize(const Notify& notify) {
  const StandardFloatMode mode;
  model_.graph().initialize();
  if (!init_file_.empty()) load_weights(init_file_, model_.graph(), notify);
  optimizer_.initialize();
}

void Trainer::share_with(Team* team) {
  if (team != nullptr && team->size() > model_.shards()) {
    throw Error(
        "{0} processes cannot share shards = {1}: start no more than {1}, or train with `--set "
        "shards={0}` or more. That number is part of a run, since it changes the bits",
        team->size(), model_.shards());
  }
  split_.reset();
  const ShardSplit* split =
      team != nullptr ? &split_.emplace(ShardSplit{*team, model_.shards()}) : nullptr;
  training_.share(split);
  if (validation_) validation_->share(split);
  model_.share(split);
}

void Trainer::use_index_in(const Path& run, bool writable) {
  training_.use_index(run / "index", writable);
}

int64_t Trainer::count_total_steps() const {
  int64_t steps = std::numeric_limits<int64_t>::max();
  int64_t in_epochs = 0;
  if (epochs_ && !__builtin_mul_overflow(*epochs_, training_.count_batches_in_epoch(), &in_epochs))
    steps = in_epochs;
  return std::min(steps, max_steps_.value_or(steps));
}

double Trainer::estimate_total_steps() const {
  const auto done = static_cast<double>(optimizer_.steps());
  const double per_epoch = epoch() > 0 ? (done - static_cast<double>(training_.batch_in_epoch())) /
                                             static_cast<double>(epoch())
                                       : std::ceil(training_.estimate_batches_in_epoch());
  const double by_epochs = epochs_ ? per_epoch * static_cast<double>(*epochs_) : INFINITY;
  return std::max(done,
                  max_steps_ ? std::min(by_epochs, static_cast<double>(*max_steps_)) : by_epochs);
}

bool Trainer::finished() const {
  return (epochs_ && epoch() >= *epochs_) || (max_steps_ && optimizer_.steps() >= *max_steps_);
}

void Trainer::prepare_step(const StepOptions& options) {
  options_ = options;
  model_.graph().set_probe(options.probe);
}

bool Trainer::pass_over_batches() {
  const int64_t first_epoch = epoch();
  bool moved = false;
  if (options_.batch != nullptr) {
    training_.substitute(*options_.batch);
  } else if (!training_.has_files()) {
    throw Error("the bundle lacks the batch of step {}", optimizer_.steps());
  } else {
    for (int64_t left = training_.skips().batches_before(optimizer_.steps());
         !finished() && (left > 0 || training_.next_is_left_out()); --left) {
      training_.advance();
      moved = true;
      if (left <= 0 && epoch() > first_epoch + 1) throw Error("skip_records leaves no record");
    }
  }
  if (epoch() != first_epoch) epoch_score_ = {};
  return moved;
}

StepReport Trainer::step() {
  const StandardFloatMode mode;
  const bool moved = pass_over_batches();
  if (moved && finished()) return {};
  const Batch& batch = training_.load();
  if (options_.rows) training_.narrow(*options_.rows);
  StepReport report{.entry = {.data = batch.data_hash, .cursor = batch.cursor_hash},
                    .failure = batch.failure,
                    .state_intact = batch.failure && !moved && !options_.keep_batch};
  if (options_.keep_batch) report.batch = training_.keep_batch();
  if (!report.failure && batch.rows() > 0) {
    // A debugger looks into the pipeline during the step and after it.
    const bool is_plain = !options_.probe && !options_.batch && !options_.rows;
    report.failure =
        is_plain ? train_and_gather(batch, report.entry) : train_on(batch, report.entry);
    if (report.failure)
      report.failure->records = non_finite_records(batch, training_.dataset(), split_);
  }
  if (!report.failure) {
    finish_step(report);
  } else if (report.batch) {
    training_.advance();  // With the cause fixed, the step needs somewhere to end.
  }
  if (report.batch) training_.keep_cursor(*report.batch);
  prepare_step({});
  return report;
}

void Trainer::finish_step(StepReport& report) {
  const bool epoch_ended = training_.advance();
  report.entry.rng = model_.graph().mix_streams_into(training_.hash_streams());
  report.entry.skipped = training_.just_skipped();
  if (!epoch_ended && !finished()) return;
  if (validation_) {
    const Stopwatch watch;
    report.failure = validate(*validation_, report.batch);
    report.untimed_seconds = watch.seconds();
  }
  report.entry.metrics = metrics();
}

std::optional<Failure> Trainer::train_and_gather(const Batch& batch, JournalEntry& entry) {
  const ThreadPool::IdleWork gathering = training_.gather_meanwhile();
  return train_on(batch, entry);
}

std::optional<Failure> Trainer::train_on(const Batch& batch, JournalEntry& entry) {
  Probe* const probe = options_.probe;
  if (probe != nullptr) show_batch(*probe, batch);
  const Score score = model_.differentiate(batch);
  if (!std::isfinite(score.loss)) {
    return non_finite_failure(fmt::format("loss {}", model_.loss().name()), "the loss", score.loss);
  }
  if (auto failure = check_running_statistics(model_.graph())) return failure;
  if (auto failure = probe != nullptr ? update_probed(*probe, model_, optimizer_)
                                      : optimizer_.step(model_.gradients())) {
    return failure;
  }
  if (training_.batch_in_epoch() == 0) epoch_score_ = {};
  epoch_score_ += score;
  entry.loss = score.mean_loss();
  entry.update = optimizer_.weights_hash();
  return std::nullopt;
}

std::optional<Failure> Trainer::validate(Pipeline& validation, std::optional<State>& kept) {
  if (options_.batch != nullptr) {
    const State given = subtree(*options_.batch, "validation/");
    if (given.entries().empty()) return std::nullopt;
    validation.substitute(given);
  }
  Score total;
  const int64_t skipped_before = validation.skipped_count();
  validation.rewind();
  do {
    const Batch& batch = validation.load();
    if (std::optional<Failure> failure = batch.failure) {
      failure->where = "validation " + failure->where;
      if (kept) {
        validation.narrow(validation.bad_rows());
        add_subtree(*kept, "validation/", validation.keep_batch());
      }
      return failure;
    }
    if (batch.rows() > 0) total += model_.evaluate(batch);
  } while (!validation.advance());
  validation_score_ = total;
  skipped_in_validation_ = validation.skipped_count() - skipped_before;
  return std::nullopt;
}

std::optional<JournalEntry> Trainer::step_data_only() {
  if (!training_.skips().empty()) return std::nullopt;  // Those go by the optimizer's count.
  const Batch& batch = training_.load();
  const JournalEntry entry{.data = batch.data_hash, .cursor = batch.cursor_hash};
  training_.advance();
  return entry;
}

Metrics Trainer::metrics() const {
  Metrics result;
  const auto add = [&](const std::string& prefix, const Score& score) {
    if (score.items == 0) return;
    result[prefix + "loss"] = score.mean_loss();
    if (model_.loss().has_accuracy()) result[prefix + "accuracy"] = score.accuracy();
  };
  add("", epoch_score_);
  add("val_", validation_score_);
  if (training_.skipped_count() > 0)
    result["skipped_records"] = static_cast<double>(training_.skipped_count());
  if (skipped_in_validation_ > 0)
    result["val_skipped_records"] = static_cast<double>(skipped_in_validation_);
  return result;
}

std::vector<RecordOrigin> Trainer::last_batch() const {
  std::vector<RecordOrigin> records;
  for (const RecordPlace& place : training_.last_loaded().places) {
    records.push_back(training_.dataset().origin_of(place));
  }
  return records;
}

State Trainer::save(PendingCopies* late) {
  State state;
  training_.save(state);
  model_.graph().save(state, late);
  optimizer_.save(state, late);
  save_score(state, "metrics/epoch", epoch_score_, false);
  // Validation only looks on: with it or without, a run has the same digests.
  save_score(state, "metrics/validation", validation_score_, true);
  if (skipped_in_validation_ > 0)
    state.put_scalar(kSkippedInValidation, skipped_in_validation_).incidental = true;
  return state;
}

void Trainer::restore(const State& state) {
  training_.restore(state);
  model_.graph().restore(state);
  optimizer_.restore(state);
  epoch_score_ = restore_score(state, "metrics/epoch");
  validation_score_ = restore_score(state, "metrics/validation");
  skipped_in_validation_ =
      state.entries().contains(kSkippedInValidation) ? state.count(kSkippedInValidation) : 0;
}

std::vector<std::string> Trainer::file_names() const {
  std::set<std::string> names;
  const auto add = [&](const Dataset& dataset) {
    for (std::string& name : dataset.all_files()) names.insert(std::move(name));
  };
  add(training_.dataset());
  if (validation_) add(validation_->dataset());
  return {names.begin(), names.end()};
}

}  // namespace trainback
