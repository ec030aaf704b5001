// A guilty record's content, for the report's page.
#pragma once

#include "tools/stepper.h"

namespace trainback {

struct ExhibitedField {
  std::string name;
  Entry values;
  Shape usual;  // The shape that other records have, if that is known.
};

struct Exhibit {
  RecordOrigin record;
  std::vector<ExhibitedField> fields;
};

// The first record that the run's failure blames, unless it blames a whole batch of them. It has no
// fields if they cannot be had. Throws Error if the engine cannot get to its step.
std::optional<Exhibit> find_exhibit(const Recording& run, const Stepper& stepper);

struct Picture {
  Buffer png;
  int64_t width = 0;
  int64_t height = 0;
  bool has_flaws = false;  // Pixels that are missing or not finite, which are drawn in red.
};

// Nothing unless the field, or else its usual shape, looks like an image.
std::optional<Picture> draw_picture(const ExhibitedField& field);

}  // namespace trainback
