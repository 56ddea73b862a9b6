// Normalising the rows of conditional tables, as `Layout.log_probs` and `Lowered.entries` define
// it.
//
// XLA takes a dozen steps for this, and hands a program with so much arithmetic to another thread.
// For one row of a small network, that takes several times as long as the contraction.
#pragma once

#include <cmath>

#include "arguments.h"

namespace pgm {

// The arrays are the spans, a flag for each entry that is not a structural zero, the values
// followed by their marks (see numerics/leaves.py), and the result.
class Normalizing final : public Job {
  struct Rows {
    int32_t length, start, stop;
  };

 public:
  explicit Normalizing(Span<Buffer> buffers) {
    require(buffers.size == 4 && buffers[1].itemsize == 1, "there is no such task");
    const Integers words = buffers[0];
    spans_ = {reinterpret_cast<const Rows*>(words.data), words.size / 3};
    support_ = static_cast<const uint8_t*>(buffers[1].data), leaf_ = buffers[2],
    result_ = buffers[3];
    require(buffers[1].size == result_.size && leaf_.size == 2 * result_.size,
            "an array does not fit the plan");
    int64_t end = 0;
    for (const Rows& rows : spans_) {
      require(rows.length > 0 && rows.start == end && rows.stop >= end &&
                  (rows.stop - end) % rows.length == 0,
              "the plan is damaged");
      end = rows.stop;
    }
    require(end == result_.size, "the plan is damaged");
  }

  // A row of a table goes in each lane.
  void work(int) override {
    constexpr int N = EXP_LANES;
    using Plain = Doubles<N>;
    for (const Rows& rows : spans_)
      for (int64_t first = rows.start; first < rows.stop; first += int64_t(N) * rows.length) {
        const int count = std::min<int64_t>(N, (rows.stop - first) / rows.length);
        auto place = [&](int lane, int64_t i) {
          return first + std::min(lane, count - 1) * int64_t(rows.length) + i;
        };
        Plain *logs = memory_.reserve<Plain>(rows.length), peak = Plain::all(-INF),
              sum = Plain::zero();
        leaf_.typed([&](auto* values) {
          for (int64_t i = 0; i < rows.length; i++)
            logs[i] = Plain::of([&](int lane) {
              const int64_t at = place(lane, i);
              const double mark = values[result_.size + at];
              if (mark != 0 && std::abs(mark) < LARGEST_MARK) return mark > 0 ? OPEN_ZERO : -INF;
              return support_[at] ? double(values[at]) : -INF;
            });
        });
        auto closed = [&](int64_t i) {
          return if_equal(logs[i], OPEN_ZERO, Plain::all(-INF), logs[i]);
        };
        for (int64_t i = 0; i < rows.length; i++) peak = if_above(closed(i), peak, closed(i), peak);
        for (int64_t i = 0; i < rows.length; i++) sum = sum + as<Plain>(exp_of(closed(i) - peak));
        const Plain total = log_of(sum);
        result_.typed([&](auto* values) {
          for (int64_t i = 0; i < rows.length; i++) {
            const Plain found = if_equal(logs[i], OPEN_ZERO, logs[i], logs[i] - peak - total);
            for (int lane = 0; lane < count; lane++) values[place(lane, i)] = found[lane];
          }
        });
      }
  }

 private:
  static constexpr double LARGEST_MARK = 0x1p-80;

  Span<Rows> spans_;
  const uint8_t* support_;
  Floats leaf_, result_;
  Scratch memory_;
};

}  // namespace pgm
