#include "engine/parallel/gradient_exchange.h"

namespace trainback {
namespace {

std::span<std::byte> bytes_at(float* values, Stretch stretch) {
  return std::as_writable_bytes(std::span(values + stretch.first, stretch.size()));
}

}  // namespace

GradientExchange::GradientExchange(const ShardSplit& split, Compute& compute,
                                   std::span<float> gradients)
    : split_(split), compute_(compute), gradients_(gradients) {
  list_subtrees({0, split.shards});
  const int rank = split.team.rank();
  for (Subtree& subtree : subtrees_) {
    subtree.values = gradients.data();  // This process's last one stays where it was made.
    if (subtree.shards.end == split.shards_of(rank).end) continue;
    subtree.memory =
        allocate_untouched<float>(subtree.rank == rank ? gradients.size() : slice_of(rank).size());
    subtree.values = subtree.memory.get();
  }
}

void GradientExchange::list_subtrees(Stretch shards) {
  int rank = subtrees_.empty() ? 0 : subtrees_.back().rank;
  while (split_.shards_of(rank).end <= shards.first) ++rank;
  if (shards.end <= split_.shards_of(rank).end) {
    subtrees_.push_back({shards, rank});
    return;
  }
  list_subtrees({shards.first, shards.middle()});
  list_subtrees({shards.middle(), shards.end});
}

Stretch GradientExchange::slice_of(int rank) const {
  return Stretch::of(std::ssize(gradients_), rank, split_.team.size());
}

// Returns where this process's slice of the sum is.
float* GradientExchange::finish_tree(Stretch shards, size_t& next) {
  const Stretch slice = slice_of(split_.team.rank());
  if (const Subtree& subtree = subtrees_[next]; subtree.shards == shards) {
    ++next;
    return subtree.values + (subtree.rank == split_.team.rank() ? slice.first : 0);
  }
  float* sum = finish_tree({shards.first, shards.middle()}, next);
  compute_.add(sum, finish_tree({shards.middle(), shards.end}, next), sum, slice.size());
  return sum;
}

void GradientExchange::sum(const std::function<void(Stretch)>& sum_shards) {
  Team& team = split_.team;
  const Stretch slice = slice_of(team.rank());
  std::vector<Team::Outgoing> outgoing;
  std::vector<Team::Incoming> incoming;
  // Each starts with its neighbour, so that no process is everyone's first.
  const auto for_each_other = [&](const auto& visit) {
    for (int ahead = 1; ahead < team.size(); ++ahead) visit((team.rank() + ahead) % team.size());
  };
  for (const Subtree& subtree : subtrees_) {
    if (subtree.rank != team.rank()) {
      incoming.push_back({subtree.rank, bytes_at(subtree.values, {0, slice.size()})});
      continue;
    }
    sum_shards(subtree.shards);
    if (subtree.memory) compute_.copy(gradients_.data(), subtree.values, std::ssize(gradients_));
    for_each_other([&](int to) {
      outgoing.push_back({to, bytes_at(subtree.values, slice_of(to))});
    });
  }
  team.exchange(outgoing, incoming);

  size_t next = 0;
  const float* total = finish_tree({0, split_.shards}, next);
  if (float* place = gradients_.data() + slice.first; total != place) {
    compute_.copy(total, place, slice.size());
  }
  outgoing.clear();
  incoming.clear();
  for_each_other([&](int other) {
    outgoing.push_back({other, bytes_at(gradients_.data(), slice)});
    incoming.push_back({other, bytes_at(gradients_.data(), slice_of(other))});
  });
  team.exchange(outgoing, incoming);
}

}  // namespace trainback
