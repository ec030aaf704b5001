// The stages for labels: from a name to a number, and from a number to a vector.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/config/encoding.h"
#include "engine/data/numbers.h"
#include "engine/data/sources/csv_row.h"
#include "engine/data/stage.h"

namespace trainback {

Transform make_lookup(const Settings& settings) {
  settings.allow({"values"});
  std::map<std::string, int64_t, std::less<>> positions;
  for (const std::string& value : settings.texts("values")) {
    if (!positions.emplace(value, positions.size()).second)
      settings.fail("values", excerpt(value) + " is there twice");
  }
  // A cell such as 01 or True has lost its spelling, so it is also looked up by its value.
  const bool exact = settings.edition() == Edition::kFirst;
  std::map<std::string, std::string> spellings;
  for (const auto& [value, position] : positions) {
    const std::optional<double> truth = parse_truth(value);
    const std::optional<double> number = truth ? truth : parse_number(value, '.');
    if (exact || !number) continue;
    // Two spellings of one value cannot be told apart.
    if (const auto [place, fresh] = spellings.emplace(fmt::format("{}", *number), value); !fresh)
      place->second = place->first;
  }
  return [positions, spellings, exact](Field& field, StageContext&) {
    // A CSV cell such as 3 is a number by now.
    const bool cell = !field.strings && field.dtype == DType::kFloat64 && field.shape.empty();
    if (!cell) field.require_one_string();
    const std::string text = cell ? fmt::format("{}", load<double>(field.bytes.data()))
                                  : std::string(text_of(field.bytes));
    auto found = positions.find(cell && spellings.contains(text) ? spellings.at(text) : text);
    if (found == positions.end() && !exact) found = positions.find(std::string(bare_text(text)));
    if (found == positions.end()) {
      refuse_record(fmt::format("{} is unknown", field.name),
                    fmt::format("one of the {} listed values", positions.size()),
                    text.empty() ? "an empty cell or string"
                                 : excerpt(text) + std::string(encoding_hint(text)));
    }
    field.set_integer(found->second);
  };
}

Transform make_one_hot(const Settings& settings) {
  settings.allow({"depth"});
  return [depth = settings.integer("depth", kSize)](Field& field, StageContext&) {
    field.require_numbers();
    const size_t count = field.count();
    require_record_size(count * depth * sizeof(float));
    with_number_type(DType{field.dtype}, [&]<class T>(T) {
      const std::byte* from = field.bytes.data();
      const std::span<float> to = field.rewrite<float>(count * depth);
      std::ranges::fill(to, 0.0F);
      for (size_t i = 0; i < count; ++i) {
        const auto label = static_cast<double>(load<T>(from + i * sizeof(T)));
        if (label < 0 || label >= static_cast<double>(depth) || label != std::floor(label)) {
          refuse_record(fmt::format("{} is out of range", field.name),
                        fmt::format("a whole number from 0 to {}", depth - 1),
                        fmt::format("{}", label));
        }
        to[i * depth + static_cast<size_t>(label)] = 1;
      }
    });
    field.shape.push_back(depth);
  };
}

}  // namespace trainback
