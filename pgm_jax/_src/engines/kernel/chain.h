// Forward-backward along chains with one transition matrix. Here the lanes hold states, not rows.
//
// The tasks are those of a contraction. The plan is the number of states and of steps, the entries
// are the log transitions, a row's index is its length, and its values are the log-likelihoods of
// each state at each step. The marginals are the smoothed beliefs, which are zero in padding.
#pragma once

#include "arguments.h"

namespace pgm {

struct ChainCall : Arguments {
  ChainCall(Task task, Span<Buffer> buffers) : Arguments(task, buffers) {
    require(task <= GRADIENT && words.size == 2 && words.data[0] > 0 && words.data[1] > 0, "the plan is damaged");
    size = words.data[0], steps = words.data[1];
    check_sizes(size * size, 1, size * steps, size * steps);
  }

  int64_t size, steps;
};

template <class Number>
class Sequence final : public Stage {
  static constexpr int N = Number::LANES;
  using Scalar = typename Number::template WithLanes<1>;
  using Primal = typename Number::Primal;
  using Plain = Doubles<N>;

 public:
  Sequence(const ChainCall& call, Scratch& memory, std::vector<double>& gradient)
      : Stage(1), call_(call), size_(call.size), packs_((call.size + N - 1) / N), memory_(memory), gradient_(gradient) {}

  bool attempt(int64_t row, int) override {
    auto in_range = [] { return Number::WIDE || stayed_in_range(); };
    watch_range();
    if (matrix_.empty()) prepare(), matrix_fits_ = in_range();
    if (!matrix_fits_) return false;
    row_ = row, length_ = std::clamp<int64_t>(call_.indices.data[row], 0, call_.steps);
    goes_back_ = call_.task == GRADIENT || call_.marginals.size;
    beliefs_ = memory_.reserve<Number>(packs_ * (goes_back_ ? length_ : 2));
    forward();
    if (!in_range()) return false;
    if (goes_back_ && total_ != -INF) backward();
    if (!in_range()) return false;
    write();
    return true;
  }

 private:
  // Pack `p` of the `size_` numbers from `start` on, `stride` apart, with `spare` beyond them.
  INLINE Plain read(const Floats& array, int64_t start, int64_t stride, int64_t p, double spare) const {
    if (!array.size) return Plain::zero();
    return array.typed([&](auto* values) __attribute__((always_inline)) {
      values += start + p * N * stride;
      if (p * N + N <= size_) return Plain::of([&](int lane) { return values[lane * stride]; });
      return Plain::of([&](int lane) { return p * N + lane < size_ ? values[lane * stride] : spare; });
    });
  }

  static INLINE Scalar sum_of(const Number* vector, int64_t packs) {
    Number sum = vector[0];
    for (int64_t p = 1; p < packs; p++) sum = sum + vector[p];
    return settled((sum.lane(0) + sum.lane(1)) + (sum.lane(2) + sum.lane(3)) +
                   ((sum.lane(4) + sum.lane(5)) + (sum.lane(6) + sum.lane(7))));
  }

  void prepare() {
    matrix_.resize(size_ * packs_), transposed_.resize(size_ * packs_), vectors_.resize(3 * packs_);
    const Floats moving = call_.task == TANGENTS ? call_.d_entries : Floats();
    auto entry = [&](int64_t start, int64_t stride, int64_t p) {
      return entry_of<Number>(read(call_.entries, start, stride, p, -INF), Plain::zero(), read(moving, start, stride, p, 0));
    };
    for (int64_t i = 0; i < size_; i++)
      for (int64_t p = 0; p < packs_; p++)
        matrix_[i * packs_ + p] = entry(i * size_, 1, p), transposed_[i * packs_ + p] = entry(i, size_, p);
  }

  // The likelihoods at step t, less the peak that it returns. A cotangent goes in as their tangent.
  INLINE double likelihoods(int64_t t, Number* out) const {
    const int64_t start = (row_ * call_.steps + t) * size_;
    const Floats& moving = call_.task == TANGENTS ? call_.d_row_values : call_.d_marginals;
    Plain peaks = Plain::all(-INF);
    for (int64_t p = 0; p < packs_; p++) {
      const Plain logs = read(call_.row_values, start, 1, p, -INF);
      peaks = if_above(logs, peaks, logs, peaks);
    }
    double peak = -INF;
    for (int lane = 0; lane < N; lane++) peak = std::max(peak, peaks[lane]);
    peak = -INF < peak && peak < INF ? peak : 0;
    for (int64_t p = 0; p < packs_; p++)
      out[p] = entry_of<Number>(read(call_.row_values, start, 1, p, -INF), Plain::all(peak),
                                Number::DUAL ? read(moving, start, 1, p, 0) : Plain::zero());
    return peak;
  }

  template <int PACKS>
  INLINE void multiply_some(const Number* vector, const Number* matrix, const Number& factor, Number* out) const {
    // With one pack, two sums take turns, so that each need not wait for the other.
    constexpr int TURNS = PACKS == 1 ? 2 : 1;
    Number sums[TURNS][PACKS];
    for (auto& own : sums) for (Number& sum : own) sum = Number::zero();
    for (int64_t i = 0; i < size_; i += TURNS)
      for (int turn = 0; turn < TURNS && i + turn < size_; turn++) {
        const Number weight = Number::spread(vector[uint64_t(i + turn) / N].lane(uint64_t(i + turn) % N));
        for (int p = 0; p < PACKS; p++) sums[turn][p] = multiply_add(sums[turn][p], weight, matrix[(i + turn) * packs_ + p]);
      }
    for (int p = 0; p < PACKS; p++) out[p] = settled((TURNS == 1 ? sums[0][p] : sums[0][p] + sums[TURNS - 1][p]) * factor);
  }

  // `vector` times a matrix, divided by the power of two that it returns, to keep it near one.
  INLINE double multiply(const Number* vector, const Number* matrix, Number* out) const {
    Doubles<1> exponent = Doubles<1>::zero();
    if constexpr (!Number::WIDE) {
      const Doubles<1> sum = primal(sum_of(vector, packs_));
      exponent = if_equal(sum, 0, exponent, exponent_of(sum));
    }
    const Number factor = constant<Number>(two_to(exponent * -1.0)[0]);
    constexpr int MANY = Number::WIDE ? 1 : 4;
    int64_t p = 0;
    if constexpr (MANY > 1)
      for (; p + MANY <= packs_; p += MANY) multiply_some<MANY>(vector, matrix + p, factor, out + p);
    for (; p < packs_; p++) multiply_some<1>(vector, matrix + p, factor, out + p);
    return exponent[0];
  }

  NOINLINE void forward() {
    double peaks = 0, exponent = 0;
    Number *seen = vectors_.data(), *now = nullptr;
    for (int64_t t = 0; t < length_; t++) {
      const Number* before = now;
      now = beliefs_ + (goes_back_ ? t : t % 2) * packs_;
      peaks += likelihoods(t, t ? seen : now);
      if (!t) continue;
      exponent += multiply(before, matrix_.data(), now);
      for (int64_t p = 0; p < packs_; p++) now[p] = now[p] * seen[p];
    }
    root_ = length_ ? sum_of(now, packs_) : constant<Scalar>(1);
    total_ = log_of(primal(root_))[0] + peaks + exponent * LN2;
  }

  // Turns each filtered belief into the smoothed one, and counts the transitions if they are wanted.
  NOINLINE void backward() {
    Number *later = &vectors_[packs_], *after = &vectors_[2 * packs_];
    const bool counting = call_.task == GRADIENT && call_.d_entries.size;
    pairs_.assign(counting ? size_ * packs_ : 0, Number::zero());
    std::fill_n(after, packs_, constant<Number>(1));
    double exponent = 0;
    for (int64_t t = length_ - 1; t >= 0; t--) {
      Number *belief = beliefs_ + t * packs_, *joint = vectors_.data();
      for (int64_t p = 0; p < packs_; p++) joint[p] = belief[p] * after[p];
      const Scalar share = inverse(sum_of(joint, packs_));
      if (counting && t < length_ - 1) {
        const Scalar scale = share * as<Scalar>(two_to(Doubles<1>::all(-exponent)));
        for (int64_t i = 0; i < size_; i++) {
          const Number weight = Number::spread(belief[uint64_t(i) / N].lane(uint64_t(i) % N) * scale);
          Number* own = &pairs_[i * packs_];
          for (int64_t p = 0; p < packs_; p++) own[p] = multiply_add(own[p], weight, later[p]);
        }
      }
      for (int64_t p = 0; p < packs_; p++) belief[p] = joint[p] * Number::spread(share);
      if (!t) break;
      likelihoods(t, later);
      for (int64_t p = 0; p < packs_; p++) later[p] = later[p] * after[p];
      exponent = multiply(later, transposed_.data(), after);
    }
  }

  // What the task wants of a belief or a count: itself, its tangent, or the gradient that they make.
  INLINE Plain result_of(const Number& x, double weight) const {
    if constexpr (Number::DUAL) return as<Plain>(x.value) * weight + as<Plain>(x.tangent);
    else return as<Plain>(x) * weight;
  }

  NOINLINE void write() {
    const bool possible = total_ != -INF;
    const double weight = call_.task == GRADIENT ? call_.totals[row_] : call_.task == SUMS;
    if (call_.task == SUMS) call_.totals.set(row_, total_);
    if constexpr (Number::DUAL)
      if (call_.task == TANGENTS)
        call_.totals.set(row_, possible ? as<Doubles<1>>(root_.tangent * inverse(root_.value))[0] : 0);
    const Floats& array = call_.task == SUMS ? call_.marginals : call_.task == TANGENTS ? call_.d_marginals : call_.d_row_values;
    if (array.size)
      array.typed([&](auto* values) {
        const int64_t length = possible ? length_ : 0;
        values += row_ * call_.steps * size_;
        for (int64_t t = 0; t < length; t++)
          for (int64_t p = 0; p < packs_; p++) {
            const Plain found = result_of(beliefs_[t * packs_ + p], weight);
            auto* own = values + t * size_ + p * N;
            if (p * N + N <= size_) for (int lane = 0; lane < N; lane++) own[lane] = found[lane];
            else for (int lane = 0; lane < size_ - p * N; lane++) own[lane] = found[lane];
          }
        std::fill(values + length * size_, values + call_.steps * size_, 0);
      });
    for (int64_t i = 0; possible && !gradient_.empty() && i < size_; i++)
      for (int64_t p = 0; p < packs_; p++) {
        const Plain counts = result_of(pairs_[i * packs_ + p] * matrix_[i * packs_ + p], weight);
        for (int lane = 0; lane < N && p * N + lane < size_; lane++) gradient_[i * size_ + p * N + lane] += counts[lane];
      }
  }

  const ChainCall& call_;
  const int64_t size_, packs_;  // The states, and the packs that hold them.
  Scratch& memory_;
  std::vector<double>& gradient_;
  std::vector<Number> matrix_, transposed_, vectors_, pairs_;
  bool matrix_fits_ = false, goes_back_ = false;
  int64_t row_ = 0, length_ = 0;
  Number* beliefs_ = nullptr;
  Scalar root_;
  double total_ = 0;
};

class Chains final : public JobWithGradient {
 public:
  Chains(Task task, Span<Buffer> buffers, int threads) : call_(task, buffers) {
    share_out(call_.rows, call_.steps * (call_.size * call_.size + 500.0), 1, threads);
    begin_gradient(call_);
  }

  void work(int worker) override {
    Scratch memory;
    Stages stages;
    auto add = [&](auto number) {
      using Number = decltype(number);
      if (call_.is_dual()) stages.add(new Sequence<Dual<Number>>(call_, memory, gradients_[worker]));
      else stages.add(new Sequence<Number>(call_, memory, gradients_[worker]));
    };
    add(Doubles<8>{}), add(Wide<8>{});
    stages.run(first_row(worker), first_row(worker + 1));
  }

 private:
  const ChainCall call_;
};

}  // namespace pgm
