#include "debug/search/rows.h"

#include <algorithm>
#include <numeric>

#include "snapshot/run/rank_failures.h"

namespace trainback::debug {
namespace {

constexpr size_t kMostWithFillers = 4;

}  // namespace

bool fails_alike(const Outcome& tried, const Failure& wanted) {
  if (!tried.failure) return false;
  const Failure& failure = *tried.failure;
  // One line of a script can raise another error for fewer rows, as batch norm does for one.
  const auto type_of = [](const Failure& it) {
    const std::string_view message = message_without_rank(it);
    return it.kind == FailureKind::kException ? message.substr(0, message.find(':')) : "";
  };
  return failure.kind == wanted.kind && failure.step == wanted.step &&
         failure.where == wanted.where && type_of(failure) == type_of(wanted) &&
         rank_of(failure) == rank_of(wanted);
}

Rows fewest_rows(size_t count, const Rows& likely, const RowTest& fails) {
  Rows rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  if (!likely.empty() && likely.size() < count && fails(likely)) rows = likely;
  // Takes away ever smaller runs of rows. Single ones are tried until none can go.
  for (size_t length = (rows.size() + 1) / 2; rows.size() > 1;) {
    bool shrank = false;
    for (size_t start = 0; start < rows.size() && length < rows.size();) {
      Rows rest = rows;
      rest.erase(rest.begin() + static_cast<ptrdiff_t>(start),
                 rest.begin() + static_cast<ptrdiff_t>(std::min(start + length, rows.size())));
      if (fails(rest)) {
        rows = std::move(rest);
        shrank = true;
      } else {
        start += length;
      }
    }
    if (length == 1 && !shrank) break;
    length = (std::min(length, rows.size()) + 1) / 2;
  }
  return rows;
}

Rows fewest_rows_of_one_half(size_t count, const RowTest& fails) {
  if (count < 2) return {};
  Rows first(count / 2);
  Rows second(count - first.size());
  std::iota(first.begin(), first.end(), 0);
  std::iota(second.begin(), second.end(), first.size());
  const bool is_in_first = fails(first);
  if (is_in_first == fails(second)) return {};
  const Rows& half = is_in_first ? first : second;
  const auto in_batch = [&](Rows rows) {
    for (size_t& row : rows) row = half[row];
    return rows;
  };
  return in_batch(
      fewest_rows(half.size(), {}, [&](const Rows& rows) { return fails(in_batch(rows)); }));
}

Rows without_fillers(const Rows& rows, size_t count, const RowTest& fails) {
  if (rows.size() < 2 || rows.size() > kMostWithFillers) return rows;
  Rows alone;
  for (const size_t kept : rows) {
    Rows tried(count);
    std::iota(tried.begin(), tried.end(), 0);
    std::erase_if(tried,
                  [&](size_t row) { return row != kept && std::ranges::count(rows, row) > 0; });
    if (fails(tried)) alone.push_back(kept);
  }
  return alone.empty() ? rows : alone;
}

}  // namespace trainback::debug
