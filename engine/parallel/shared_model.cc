#include "engine/parallel/shared_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace trainback {

uint64_t SharedModel::hash_of_running() const {
  uint64_t hash = 0;
  for (const Parameter& parameter : graph_.parameters()) {
    if (parameter.running) hash = 31 * hash + hash64(std::as_bytes(graph_.values_of(parameter)));
  }
  return hash;
}

void SharedModel::sum_gradients(const std::function<void(Stretch)>& sum_shards) {
  const uint64_t before = hash_of_running();
  compute_.defer_blends(&blends_);
  channel_.sum(sum_shards);
  compute_.defer_blends(nullptr);
  if (hash_of_running() != before) {
    throw Error("a layer writes to its buffer; with several processes it must use blend_running()");
  }
}

void SharedModel::gather(int64_t rows, int64_t items_per_row,
                         std::initializer_list<float*> arrays) {
  const auto part_of = [&](float* array, int rank) {
    const Stretch part = split_.rows_of(rank, rows);
    return std::as_writable_bytes(
        std::span(array + part.first * items_per_row, part.size() * items_per_row));
  };
  const std::vector<Parameter>& parameters = graph_.parameters();
  Packer own;
  for (float* array : arrays) own.add_bytes(part_of(array, split_.team.rank()));
  for (const Compute::Blend& blend : std::exchange(blends_, {})) {
    const auto target = std::ranges::find_if(parameters, [&](const Parameter& parameter) {
      return graph_.values_of(parameter).data() == blend.average;
    });
    own.add(target - parameters.begin());
    own.add(blend.share);
    own.add_bytes(std::as_bytes(std::span(blend.values)));
  }

  const std::vector<Buffer> messages = split_.team.all_gather(own.bytes);
  std::vector<float> values;
  for (int rank = 0; rank < split_.team.size(); ++rank) {
    Unpacker message = unpack_message(messages[rank]);
    for (float* array : arrays) message.take_into(part_of(array, rank));
    while (!message.empty()) {
      const std::span<float> average = graph_.values_of(parameters.at(message.take<ptrdiff_t>()));
      const auto share = message.take<float>();
      values.resize(average.size());
      message.take_into(std::as_writable_bytes(std::span(values)));
      compute_.kernels().blend(values.data(), share, average.data(), std::ssize(average));
    }
  }
}

}  // namespace trainback
