#include "engine/data/plan.h"

#include <fmt/core.h>

#include <array>
#include <map>

#include "engine/data/order/file_order.h"
#include "engine/data/order/shuffle.h"

namespace trainback {
namespace {

struct Operation {
  std::string_view name;
  Transform (*make)(const Settings&) = nullptr;  // For the stages that change a field.
  bool random = false;
};

constexpr std::array<Operation, 8> kOperations{{
    {"shuffle_files"},
    {"interleave"},
    {"shuffle"},
    {"batch"},
    {"decode_raw", make_decode_raw},
    {"reshape", make_reshape},
    {"rescale", make_rescale},
    {"random_flip", make_random_flip, true},
}};

constexpr Limits<int64_t> kCycle{1, 512};  // Each is an open file.

class Planner {
 public:
  Planner(const Dataset& dataset, uint64_t seed, Purpose purpose)
      : dataset_(dataset), seed_(seed), training_(purpose == Purpose::kTraining) {}

  void add(const Settings& table, size_t position) {
    const Operation& operation = table.pick("op", kOperations);
    const Settings settings = table.also_allowing({"op"});
    const std::string where = fmt::format("pipeline[{}] {}", position, operation.name);
    // Numbered by kind and not by position, so that adding a stage disturbs no other's stream.
    const int ordinal = seen_[operation.name]++;
    const std::string name = fmt::format("data/{}_{}", operation.name, ordinal);
    if (plan_.batch_size > 0) settings.fail("op", "batch must be the last stage");
    if (operation.make != nullptr) {
      Transform transform = operation.make(settings.also_allowing({"field"}));
      const std::string field = settings.text("field");
      if (operation.random && !training_) return;
      plan_.stages.push_back({fmt::format("{}({})", where, field), field, std::move(transform),
                              operation.random ? name : ""});
    } else if (operation.name == "shuffle") {
      settings.allow({"buffer"});
      const int64_t capacity = settings.integer("buffer", {1});
      start_order();
      if (!training_) return;
      plan_.order =
          std::make_unique<Shuffle>(std::move(plan_.order), dataset_, capacity, seed_, name);
    } else if (operation.name == "batch") {
      settings.allow({"size", "drop_remainder"});
      plan_.batch_size = settings.integer("size", kSize);
      plan_.drop_remainder = settings.flag("drop_remainder", false) && training_;
      plan_.batch_where = where;
    } else {
      if (ordinal > 0 || plan_.order) {
        settings.fail("op", fmt::format("{} works on files, so it comes once, before any shuffle",
                                        operation.name));
      }
      add_file_stage(operation.name, settings);
    }
  }

  PipelinePlan finish() {
    start_order();
    return std::move(plan_);
  }

 private:
  void add_file_stage(std::string_view name, const Settings& settings) {
    if (name == "interleave") {
      settings.allow({"cycle", "block"});
      files_.cycle = settings.integer("cycle", kCycle);
      files_.block = settings.integer("block", kSize, 1);
      return;
    }
    settings.allow({});
    if (training_) files_.shuffle = Stream(seed_, "data/shuffle_files");
  }

  void start_order() {
    if (!plan_.order) plan_.order = std::make_unique<FileOrder>(dataset_, files_);
  }

  const Dataset& dataset_;
  uint64_t seed_;
  bool training_;
  FileOrder::Options files_;
  std::map<std::string_view, int> seen_;
  PipelinePlan plan_;
};

}  // namespace

PipelinePlan plan_pipeline(const Settings& data, const Dataset& dataset, uint64_t seed,
                           Purpose purpose) {
  Planner planner(dataset, seed, purpose);
  size_t position = 0;
  for (const Settings& stage : data.tables("pipeline")) planner.add(stage, position++);
  PipelinePlan plan = planner.finish();
  if (plan.batch_size == 0) {
    data.fail("pipeline",
              R"(it must end with a batch stage, such as { op = "batch", size = 128 })");
  }
  return plan;
}

}  // namespace trainback
