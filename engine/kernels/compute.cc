#include "engine/kernels/compute.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "engine/kernels/lookahead.h"

namespace trainback {
namespace {

// Room for the sums of a long product's groups, until they are added in order. Larger products go
// through it piece by piece.
constexpr int64_t kGroupSumFloats = int64_t{1} << 20;
constexpr int64_t kMaxPieceColumns = 4096;

constexpr int64_t kTileColumns = 64;  // A multiple of every panel's width.
constexpr int64_t kMinTileRows = 16;
constexpr int64_t kMaxTileSide = 256;  // A result of this size stays in the cache between chains.
constexpr int64_t kMinTaskFmas = int64_t{1} << 16;

// This thread's block. It holds on to its contents only within a job, and 0 is no job.
PackedBlock& packed_block_for(uint64_t job) {
  thread_local const Allocation<PackedBlock> block = allocate_untouched<PackedBlock>(1);
  thread_local uint64_t last_job = 0;
  if (std::exchange(last_job, job) != job || job == 0) block->source = {};
  return *block;
}

uint64_t new_job() {
  static std::atomic<uint64_t> jobs{0};
  return ++jobs;
}

// Where a small result comes of a long b, as in a dense layer with a small batch, each chain is a
// task. A thread then reads only those rows of the weights that it also updates, and weights that
// move between cores would cost more than the chains' sums do.
bool goes_by_chains(const Product& p, int64_t threads) {
  return threads > 1 && p.k <= kGroupLength && p.k >= 2 * threads * kChainLength &&
         p.m <= kChainLength && p.n <= kMaxTileSide && p.m * p.n * kChainLength >= kMinTaskFmas &&
         p.a.columns.stride == 1 && p.a.rows.offsets == nullptr && p.b.columns.stride == 1;
}

// How the result of one group is cut into tasks.
struct Tiling {
  int64_t columns;
  int64_t column_tiles;
  int64_t row_tiles;
  int64_t row_step;  // A tile starts at a multiple of this.

  int64_t top(int64_t m, int64_t tile) const {
    return std::min(m, round_up(m * tile / row_tiles, row_step));
  }
};

// For many rows and one group. A tile's columns of b are one block, which a thread lays out once
// for all the tiles that it takes. So tiles can be short, and the threads end together.
Tiling tiling_by_strips(const Product& p, int64_t most_tiles, int64_t threads) {
  const int64_t widest = std::min(kBlockColumns, kBlockFloats / p.k / kTileColumns * kTileColumns);
  const int64_t columns = round_up(divide_up(p.n, divide_up(p.n, widest)), kTileColumns);
  const int64_t column_tiles = divide_up(p.n, columns);
  const int64_t row_tiles = divide_up(std::min(most_tiles, 16 * threads), column_tiles);
  return {columns, column_tiles, std::min(row_tiles, p.m / (3 * kMinTileRows)), 6};
}

// Otherwise each tile copies its parts of a and of b, so tiles are as large and as square as an
// even share for each thread allows.
Tiling tiling_for(const Product& p, int64_t groups, int64_t threads) {
  const int64_t most_tiles =
      std::max<int64_t>(p.m * p.n * std::min(p.k, kGroupLength) / kMinTaskFmas, 1);
  if (goes_by_chains(p, threads)) return {p.n, 1, 1, 1};
  if (p.a.rows.stride != 1 && p.k <= kGroupLength && p.m >= 128 * threads)
    return tiling_by_strips(p, most_tiles, threads);
  int64_t columns = std::min(kMaxTileSide, round_up(p.n, kTileColumns));
  int64_t row_tiles = divide_up(p.m, columns > kTileColumns ? kMaxTileSide : 2 * kMaxTileSide);
  while (true) {
    const int64_t tiles = row_tiles * divide_up(p.n, columns);
    if (tiles >= most_tiles || groups * tiles >= 4 * threads || groups * tiles % threads == 0)
      break;
    const bool can_be_shorter = p.m / (row_tiles + 1) >= kMinTileRows;
    if (columns > kTileColumns && (columns > p.m / row_tiles || !can_be_shorter)) {
      columns = round_up(columns / 2, kTileColumns);
    } else if (can_be_shorter) {
      ++row_tiles;
    } else {
      break;
    }
  }
  return {columns, divide_up(p.n, columns), row_tiles, 8};
}

// Some stretches of a product's k, as tasks. Stretch 0 goes straight to the result. Each other goes
// to a slot of m + 1 rows, the last for its column sums, and finish() adds the slots in order.
class Stretches {
 public:
  Stretches(Compute& compute, float* slots, const Product& p, int64_t first, int64_t count)
      : compute_(compute),
        slots_(slots),
        p_(p),
        length_(goes_by_chains(p, compute.pool().threads()) ? kChainLength : kGroupLength),
        first_(first),
        end_(std::min(first + count, divide_up(p.k, length_))),
        tiling_(tiling_for(p, end_ - first, compute.pool().threads())) {}

  // All of them.
  Stretches(Compute& compute, float* slots, const Product& p)
      : Stretches(compute, slots, p, 0, p.k) {}

  int64_t slot_floats() const { return (end_ - first_in_slot()) * (p_.m + 1) * p_.n; }

  int64_t tasks() const {
    return (end_ - first_) * tiling_.column_tiles * tiling_.row_tiles - (joins_last() ? 1 : 0);
  }

  void run(int64_t task) const {
    if (task >= tasks()) return;
    multiply(task);
    if (joins_last() && task + 1 == tasks()) multiply(task + 1);
  }

  void run_all() const {
    compute_.pool().run(tasks(), [&](int64_t task, int) { run(task); });
    finish();
  }

  void finish() const {
    if (p_.k <= length_) return;
    const Kernels& kernels = compute_.kernels();
    const int64_t grain = grain_of(p_.n * (end_ - first_));
    compute_.pool().split(p_.m, grain, [&](int64_t top, int64_t bottom, int) {
      const auto add_rows = [&](const float* from, int64_t stride) {
        for (int64_t row = top; row < bottom; ++row) {
          float* c = p_.c + row * p_.c_stride;
          kernels.add(c, from + row * stride, c, p_.n);
        }
      };
      for (int64_t stretch = first_in_slot(); stretch < end_; ++stretch) {
        add_rows(slot(stretch), p_.n);
        if (p_.column_sums != nullptr && bottom == p_.m)
          kernels.add(p_.column_sums, slot(stretch) + p_.m * p_.n, p_.column_sums, p_.n);
      }
      if (p_.bias != nullptr && end_ * length_ >= p_.k) add_rows(p_.bias, 0);
    });
  }

 private:
  // A short last chain goes with the task before it.
  bool joins_last() const { return length_ == kChainLength && p_.k % length_ != 0; }
  int64_t first_in_slot() const { return std::max<int64_t>(first_, 1); }
  float* slot(int64_t stretch) const {
    return slots_ + (stretch - first_in_slot()) * (p_.m + 1) * p_.n;
  }

  void multiply(int64_t tile) const {
    const int64_t block = tile / tiling_.row_tiles;
    const int64_t stretch = first_ + block / tiling_.column_tiles;
    Product whole = stretch_of(p_, stretch, length_);
    if (stretch > 0) {
      whole.c = slot(stretch);
      whole.c_stride = p_.n;
      if (p_.column_sums != nullptr) whole.column_sums = whole.c + p_.m * p_.n;
    }
    Lookahead ahead;
    if (length_ == kChainLength && stretch + 1 < end_) {
      const Product next = stretch_of(p_, stretch + 1, length_);
      ahead.add(next.a.data, next.a.rows.stride, next.m, next.k);
      ahead.add(next.b.data, next.b.rows.stride, next.k, next.n);
      whole.wanted = &ahead;
    }
    const int64_t top = tiling_.top(p_.m, tile % tiling_.row_tiles);
    const int64_t rows = tiling_.top(p_.m, tile % tiling_.row_tiles + 1) - top;
    const int64_t left = block % tiling_.column_tiles * tiling_.columns;
    compute_.kernels().matmul(part_of(whole, top, rows, left, tiling_.columns),
                              packed_block_for(job_));
  }

  Compute& compute_;
  float* slots_;
  Product p_;
  int64_t length_;
  int64_t first_;
  int64_t end_;
  Tiling tiling_;
  uint64_t job_ = new_job();
};

}  // namespace

Compute::Compute(ComputeOptions options)
    : kernels_(options.kernels != nullptr ? *options.kernels : kernels_for(options.isa)),
      device_(options.open_device != nullptr ? options.open_device() : nullptr),
      pool_(options.threads ? *options.threads : ThreadPool::available_cores(), options.fork_join),
      group_sums_(allocate_untouched<float>(kGroupSumFloats)),
      scratch_(pool_.threads()) {}

void Compute::blend_running(const float* values, float share, float* average, int64_t n) {
  if (deferred_ == nullptr) return kernels_.blend(values, share, average, n);
  deferred_->push_back({{values, values + n}, share, average});
}

void Compute::reserve_scratch(int64_t floats) {
  if (floats <= scratch_floats_) return;
  require_memory(floats * sizeof(float) * scratch_.size(), "the model");
  scratch_floats_ = floats;
  for (Allocation<float>& memory : scratch_) memory = allocate_untouched<float>(floats);
}

void Compute::matmul(const Product& product) {
  if (device_) return device_->matmul(product);
  const int64_t groups = divide_up(product.k, kGroupLength);
  if (groups == 1) return Stretches(*this, group_sums_.get(), product).run_all();
  const int64_t columns = std::min(product.n, kMaxPieceColumns);
  const int64_t rows = std::min(product.m, kGroupSumFloats / columns - 1);
  const int64_t at_once = kGroupSumFloats / ((rows + 1) * columns);
  for (int64_t top = 0; top < product.m; top += rows) {
    for (int64_t left = 0; left < product.n; left += columns) {
      const Product piece = part_of(product, top, rows, left, columns);
      for (int64_t first = 0; first < groups;) {
        const int64_t count = std::min(groups - first, first == 0 ? at_once + 1 : at_once);
        Stretches(*this, group_sums_.get(), piece, first, count).run_all();
        first += count;
      }
    }
  }
}

void Compute::matmul(const Product& first, const Product& second) {
  const Stretches early(*this, group_sums_.get(), first);
  const Stretches late(*this, group_sums_.get(), second);
  if (device_ || early.slot_floats() > kGroupSumFloats || late.slot_floats() > 0) {
    matmul(first);
    return matmul(second);
  }
  // Each thread's share begins with its part of the first.
  const int64_t early_each = divide_up(early.tasks(), pool_.threads());
  const int64_t late_each = divide_up(late.tasks(), pool_.threads());
  const int64_t each = early_each + late_each;
  pool_.run(each * pool_.threads(), [&](int64_t task, int) {
    const int64_t share = task / each;
    const int64_t turn = task % each;
    turn < early_each ? early.run(share * early_each + turn)
                      : late.run(share * late_each + turn - early_each);
  });
  early.finish();
}

void Compute::matmul_in_task(const Product& p) const {
  kernels_.matmul(stretch_of(p, 0), packed_block_for(0));
  if (p.k <= kGroupLength) return;
  std::array<float, kTileColumns * kTileColumns> sums{};
  for (int64_t top = 0; top < p.m; top += kTileColumns) {
    for (int64_t left = 0; left < p.n; left += kTileColumns) {
      const Product tile = part_of(p, top, kTileColumns, left, kTileColumns);
      const auto add_to_rows = [&](const float* from, int64_t stride) {
        for (int64_t row = 0; row < tile.m; ++row) {
          float* c = tile.c + row * tile.c_stride;
          kernels_.add(c, from + row * stride, c, tile.n);
        }
      };
      for (int64_t group = 1; group * kGroupLength < p.k; ++group) {
        Product part = stretch_of(tile, group);
        part.c = sums.data();
        part.c_stride = kTileColumns;
        kernels_.matmul(part, packed_block_for(0));
        add_to_rows(sums.data(), kTileColumns);
      }
      if (tile.bias != nullptr) add_to_rows(tile.bias, 0);
    }
  }
}

void Compute::add(const float* a, const float* b, float* y, int64_t n) {
  if (device_) return device_->add(a, b, y, n);
  pool_.split(n, kElementGrain, [&](int64_t begin, int64_t end, int) {
    kernels_.add(a + begin, b + begin, y + begin, end - begin);
  });
}

void Compute::copy(const float* from, float* to, int64_t n) {
  if (device_) return device_->copy(from, to, n);
  pool_.split(n, kElementGrain, [&](int64_t begin, int64_t end, int) {
    std::copy(from + begin, from + end, to + begin);
  });
}

void Compute::zero(float* values, int64_t n) {
  if (device_) return device_->zero(values, n);
  std::fill_n(values, n, 0.0F);
}

Array<float> Compute::allocate(int64_t floats) {
  if (device_) return device_->array<float>(floats);
  return Array<float>(allocate_untouched<float>(floats).release());
}

Array<float> Compute::zeros(int64_t floats) {
  Array<float> values = allocate(floats);
  zero(values.get(), floats);
  return values;
}

void Compute::write(std::span<float> values, const std::function<void(std::span<float>)>& set) {
  if (!device_) return set(values);
  std::vector<float> room(values.size());
  set(room);
  device_->upload(room.data(), values.data(), values.size_bytes());
}

std::span<const float> Compute::read(std::span<const float> values, std::vector<float>& room) {
  if (!device_ || values.empty()) return values;
  room.resize(values.size());
  device_->download(values.data(), room.data(), values.size_bytes());
  return room;
}

}  // namespace trainback
