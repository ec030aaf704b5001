// tf.train.Example and SequenceExample, read by protobuf's rules.
#pragma once

#include <map>
#include <variant>

#include "engine/data/record.h"

namespace trainback {

// A list of one number becomes a scalar, and any other list a vector. Throws BadRecord.
void parse_example(Bytes message, Record& record);

// Whether a message has nothing but what an Example has, and a list of values among that.
bool is_plain_example(Bytes message);

using Feature = std::variant<std::string, std::vector<float>, std::vector<int64_t>>;

std::string serialize_example(const std::map<std::string, Feature>& features);

}  // namespace trainback
