#include <cmath>
#include <deque>

#include "base/error.h"
#include "engine/ops/elementary.h"
#include "engine/ops/ops.h"
#include "engine/ops/pieces.h"

namespace trainback::ops {
namespace {

// Waking a thread costs about as much as a cheap formula on this many elements.
constexpr int64_t kFormulaGrain = 16 * kPieceLength;

// The formulas on one float64 at a time.
namespace float64 {

#define TRAINBACK_INLINE inline

using Real = double;
using Float = double;

struct Position {
  int64_t i;

  double load(const double* array) const { return array[i]; }
  void store(double* array, double value) const { array[i] = value; }
};

template <class Body>
void for_each(int64_t n, const Body& body) {
  for (int64_t i = 0; i < n; ++i) body(Position{i});
}

using std::fma;
double splat(double x) { return x; }
double negate(double x) { return -x; }
double magnitude(double x) { return std::abs(x); }
double square_root(double x) { return std::sqrt(x); }
bool is_nan(double x) { return std::isnan(x); }
double select(bool condition, double yes, double no) { return condition ? yes : no; }
double exp_of(double x) { return find_elementary("exp")->for_float64(x, 0); }
double log_of(double x) { return find_elementary("log")->for_float64(x, 0); }
double erf_of(double x) { return find_elementary("erf")->for_float64(x, 0); }
double tanh_of(double x) { return find_elementary("tanh")->for_float64(x, 0); }
double decay_of(double x) { return exp_of(x); }
double sigmoid_of(double x) { return 1 / (1 + exp_of(-x)); }

#include "engine/kernels/formulas-inl.h"

#undef TRAINBACK_INLINE

}  // namespace float64

const std::byte* end_of(const View& view) {
  const int64_t last = offset_of(view, view.count() - 1, view.rank());
  return view.as<std::byte>() + (last + 1) * (view.type == Type::kFloat32 ? 4 : 8);
}

// Whether writing y could change an element of x before it has been read.
bool interferes(const View& y, const View& x) {
  if (x.data == y.data && x.sizes == y.sizes && x.strides == y.strides) return false;
  return x.as<std::byte>() < end_of(y) && y.as<std::byte>() < end_of(x);
}

void require_own_places(const View& y) {
  int64_t reach = 0;
  const std::vector<int> order = y.memory_order();
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (y.sizes[*axis] > 1 && y.strides[*axis] <= reach) {
      throw Error("the elements of its output may share memory");
    }
    reach += (y.sizes[*axis] - 1) * y.strides[*axis];
  }
}

// kernel(inputs, y, n) works on contiguous pieces.
template <class T, class Kernel>
void map_pieces(Compute& compute, std::span<const View> inputs, const View& y, int64_t grain,
                const Kernel& kernel) {
  require_own_places(y);
  std::vector<View> views{y};
  std::deque<std::vector<T>> copies;
  for (const View& x : inputs) {
    views.push_back(x.require(x.sizes, y.type));
    if (x.count() == 0 || !interferes(y, x)) continue;
    views.back() = View::row_major(copies.emplace_back(x.count()).data(), x.sizes, x.type);
    copy(compute, x, views.back());
  }
  for_each_piece<T, 1 + kMaxFormulaInputs>(compute, std::move(views), grain,
                                           [&](auto& pieces, int64_t first, int64_t n) {
                                             FormulaInputs<T> x{};
                                             for (size_t i = 0; i < inputs.size(); ++i)
                                               x[i] = pieces[i + 1].read(first, n);
                                             kernel(x, pieces[0].place(first), n);
                                             pieces[0].write_back(first, n);
                                           });
}

template <class T>
void map_elementary(Compute& compute, Elementary::Function function, std::span<const View> inputs,
                    const View& y) {
  const size_t last = inputs.size() - 1;
  map_pieces<T>(compute, inputs, y, 256, [&](FormulaInputs<T> x, T* out, int64_t n) {
    for (int64_t i = 0; i < n; ++i) out[i] = static_cast<T>(function(x[0][i], x[last][i]));
  });
}

}  // namespace

void pointwise(Compute& compute, std::string_view name, std::span<const View> inputs,
               const View& y) {
  const auto* signature = std::ranges::find(kFormulas, name, &FormulaSignature::name);
  const auto formula = static_cast<Formula>(signature - kFormulas.begin());
  const bool is_single = y.type == Type::kFloat32;
  const bool has_formula = signature != kFormulas.end();
  // float32 takes the vector kernel where there are both, and float64 the more exact function.
  const Elementary* function = is_single && has_formula ? nullptr : find_elementary(name);
  const int wanted = function != nullptr ? function->inputs : has_formula ? signature->inputs : -1;
  if (std::ssize(inputs) != wanted) {
    throw Error("there is no pointwise operator {} of {} inputs", name, inputs.size());
  }
  if (y.count() == 0) return;
  if (function != nullptr) {
    is_single ? map_elementary<float>(compute, function->for_float32, inputs, y)
              : map_elementary<double>(compute, function->for_float64, inputs, y);
  } else if (is_single) {
    map_pieces<float>(compute, inputs, y, kFormulaGrain, [&](auto x, float* out, int64_t n) {
      compute.kernels().formula(formula, x, out, n);
    });
  } else {
    map_pieces<double>(compute, inputs, y, kPieceLength, [&](auto x, double* out, int64_t n) {
      float64::formula(formula, x, out, n);
    });
  }
}

void adam(Compute& compute, const Update& update, const View& gradient, const View& weight,
          const View& m, const View& v) {
  const std::vector<View> views{weight, m, v, gradient};
  for (const View& view : views) view.require(weight.sizes);
  if (weight.count() == 0) return;
  for (const View& written : std::span(views).first(3)) require_own_places(written);
  for_each_piece<float, 4>(
      compute, views, kFormulaGrain, [&](auto& pieces, int64_t first, int64_t n) {
        const auto piece = [&](int i) { return pieces[i].read(first, n); };
        compute.kernels().adam(update, piece(3), piece(0), piece(1), piece(2), n);
        for (int i = 0; i < 3; ++i) pieces[i].write_back(first, n);
      });
}

}  // namespace trainback::ops
