#include "engine/data/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "engine/data/order/by_content.h"
#include "engine/data/order/counted.h"
#include "engine/data/order/file_order.h"
#include "engine/data/order/mix.h"
#include "engine/data/order/shuffle.h"

namespace trainback {
namespace {

constexpr Limits<int64_t> kCycle{1, 512};  // Each is an open file.
constexpr std::array<std::string_view, 2> kPolicies{"fail", "skip"};

// The stages after it, and the batch, trust a field's shape.
StageType::Make checking_shapes(std::string_view name, const StageType::Make& make) {
  if (!make) return {};
  return [name, make](const Settings& settings) -> Transform {
    return [name = std::string(name), transform = make(settings)](Field& field,
                                                                  StageContext& context) {
      transform(field, context);
      if (field.strings || element_count(field.shape) * size_of(field.dtype) == field.bytes.size())
        return;
      throw Error("the stage {} left {} as {} with {} bytes; it has to set the field's shape", name,
                  field.name, describe(field.dtype, field.shape), field.bytes.size());
    };
  };
}

// Those without a way to make them are not field stages.
std::vector<StageType> stage_types(std::span<const StageType> own) {
  std::vector<StageType> types{
      {"shuffle_files"},
      {"interleave"},
      {"shuffle"},
      {"repeat"},
      {"take"},
      {"skip"},
      {"filter"},
      {"pack"},
      {"cache"},
      {"batch"},
      {"padded_batch"},
      {"prefetch"},
      {"decode_raw", make_decode_raw},
      {"decode_image", make_decode_image},
      {"cast", make_cast},
      {"reshape", make_reshape},
      {"rescale", make_rescale},
      {"normalize", make_normalize},
      {"resize", make_resize},
      {"random_flip", make_random_flip, true},
      {"random_crop", make_random_crop, true, make_center_crop},
      {"lookup", make_lookup},
      {"one_hot", make_one_hot},
      {"assert_shape", make_assert_shape},
  };
  for (const StageType& type : own) {
    types.push_back({type.name, checking_shapes(type.name, type.make), type.random,
                     checking_shapes(type.name, type.make_steady)});
  }
  return types;
}

// Where a filter raises what kept it from judging a record.
struct FilterTest {
  std::string field;
  size_t stages;  // Up to and with that one.
  std::optional<size_t> source;
};

struct Setup {
  const Dataset& dataset;
  uint64_t seed;
  bool training;
  bool counts;  // Whether take and skip apply.
  std::vector<StageType> types;
  std::vector<FilterTest> filters;  // So far, in all the lists.
};

// One `pipeline` list: that of [data], or that of one source in a mix.
class Planner {
 public:
  Planner(Setup& setup, PipelinePlan& plan, std::optional<size_t> source)
      : setup_(setup),
        plan_(plan),
        source_(source),
        prefix_(source ? fmt::format("data/sources/{}", *source) : "data") {}

  void start_from(MakeOrder order, bool endless) {
    order_ = std::move(order);
    endless_ = endless;
  }

  MakeOrder read(const Settings& table) {
    size_t position = 0;
    if (table.has("pipeline")) {
      for (const Settings& stage : table.tables("pipeline")) add(stage, position++);
    }
    start_order();
    return order_;
  }

  bool endless() const { return endless_; }

 private:
  void add(const Settings& table, size_t position) {
    const StageType& type = table.pick("op", setup_.types);
    const std::string_view op = type.name;
    const Settings settings = table.also_allowing({"op"});
    where_ = fmt::format("{}pipeline[{}] {}", source_ ? fmt::format("sources[{}].", *source_) : "",
                         position, op);
    // Numbered by kind and not by position, so that adding a stage disturbs no other's stream.
    name_ = fmt::format("{}/{}_{}", prefix_, op, seen_[op]++);
    if (plan_.batch_size > 0 && op != "prefetch")
      settings.fail("op", "batch must be the last stage, but for prefetch");
    if (type.make) {
      add_field_stage(type, settings.also_allowing({"field"}));
    } else if (op == "shuffle_files" || op == "interleave") {
      add_file_stage(op, settings);
    } else if (op == "shuffle") {
      add_shuffle(settings);
    } else if (op == "repeat" || op == "take" || op == "skip") {
      add_counted(op, settings);
    } else if (op == "filter") {
      add_filter(settings.also_allowing({"field"}));
    } else {
      if (source_) settings.fail("op", fmt::format("{} belongs in the pipeline of [data]", op));
      if (op == "pack") return add_pack(settings);
      if (op == "cache") return add_cache(settings);
      if (op != "prefetch") return add_batch(op, settings);
      settings.allow({"depth"});
      plan_.ahead.chunks = settings.integer("depth", {0, 1024}, 2);
    }
  }

  void push(const std::string& field, Transform transform, bool random = false) {
    plan_.decoding.stages.push_back({fmt::format("{}({})", where_, field), field,
                                     std::move(transform), random ? name_ : "", source_});
  }

  void add_field_stage(const StageType& type, const Settings& settings) {
    Transform transform = type.make(settings);
    const std::string field = settings.text("field");
    if (!type.random || setup_.training) {
      push(field, std::move(transform), type.random);
    } else if (type.make_steady) {
      push(field, type.make_steady(settings));
    }
  }

  void add_file_stage(std::string_view op, const Settings& settings) {
    if (seen_[op] > 1 || order_) {
      settings.fail(
          "op",
          fmt::format("{} works on files, so it comes once, before any shuffle or "
                      "other stage that orders records; in a mix, in the source's own pipeline",
                      op));
    }
    if (op == "interleave") {
      settings.allow({"cycle", "block"});
      files_.cycle = settings.integer("cycle", kCycle);
      files_.block = settings.integer("block", kSize, 1);
      return;
    }
    settings.allow({});
    if (setup_.training) files_.shuffle = Stream(setup_.seed, prefix_ + "/shuffle_files");
  }

  void add_shuffle(const Settings& settings) {
    settings.allow({"buffer"});
    const int64_t capacity = settings.integer("buffer", {1});
    start_order();
    if (!setup_.training) return;
    chain([&dataset = setup_.dataset, capacity, seed = setup_.seed, name = name_](Order input,
                                                                                  Decoder&) {
      return std::make_unique<Shuffle>(std::move(input), dataset, capacity, seed, name);
    });
  }

  void add_counted(std::string_view op, const Settings& settings) {
    settings.allow({"count"});
    const bool repeat = op == "repeat";
    const int64_t count =
        repeat ? settings.integer("count", {1}, kForever) : settings.integer("count", {0});
    start_order();
    if (!(repeat ? setup_.training : setup_.counts)) return;
    endless_ = op != "take" && (endless_ || (repeat && count == kForever));
    const auto make = op == "take" ? make_take : make_skip;
    chain([make = repeat ? make_repeat : make, count, name = name_](Order input, Decoder&) {
      return make(std::move(input), count, name);
    });
  }

  void add_filter(const Settings& settings) {
    const FieldTest test = make_field_test(settings);
    if (endless_)
      settings.fail("op", "put filter before repeat, so that it cannot search for ever");
    const auto inspect = inspector(settings);
    chain([inspect, test](Order input, Decoder& decoder) {
      return make_filter(std::move(input), inspect(decoder), test);
    });
    // Raises what kept the filter from judging a record.
    push(settings.text("field"), [test](Field& field, StageContext&) { test(field); });
    setup_.filters.push_back({settings.text("field"), plan_.decoding.stages.size(), source_});
  }

  void add_pack(const Settings& settings) {
    settings.allow({"field", "length"});
    if (seen_["pack"] > 1) settings.fail("op", "pack comes once");
    const std::string field = settings.text("field");
    push(field, make_sequence);
    plan_.decoding.packed_stages = plan_.decoding.stages.size();
    std::vector<FilterTest> filters = setup_.filters;
    std::erase_if(filters, [&](const FilterTest& filter) { return filter.field == field; });
    chain([inspect = inspector(settings), &dataset = setup_.dataset, field, filters,
           length = settings.integer("length", kSize),
           name = name_](Order input, Decoder& decoder) {
      // A row has only the packed field, so this is the last chance for the others to fail.
      const Inspect judged = [&decoder, &dataset, filters,
                              own = inspect(decoder)](RecordRef& record) -> const Field& {
        const size_t source = dataset.part_of(record.place.file);
        for (const FilterTest& filter : filters) {
          if (filter.source.value_or(source) == source)
            decoder.inspect(record, filter.field, filter.stages);
        }
        return own(record);
      };
      return make_pack(std::move(input), judged, dataset, field, length, name);
    });
  }

  void add_cache(const Settings& settings) {
    settings.allow({});
    const std::vector<Stage>& stages = plan_.decoding.stages;
    if (seen_["pack"] > 0 || !std::ranges::all_of(stages, &std::string::empty, &Stage::stream))
      settings.fail(
          "op", "cache must come before pack, and before the random stages, which it would freeze");
    plan_.decoding.cached_stages = stages.size();
  }

  void add_batch(std::string_view op, const Settings& settings) {
    if (op == "batch") {
      settings.allow({"size", "drop_remainder"});
    } else {
      settings.allow({"size", "drop_remainder", "field", "length", "value", "mask"});
      if (masks_padding(settings)) plan_.masked = settings.texts("field");
      for (const std::string& field : settings.texts("field")) push(field, make_padding(settings));
    }
    plan_.batch_size = plan_.ahead.records = settings.integer("size", kSize);
    plan_.drop_remainder = settings.flag("drop_remainder", false) && setup_.training;
    plan_.decoding.batch_where = where_;
  }

  // Random numbers follow a record's place in the final stream, which is not known here yet.
  std::function<Inspect(Decoder&)> inspector(const Settings& settings) {
    const std::string field = settings.text("field");
    const std::vector<Stage>& stages = plan_.decoding.stages;
    for (const Stage& stage : stages) {
      if (stage.field == field && !stage.stream.empty())
        settings.fail("op", "it must come before " + stage.where);
    }
    plan_.by_content = true;
    return [field, count = stages.size()](Decoder& decoder) {
      return [&decoder, field, count](RecordRef& record) -> const Field& {
        return decoder.inspect(record, field, count);
      };
    };
  }

  void start_order() {
    if (order_) return;
    order_ = [&dataset = setup_.dataset, part = source_.value_or(0), files = files_,
              prefix = prefix_](Decoder&, const ReadAhead& ahead) {
      return std::make_unique<FileOrder>(dataset, part, files, ahead, prefix);
    };
  }

  void chain(std::function<Order(Order, Decoder&)> wrap) {
    start_order();
    order_ = [input = order_, wrap = std::move(wrap)](Decoder& decoder, const ReadAhead& ahead) {
      return wrap(input(decoder, ahead), decoder);
    };
  }

  Setup& setup_;
  PipelinePlan& plan_;
  std::optional<size_t> source_;
  std::string prefix_;
  FileOrder::Options files_;
  MakeOrder order_;
  bool endless_ = false;
  std::map<std::string_view, int> seen_;
  std::string where_;  // Of the stage at hand, as a failure names it,
  std::string name_;   // and as the state does.
};

void plan_mix(Setup& setup, const std::vector<SourceSettings>& sources, PipelinePlan& plan,
              Planner& after) {
  std::vector<MakeOrder> inputs;
  std::vector<double> weights;
  bool endless = false;
  for (const SourceSettings& source : sources) {
    Planner planner(setup, plan, inputs.size());
    inputs.push_back(planner.read(source.data));
    weights.push_back(source.data.number("weight", {1e-30, 1e30}, 1));
    endless = endless || planner.endless();
  }
  const auto stream = setup.training ? std::optional(Stream(setup.seed, "data/mix")) : std::nullopt;
  after.start_from(
      [inputs, weights, stream](Decoder& decoder, const ReadAhead& ahead) {
        std::vector<Order> orders;
        orders.reserve(inputs.size());
        for (const MakeOrder& input : inputs) orders.push_back(input(decoder, ahead));
        return std::make_unique<Mix>(std::move(orders), weights, stream);
      },
      endless);
}

}  // namespace

PipelinePlan plan_pipeline(const Settings& data, const Settings& listing, const Dataset& dataset,
                           uint64_t seed, Purpose purpose, std::span<const StageType> own_stages) {
  // Those in the training pipeline are about the training files, so validation obeys only its own.
  const bool counts = purpose != Purpose::kSurvey && listing.has("pipeline");
  Setup setup{dataset, seed, purpose == Purpose::kTraining, counts, stage_types(own_stages)};
  PipelinePlan plan;
  plan.skips_bad_records =
      data.choice("on_bad_record", kPolicies, 0) == 1 && purpose != Purpose::kSurvey;
  Planner planner(setup, plan, std::nullopt);
  if (data.has("sources") || listing.has("sources"))
    plan_mix(setup, list_sources(data, listing, {}), plan, planner);
  const Settings& table = listing.has("pipeline") ? listing : data;
  if (!table.has("pipeline")) {
    table.fail("pipeline", R"(the key "pipeline" is missing. The shortest is )"
                           R"(pipeline = [{ op = "batch", size = 128 }])");
  }
  plan.make_order = planner.read(table);
  plan.endless = planner.endless();
  if (plan.batch_size == 0) {
    table.fail("pipeline",
               R"(it must end with a batch stage, such as { op = "batch", size = 128 })");
  }
  return plan;
}

}  // namespace trainback
