// What `filter` keeps: a record whose field meets every condition that is given.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/data/numbers.h"
#include "engine/data/stage.h"

namespace trainback {
namespace {

double only_number(const Field& field) {
  field.require_numbers();
  if (field.count() != 1) {
    throw BadRecord(FailureKind::kShape, fmt::format("cannot compare {}", field.name), "one number",
                    describe(field.shape));
  }
  double value = 0;
  with_number_type(field.dtype,
                   [&]<class T>(T) { value = static_cast<double>(load<T>(field.bytes.data())); });
  return value;
}

int64_t length_of(const Field& field) {
  if (field.strings) return std::ssize(field.bytes);
  return field.shape.empty() ? 1 : field.shape[0];
}

}  // namespace

FieldTest make_field_test(const Settings& settings) {
  settings.allow({"values", "min", "max", "min_length", "max_length"});
  std::vector<FieldTest> tests;
  if (settings.has("values")) {
    tests.emplace_back([values = settings.numbers("values", {})](const Field& field) {
      return std::ranges::count(values, only_number(field)) > 0;
    });
  }
  if (settings.has("min") || settings.has("max")) {
    const Limits<double> any;
    tests.emplace_back([low = settings.number("min", any, -INFINITY),
                        high = settings.number("max", any, INFINITY)](const Field& field) {
      const double value = only_number(field);
      return value >= low && value <= high;
    });
  }
  if (settings.has("min_length") || settings.has("max_length")) {
    const Limits<int64_t> any{0};
    tests.emplace_back([low = settings.integer("min_length", any, 0),
                        high = settings.integer("max_length", any, any.high)](const Field& field) {
      return length_of(field) >= low && length_of(field) <= high;
    });
  }
  if (tests.empty())
    settings.fail("", "say what to keep: values, min, max, min_length or max_length");
  return [tests](const Field& field) {
    return std::ranges::all_of(tests, [&](const FieldTest& test) { return test(field); });
  };
}

}  // namespace trainback
