// How a team's processes tell each other what became of the rows that they decoded.
#include "engine/data/decoder.h"

namespace trainback {
namespace {

void pack(const Failure& failure, Packer& out) {
  out.add(failure.kind);
  for (const std::string& text :
       {failure.where, failure.message, failure.expected, failure.actual}) {
    out.add_text(text);
  }
  out.add(failure.records.size());
  for (const RecordOrigin& record : failure.records) {
    out.add_text(record.file);
    out.add(record.index);
    out.add(record.offset);
  }
}

Failure unpack_failure(Unpacker& in) {
  Failure failure{.kind = in.take<FailureKind>()};
  for (std::string* text : {&failure.where, &failure.message, &failure.expected, &failure.actual}) {
    *text = in.take_text();
  }
  for (auto left = in.take<size_t>(); left > 0; --left) {
    failure.records.push_back({in.take_text(), in.take<int64_t>(), in.take<int64_t>()});
  }
  return failure;
}

}  // namespace

void Decoder::gather_results(const ShardSplit& split) {
  const Stretch own = split.rows_of(split.team.rank(), std::ssize(results_));
  Packer out;
  for (const Result& result : std::span(results_).subspan(own.first, own.size())) {
    out.add(result.hash);
    out.add(result.padding);
    out.add(result.failure != nullptr);
    if (result.failure) pack(*result.failure, out);
  }
  Buffer all;
  for (const Buffer& part : split.team.all_gather(out.bytes)) append(all, part);
  Unpacker in = unpack_message(all);
  for (Result& result : results_) {
    result.hash = in.take<uint64_t>();
    result.padding = in.take<int64_t>();
    result.failure = in.take<bool>() ? std::make_unique<Failure>(unpack_failure(in)) : nullptr;
  }
}

}  // namespace trainback
