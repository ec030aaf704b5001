#include <Eigen/Core>
#include <limits>
#include <numeric>

#include "engine/kernels/float_mode.h"
#include "engine/kernels/software_fma.h"
#include "engine/rng/stream.h"
#include "engine/selftest/selftest.h"
#include "tests/support/check.h"
#include "tests/support/ulps.h"

namespace trainback::testing {
namespace {

using FloatMatrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct Problem {
  FloatMatrix a;
  FloatMatrix b;
  FloatMatrix bias;

  Problem(Stream& random, int64_t m, int64_t n, int64_t k) : a(m, k), b(k, n), bias(1, n) {
    for (FloatMatrix* matrix : {&a, &b, &bias}) {
      std::generate_n(matrix->data(), matrix->size(), [&] { return random.uniform() - 0.5F; });
    }
  }

  // The product, and under it the column sums of b.
  Product into(FloatMatrix& c) const {
    return {a.rows(),
            b.cols(),
            a.cols(),
            Matrix::row_major(a.data(), a.cols()),
            Matrix::row_major(b.data(), b.cols()),
            c.data(),
            c.cols(),
            bias.data(),
            &c(a.rows(), 0)};
  }

  FloatMatrix solve(const ComputeOptions& options) const {
    FloatMatrix c(a.rows() + 1, b.cols());
    Compute(options).matmul(into(c));
    return c;
  }

  // As docs/numerics.md words it.
  float by_the_book(int64_t i, int64_t j) const {
    float total = 0;
    for (int64_t group = 0; group < a.cols(); group += 1024) {
      float group_sum = 0;
      for (int64_t start = group; start < std::min<int64_t>(group + 1024, a.cols()); start += 128) {
        float chain = 0;
        for (int64_t k = start; k < std::min<int64_t>(start + 128, a.cols()); ++k)
          chain = std::fma(a(i, k), b(k, j), chain);
        group_sum = start == group ? chain : group_sum + chain;
      }
      total = group == 0 ? group_sum : total + group_sum;
    }
    return total + bias(0, j);
  }
};

Hash128 bits_of(const FloatMatrix& matrix) {
  return hash128(std::as_bytes(std::span(matrix.data(), matrix.size())));
}

uint32_t apply_bits(Function function, float x) {
  float y = 0;
  kernels_for().apply(function, &x, &y, 1);
  return std::isnan(y) ? 0x7FC00000 : std::bit_cast<uint32_t>(y);
}

TEST_CASE("a product has the reference's bits on every instruction set and number of threads") {
  Stream random(1, "sizes");
  for (int round = 0; round < 40; ++round) {
    const auto size = [&](uint64_t bound) { return static_cast<int64_t>(1 + random.below(bound)); };
    const std::array sizes{size(round % 4 == 0 ? 600 : 30),
                           round % 5 == 0 ? 16 * size(8) : size(150),
                           size(round % 4 == 1 ? 3300 : 140)};
    const Problem problem(random, sizes[0], sizes[1], sizes[2]);
    const Hash128 reference = bits_of(problem.solve({1, Isa::kScalar}));
    for (const Isa isa : available_isas())
      CHECK(bits_of(problem.solve({1 + round % 5, isa})) == reference);
  }
}

// Each size lies beside an edge at which a product is cut up, copied or read in place.
TEST_CASE("a product has the reference's bits for every layout of its operands") {
  Stream random(5, "layouts");
  std::vector<float> values(200000);
  std::ranges::generate(values, [&] { return random.uniform() - 0.5F; });
  const auto layouts = [](const float* data, int64_t rows, int64_t columns) {
    return std::array{Matrix::row_major(data, columns), Matrix::row_major(data, columns + 70),
                      Matrix::row_major(data, rows + 70).transposed(), Matrix::row_major(data, 0),
                      Matrix::row_major(data, 0).transposed()};
  };
  Compute reference({1, Isa::kScalar});
  Compute fastest({2});
  for (const auto& [m, n, k] : {std::array{32, 64, 130},
                                {50, 72, 300},
                                {260, 40, 140},
                                {34, 530, 20},
                                {290, 70, 9},
                                {9, 33, 1100}}) {
    const float* bias = values.data();
    for (const Matrix& a : layouts(values.data() + 1, m, k)) {
      for (const Matrix& b : layouts(values.data() + 2, k, n)) {
        const bool sums = random.bernoulli(0.5);
        const auto bits = [&, m = m, n = n, k = k](Compute& compute) {
          FloatMatrix c = FloatMatrix::Zero(m + 1, n);
          compute.matmul({m, n, k, a, b, c.data(), n, bias, sums ? &c(m, 0) : nullptr});
          return bits_of(c);
        };
        CHECK(bits(fastest) == bits(reference));
      }
    }
  }
}

TEST_CASE("two products in one job have the bits that each has alone") {
  Stream random(6, "pairs");
  // One group and several, too many for one round, and a second that needs the room for groups.
  for (const auto& [m, n, k, second_k] : {std::array{50, 64, 300, 40},
                                          {130, 300, 2100, 9},
                                          {1030, 1020, 1025, 9},
                                          {9, 33, 1100, 1100}}) {
    const Problem first(random, m, n, k);
    const Problem second(random, 700, 20, second_k);
    const FloatMatrix first_alone = first.solve({2});
    const FloatMatrix second_alone = second.solve({2});
    FloatMatrix first_c = FloatMatrix::Zero(m + 1, n);
    FloatMatrix second_c = FloatMatrix::Zero(701, 20);
    Compute({3}).matmul(first.into(first_c), second.into(second_c));
    CHECK(bits_of(first_c) == bits_of(first_alone));
    CHECK(bits_of(second_c) == bits_of(second_alone));
  }
}

TEST_CASE("the zeros of an operand count where they change a product") {
  constexpr int64_t kSide = 128;
  const auto corner = [&](float first_of_a, float value, float last_of_b, bool turned) {
    FloatMatrix a = FloatMatrix::Zero(kSide, kSide);
    FloatMatrix b = FloatMatrix::Constant(kSide, kSide, value);
    FloatMatrix c(kSide, kSide);
    a(0, 0) = first_of_a;
    b(kSide - 1, 0) = last_of_b;
    const Matrix left = Matrix::row_major(a.data(), kSide);
    const Matrix right = Matrix::row_major(b.data(), kSide);
    Compute({1}).matmul({kSide, kSide, kSide, turned ? right.transposed() : left,
                         turned ? left.transposed() : right, c.data(), kSide});
    return c(0, 0);
  };
  for (const bool turned : {false, true}) {
    CHECK(corner(2, 3, 3, turned) == 6);
    CHECK(std::isnan(corner(2, 3, INFINITY, turned)));
    CHECK(std::isnan(corner(2, 3, NAN, turned)));
    CHECK(std::isnan(corner(NAN, 3, 3, turned)));
    CHECK(corner(1e-42F, 1, 1, turned) == 1e-42F);
    // The first term underflows to -0, which only zeros of that sign leave as it is.
    CHECK(std::signbit(corner(1e-30F, -1e-30F, -1, turned)));
    CHECK(!std::signbit(corner(1e-30F, -1e-30F, 1, turned)));
  }
}

TEST_CASE("a product has the reference's bits when most of an operand is zero") {
  Stream random(6, "zeros");
  std::vector<float> full(80000);
  std::vector<float> thin(full.size());
  std::ranges::generate(full, [&] { return random.uniform() - 0.5F; });
  std::ranges::transform(full, thin.begin(), [](float x) { return x * (x > 0.4F ? 1.0F : 0.0F); });
  // Patches in stretches of 48 values, at places that overlap.
  std::vector<uint32_t> offsets(2000);
  std::iota(offsets.begin(), offsets.end(), 0);
  for (uint32_t& offset : offsets) offset += offset / 48 * 5;
  const Matrix patches{full.data(), {.offsets = offsets.data()}, {.offsets = offsets.data()}};
  const auto layouts = [](const std::vector<float>& values, int64_t rows, int64_t columns) {
    return std::array{Matrix::row_major(values.data() + 1, columns),
                      Matrix::row_major(values.data() + 2, rows).transposed()};
  };
  for (const auto& [m, n, k] :
       {std::array{33, 128, 64}, {144, 125, 129}, {250, 40, 200}, {40, 128, 530}, {48, 64, 1100}}) {
    const auto check = [&, m = m, n = n, k = k](const Matrix& a, const Matrix& b, bool biased) {
      const auto bits = [&](const ComputeOptions& options) {
        FloatMatrix c = FloatMatrix::Zero(m + 1, n + 3);
        Compute(options).matmul(
            {m, n, k, a, b, c.data(), n + 3, biased ? full.data() : nullptr, &c(m, 0)});
        return bits_of(c);
      };
      const Hash128 reference = bits({1, Isa::kScalar});
      for (const Isa isa : available_isas()) {
        if (isa != Isa::kScalar) CHECK(bits({k > 500 ? 2 : 1, isa}) == reference);
      }
    };
    for (const Matrix& a : layouts(thin, m, k)) {
      for (const Matrix& b : layouts(full, k, n)) check(a, b, true);
    }
    for (const Matrix& b : layouts(thin, k, n)) {
      for (const Matrix& a : {layouts(full, m, k)[1], patches}) check(a, b, false);
    }
  }
}

TEST_CASE("a product sees what has been written to b since the last one") {
  constexpr int64_t kSide = 64;
  const FloatMatrix a = FloatMatrix::Ones(kSide, kSide);
  FloatMatrix b(kSide, kSide);
  FloatMatrix c(kSide, kSide);
  const Product product{kSide,
                        kSide,
                        kSide,
                        Matrix::row_major(a.data(), kSide),
                        Matrix::row_major(b.data(), kSide).transposed(),
                        c.data(),
                        kSide};
  Compute compute({1});
  for (const float value : {1.0F, 2.0F, 3.0F, 4.0F, 5.0F}) {
    b.setConstant(value);
    value == 3 || value == 4 ? compute.matmul_in_task(product) : compute.matmul(product);
    CHECK(c(1, 1) == kSide * value);
  }
}

TEST_CASE("a product is summed in the documented order, however large it is") {
  Stream random(2, "order");
  for (const auto& [m, n, k] :
       {std::array{3, 5, 300}, {4, 3, 2500}, {2, 4100, 1025}, {1100, 500, 3100}}) {
    if (m > 1000 && kernels_for().isa == Isa::kScalar) continue;  // Minutes without vectors.
    const Problem problem(random, m, n, k);
    const FloatMatrix c = problem.solve({});
    for (const auto& [i, j] : {std::array{0, 0}, {m / 2, n / 2}, {m - 1, n - 1}}) {
      CHECK(std::bit_cast<uint32_t>(c(i, j)) == std::bit_cast<uint32_t>(problem.by_the_book(i, j)));
    }
  }
}

TEST_CASE("the software fma has the C library's bits, also where rounding twice would not") {
  Stream random(4, "fma");
  int rounded_twice_differs = 0;
  for (int round = 0; round < 200000; ++round) {
    // A product just off half a unit in the last place of c, which may be subnormal.
    const int exponent = static_cast<int>(random.below(200)) - 140;
    const float nudge = static_cast<float>(1 + random.below(3)) * 0x1p-23F;
    std::array x{std::ldexp(1 + nudge, -40), std::ldexp(1 - nudge, std::max(exponent, -126) + 16),
                 std::ldexp(1 + random.uniform(), exponent)};
    if (round % 2 == 0)
      std::ranges::generate(x, [&] { return std::bit_cast<float>(random.word()); });
    const float exact = std::fma(x[0], x[1], x[2]);
    if (std::isnan(exact)) continue;
    REQUIRE(std::bit_cast<uint32_t>(software_fma(x[0], x[1], x[2])) ==
            std::bit_cast<uint32_t>(exact));
    rounded_twice_differs +=
        static_cast<float>(static_cast<double>(x[0]) * x[1] + x[2]) != exact ? 1 : 0;
  }
  CHECK(rounded_twice_differs > 10000);
}

TEST_CASE("a long product stays close to float64") {
  Stream random(3, "accuracy");
  const Problem problem(random, 5, 7, 20000);
  const Eigen::MatrixXd a = problem.a.cast<double>();
  const Eigen::MatrixXd b = problem.b.cast<double>();
  Eigen::MatrixXd exact(6, 7);
  exact << a.lazyProduct(b).rowwise() + problem.bias.row(0).cast<double>(), b.colwise().sum();
  CHECK((problem.solve({}).cast<double>() - exact).norm() < 5e-7 * exact.norm());
}

TEST_CASE("every kernel has the reference's bits on every instruction set") {
  for (const SelftestCase& test : kernel_cases()) {
    CAPTURE(test.name);
    const Hash128 reference = test.run({1, Isa::kScalar});
    for (const Isa isa : available_isas()) CHECK(test.run({3, isa}) == reference);
  }
}

TEST_CASE("an activation that keeps its gates has the bits of one that does not") {
  constexpr int64_t kCount = 203;
  Stream random(7, "gates");
  const Problem values(random, 1, 1, kCount);
  const FloatMatrix x = 30 * values.a;
  const Kernels& reference = kernels_for(Isa::kScalar);
  for (const Function function : {Function::kGelu, Function::kSilu}) {
    FloatMatrix y = x;
    FloatMatrix dx = values.b;
    reference.apply(function, x.data(), y.data(), kCount);
    reference.apply_backward(function, x.data(), y.data(), dx.data(), dx.data(), kCount);
    for (const Isa isa : available_isas()) {
      FloatMatrix gates = x;
      FloatMatrix result = x;
      kernels_for(isa).gate(function, x.data(), gates.data(), result.data(), kCount);
      CHECK(bits_of(result) == bits_of(y));
      result = values.b;
      kernels_for(isa).gate_backward(function, x.data(), gates.data(), result.data(), result.data(),
                                     kCount);
      CHECK(bits_of(result) == bits_of(dx));
    }
  }
}

TEST_CASE("attention's weights have the bits of a softmax over the keys that each query sees") {
  constexpr int64_t kStride = 70;
  Stream random(8, "scores");
  const Kernels& reference = kernels_for(Isa::kScalar);
  for (const Queries queries : {Queries{16, kStride, 1, 32},
                                {16, kStride, 49, 64},
                                {5, kStride, 33, 37},
                                {16, kStride, 33, 55},
                                {11, kStride, 43, 43}}) {
    const FloatMatrix scores = 40 * Problem(random, queries.count, 1, kStride).a;
    const FloatMatrix gradients = Problem(random, queries.count, 1, kStride).a;
    FloatMatrix y = scores;
    FloatMatrix dx = gradients;
    y.leftCols(queries.keys).setZero();
    dx.leftCols(queries.keys).setZero();
    for (int64_t i = 0; i < queries.count; ++i) {
      const int64_t seen = std::min(queries.seen + i, queries.keys);
      reference.softmax(&scores(i, 0), 0.3F, &y(i, 0), seen);
      reference.softmax_backward(&y(i, 0), &gradients(i, 0), 0.3F, &dx(i, 0), seen);
    }
    for (const Isa isa : available_isas()) {
      FloatMatrix result = scores;
      kernels_for(isa).weigh_scores(result.data(), queries, 0.3F);
      CHECK(bits_of(result) == bits_of(y));
      result = gradients;
      kernels_for(isa).weigh_scores_backward(y.data(), result.data(), queries, 0.3F);
      CHECK(bits_of(result) == bits_of(dx));
    }
  }
}

TEST_CASE("the elementary functions keep to their error bounds") {
  for (const Elementary& elementary : kElementary) {
    CAPTURE(std::string(elementary.name));
    CHECK(worst_ulps(kernels_for(), elementary, 8191) <= elementary.bound);
  }
}

TEST_CASE("the elementary functions are exact at zeros, infinities, NaN and subnormals") {
  using Limits = std::numeric_limits<float>;
  for (const Elementary& elementary : kElementary) {
    for (const float edge :
         {0.0F, Limits::denorm_min(), 1e-42F, Limits::infinity(), Limits::quiet_NaN()}) {
      for (const float x : {edge, -edge}) {
        CAPTURE(std::string(elementary.name));
        CAPTURE(x);
        const auto exact = static_cast<float>(elementary.exact(x));
        CHECK(apply_bits(elementary.function, x) ==
              (std::isnan(exact) ? 0x7FC00000 : std::bit_cast<uint32_t>(exact)));
      }
    }
  }
  CHECK(apply_bits(Function::kExp, -103.5F) == 1);
}

TEST_CASE("activations and pooling pass a NaN on") {
  for (const Function function :
       {Function::kRelu, Function::kGelu, Function::kSilu, Function::kSigmoid}) {
    CHECK(apply_bits(function, NAN) == 0x7FC00000);
  }
  const std::array<uint32_t, 3> offsets{0, 1, 2};
  for (const size_t place : offsets) {
    std::array<float, 3> x{1, 2, 3};
    x[place] = NAN;
    float y = 0;
    float winner = 0;
    kernels_for().max_pool(x.data(), {offsets.data(), 1, offsets.data(), 3, 1}, &y, &winner);
    CHECK(std::isnan(y));
  }
}

TEST_CASE("Adam's moments go to zero without passing through the subnormals") {
  const Update update{.gradient_scale = 1,
                      .keep = 1,
                      .new_share1 = 0.1F,
                      .beta2 = 0.9F,
                      .correction2 = 1,
                      .epsilon = 1e-8F};
  const float gradient = 0;
  float weight = 1;
  float m = 1;
  float v = 1;
  for (int step = 0; step < 1000; ++step) {
    REQUIRE(kernels_for().adam(update, &gradient, &weight, &m, &v, 1));
    REQUIRE(std::fpclassify(m) != FP_SUBNORMAL);
    REQUIRE(std::fpclassify(v) != FP_SUBNORMAL);
  }
  CHECK(m == 0);
  CHECK(v == 0);
}

TEST_CASE("the caller's floating-point mode changes nothing, and is put back") {
  const Scratch scratch;
  const SelftestCase model = model_cases(scratch.path()).front();
  const Hash128 standard = model.run({2});
  const FloatMode foreign(FloatMode::kFlushAndRoundUp);
  const volatile float tiny = 1e-30F;
  CHECK(model.run({2}) == standard);
  CHECK(tiny * 1e-10F == 0);
}

TEST_CASE("the pool runs each task once, job after job, and passes an exception on") {
  ThreadPool pool(5);
  std::vector<int> runs(64);
  for (int job = 0; job < 6400; ++job)
    pool.run(job % 64 + 1, [&](int64_t task, int) { ++runs[task]; });
  for (int task = 0; task < 64; ++task) CHECK(runs[task] == 100 * (64 - task));
  const auto throwing = [](int64_t task, int) {
    if (task == 17) throw Error("task {}", task);
  };
  CHECK(error_of([&] { pool.run(20, throwing); }) == "task 17");
  CHECK_NOTHROW(pool.run(10, throwing));
}

TEST_CASE("waiting threads do the idle work a slice at a time, until it ends or is withdrawn") {
  ThreadPool pool(3);
  std::atomic<int> slices = 0;
  std::atomic<int> inside = 0;
  std::atomic<bool> overlapped = false;
  const auto slice_until = [&](int last) {
    return [&, last] {
      if (++inside > 1) overlapped = true;
      std::this_thread::yield();
      const bool has_more = ++slices < last;
      --inside;
      return has_more;
    };
  };
  const auto run_jobs = [&](int wanted) {
    for (int job = 0; job < 100 || slices < wanted; ++job) pool.run(3, [](int64_t, int) {});
  };
  {
    const ThreadPool::IdleWork work(pool, slice_until(50));
    run_jobs(50);
    run_jobs(0);
    CHECK(slices == 50);
  }
  {
    const ThreadPool::IdleWork endless(pool, slice_until(INT32_MAX));
    run_jobs(100);
  }
  const int at_withdrawal = slices;
  run_jobs(0);
  CHECK(slices == at_withdrawal);
  CHECK_FALSE(overlapped);
}

}  // namespace
}  // namespace trainback::testing
