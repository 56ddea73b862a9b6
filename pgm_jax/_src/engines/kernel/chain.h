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
  static constexpr int N = Number::LANES, BLOCK = REGISTER_BYTES / 16;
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
    const int64_t kept = packs_ * (goes_back_ ? length_ : 2);
    likelihoods_ = memory_.reserve<Primal>(length_ * packs_ + BLOCK + kept * (1 + Number::DUAL));
    beliefs_ = reinterpret_cast<Number*>(likelihoods_ + length_ * packs_ + BLOCK);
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

  // `f` over COUNT lanes from FIRST on, two halves at a time.
  template <int FIRST, int COUNT, class Lanes, class F>
  static INLINE auto across(const Lanes& x, F f) {
    if constexpr (COUNT == 1) return x.lane(FIRST);
    else return f(across<FIRST, COUNT / 2>(x, f), across<FIRST + COUNT / 2, COUNT / 2>(x, f));
  }

  static INLINE Scalar sum_of(const Number* vector, int64_t packs) {
    Number sum = vector[0];
    for (int64_t p = 1; p < packs; p++) sum = sum + vector[p];
    return settled(across<0, N>(sum, [](auto a, auto b) { return a + b; }));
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

  // Exponentiates each step's values less their peak, and returns the sum of the peaks.
  NOINLINE double find_likelihoods() {
    double total = 0;
    for (int64_t t = 0; t < length_; t++) {
      const int64_t start = (row_ * call_.steps + t) * size_;
      Plain peaks = Plain::all(-INF);
      for (int64_t p = 0; p < packs_; p++) {
        const Plain logs = read(call_.row_values, start, 1, p, -INF);
        peaks = if_above(logs, peaks, logs, peaks);
      }
      double peak = across<0, N>(peaks, [](auto a, auto b) { return if_above(a, b, a, b); })[0];
      total += peak = -INF < peak && peak < INF ? peak : 0;
      for (int64_t p = 0; p < packs_; p++) {
        const Plain logs = read(call_.row_values, start, 1, p, -INF) - peak;
        if constexpr (Number::WIDE) likelihoods_[t * packs_ + p] = exp_of(logs);
        else likelihoods_[t * packs_ + p] = logs;
      }
    }
    if constexpr (!Number::WIDE) {
      // One exponential is a long chain of steps that wait for each other, so several go together.
      using Block = Doubles<BLOCK * N>;
      std::fill_n(likelihoods_ + length_ * packs_, BLOCK, Plain::zero());
      Block* blocks = reinterpret_cast<Block*>(likelihoods_);
      for (int64_t i = 0; i * BLOCK < length_ * packs_; i++) blocks[i] = as<Block>(exp_of(blocks[i]));
    }
    return total;
  }

  // A cotangent of the beliefs goes in as the tangent of the likelihoods.
  INLINE Number likelihood(int64_t t, int64_t p) const {
    const Primal& value = likelihoods_[t * packs_ + p];
    if constexpr (Number::DUAL) {
      const Floats& moving = call_.task == TANGENTS ? call_.d_row_values : call_.d_marginals;
      return {value, value * as<Primal>(read(moving, (row_ * call_.steps + t) * size_, 1, p, 0))};
    } else {
      return value;
    }
  }

  template <int PACKS>
  INLINE void multiply_some(const Number* vector, const Number* matrix, Number* out) const {
    // Enough sums take turns that none waits for its last addition.
    constexpr int TURNS = PACKS == 1 ? 2 : 1;
    Number sums[TURNS][PACKS];
    for (auto& own : sums) for (Number& sum : own) sum = Number::zero();
    const int64_t packs = packs_, whole = size_ / N;
    auto add = [&](const Number& weights, int lane, int turn) __attribute__((always_inline)) {
      const Number weight = Number::spread(weights.lane(lane));
      for (int p = 0; p < PACKS; p++) sums[turn][p] = multiply_add(sums[turn][p], weight, matrix[p]);
      matrix += packs;
    };
    for (int64_t i = 0; i < whole; i++)
      for (int lane = 0; lane < N; lane += TURNS)
        for (int turn = 0; turn < TURNS; turn++) add(vector[i], lane + turn, turn);
    for (int lane = 0; lane < size_ - whole * N; lane++) add(vector[whole], lane, 0);
    for (int p = 0; p < PACKS; p++) out[p] = settled(TURNS == 1 ? sums[0][p] : sums[0][p] + sums[TURNS - 1][p]);
  }

  // `vector` times a matrix. At some steps t the product is then divided by a power of two, to keep
  // it near one, and the exponent is returned.
  INLINE double multiply(const Number* vector, const Number* matrix, Number* out, int64_t t) const {
    constexpr int MANY = Number::WIDE ? 1 : std::max<int>(2, 8 * REGISTER_BYTES / sizeof(Number));
    int64_t p = 0;
    if constexpr (MANY > 2)
      for (; p + MANY <= packs_; p += MANY) multiply_some<MANY>(vector, matrix + p, out + p);
    if constexpr (MANY > 1)
      for (; p + 2 <= packs_; p += 2) multiply_some<2>(vector, matrix + p, out + p);
    for (; p < packs_; p++) multiply_some<1>(vector, matrix + p, out + p);
    if constexpr (Number::WIDE) {
      return 0;
    } else {
      if (t % 8) return 0;
      const Doubles<1> sum = primal(sum_of(out, packs_));
      const Doubles<1> exponent = if_equal(sum, 0, sum, exponent_of(sum));
      const Number factor = constant<Number>(two_to(exponent * -1.0)[0]);
      for (p = 0; p < packs_; p++) out[p] = out[p] * factor;
      return exponent[0];
    }
  }

  NOINLINE void forward() {
    const double peaks = find_likelihoods();
    double exponent = 0;
    Number* now = nullptr;
    for (int64_t t = 0; t < length_; t++) {
      const Number* before = now;
      now = beliefs_ + (goes_back_ ? t : t % 2) * packs_;
      if (t) exponent += multiply(before, matrix_.data(), now, t);
      for (int64_t p = 0; p < packs_; p++) now[p] = t ? now[p] * likelihood(t, p) : likelihood(t, p);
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
      for (int64_t p = 0; p < packs_; p++) later[p] = likelihood(t, p) * after[p];
      exponent = multiply(later, transposed_.data(), after, t);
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
  Primal* likelihoods_ = nullptr;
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
