// The stages whose order depends on what records hold. They pass on a record that they cannot
// judge, so that it fails the step that consumes it.
#pragma once

#include <functional>

#include "engine/data/order/record_order.h"

namespace trainback {

// One field of a record after the stages so far, until the next call. Throws BadRecord.
using Inspect = std::function<const Field&(RecordRef& record)>;

Order make_filter(Order input, Inspect inspect, std::function<bool(const Field&)> keeps);

// Joins int64 vectors, and cuts them into rows with the fields `field` and "next", as a token file
// is cut. A row is kept by value, and is known by the record in which it starts.
Order make_pack(Order input, Inspect inspect, const Dataset& dataset, const std::string& field,
                int64_t length, const std::string& name);

// The field of a row that lists all its records, as (file, index, offset).
inline constexpr std::string_view kPackedFrom = "packed from";

}  // namespace trainback
