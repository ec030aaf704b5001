#include "snapshot/file/internal/messages.h"

#include "base/error.h"

namespace trainback::internal {

Buffer serialize(capnp::MessageBuilder& message) {
  const kj::Array<capnp::word> words = capnp::messageToFlatArray(message);
  Buffer bytes;
  append(bytes, std::as_bytes(std::span(words.begin(), words.size())));
  return bytes;
}

void parse(Bytes bytes, const std::function<void(capnp::MessageReader&)>& read) {
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) {
    throw Damage("a message has an impossible size");
  }
  auto aligned = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(aligned.asBytes().begin(), bytes.data(), bytes.size());
  capnp::ReaderOptions limits;
  // Bounds how often pointers may revisit the same bytes.
  limits.traversalLimitInWords = 4 * aligned.size();
  try {
    capnp::FlatArrayMessageReader message(aligned, limits);
    read(message);
  } catch (const kj::Exception&) {
    throw Damage("a message is malformed");
  }
}

Hash128 from_message(schema::Hash128::Reader hash) { return {hash.getHigh(), hash.getLow()}; }

void to_message(Hash128 hash, schema::Hash128::Builder out) {
  out.setHigh(hash.high);
  out.setLow(hash.low);
}

Metrics from_message(capnp::List<schema::Metric>::Reader metrics) {
  Metrics result;
  for (const auto metric : metrics) result[from_message(metric.getName())] = metric.getValue();
  return result;
}

void to_message(const Metrics& metrics, capnp::List<schema::Metric>::Builder out) {
  unsigned position = 0;
  for (const auto& [name, value] : metrics) {
    auto metric = out[position++];
    metric.setName(as_text(name));
    metric.setValue(value);
  }
}

JournalEntry from_message(schema::JournalEntry::Reader entry) {
  std::vector<RecordOrigin> skipped;
  for (const auto record : entry.getSkipped())
    skipped.push_back({from_message(record.getFile()), record.getIndex(), record.getOffset()});
  return {.data = {entry.getDataSum(), entry.getDataWeighted()},
          .cursor = entry.getCursor(),
          .rng = entry.getRng(),
          .update = entry.getUpdate(),
          .loss = entry.getHasLoss() ? std::optional(entry.getLoss()) : std::nullopt,
          .metrics = from_message(entry.getMetrics()),
          .skipped = std::move(skipped)};
}

void to_message(const JournalEntry& entry, schema::JournalEntry::Builder out) {
  out.setDataSum(entry.data.sum);
  out.setDataWeighted(entry.data.weighted);
  out.setCursor(entry.cursor);
  out.setRng(entry.rng);
  out.setUpdate(entry.update);
  out.setHasLoss(entry.loss.has_value());
  out.setLoss(entry.loss.value_or(0));
  if (!entry.metrics.empty()) to_message(entry.metrics, out.initMetrics(entry.metrics.size()));
  if (entry.skipped.empty()) return;
  auto skipped = out.initSkipped(entry.skipped.size());
  for (unsigned i = 0; i < skipped.size(); ++i) {
    skipped[i].setFile(as_text(entry.skipped[i].file));
    skipped[i].setIndex(entry.skipped[i].index);
    skipped[i].setOffset(entry.skipped[i].offset);
  }
}

}  // namespace trainback::internal
