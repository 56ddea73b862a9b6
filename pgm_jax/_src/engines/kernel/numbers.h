// The kinds of number that the kernel computes with. Each holds one value for each of a few rows.
//
//   Pack  ordinary floats, a row in each vector lane. Fast, but they can underflow.
//   Wide  a double with an exponent of its own, which cannot.
//   Dual  either of those with its derivative in one direction.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

// With sanitizers, forced inlining would make the build take minutes.
#ifdef __SANITIZE_ADDRESS__
#define INLINE inline
#else
#define INLINE inline __attribute__((always_inline))
#endif
#define NOINLINE __attribute__((noinline))

namespace pgm {

#if defined(__AVX512F__)
constexpr int REGISTER_BYTES = 64;
#elif defined(__AVX2__)
constexpr int REGISTER_BYTES = 32;
#else
constexpr int REGISTER_BYTES = 16;
#endif

constexpr double INF = std::numeric_limits<double>::infinity();
constexpr double NOT_A_NUMBER = std::numeric_limits<double>::quiet_NaN();
constexpr double LN2 = 0.6931471805599453;

template <class T, int N>
struct Register {
  typedef T type __attribute__((vector_size(std::min<int>(REGISTER_BYTES, N * sizeof(T)))));
};
template <class T>
struct Register<T, 1> {
  using type = T;
};

template <class T, int N>
struct Pack {
  using Part = typename Register<T, N>::type;
  using Primal = Pack;
  template <int M>
  using WithLanes = Pack<T, M>;
  static constexpr int LANES = N, PARTS = N * sizeof(T) / sizeof(Part);
  static constexpr bool WIDE = false, DUAL = false;

  Part parts[PARTS];

  // Copied as a whole, a pack goes through the stack in halves, and reading it back stalls.
  Pack() = default;
  INLINE Pack(const Pack& other) { *this = other; }
  INLINE Pack& operator=(const Pack& other) {
    for (int i = 0; i < PARTS; i++) parts[i] = other.parts[i];
    return *this;
  }

  static INLINE Pack all(T value) {
    Pack result;
    for (Part& part : result.parts) part = value - Part{};
    return result;
  }
  static INLINE Pack zero() { return all(0); }
  static INLINE Pack spread(const Pack<T, 1>& one) { return all(one.parts[0]); }

  // The pack of `f(lane)`.
  template <class F>
  static INLINE Pack of(F f) {
    T lanes[N];
    for (int lane = 0; lane < N; lane++) lanes[lane] = f(lane);
    Pack result;
    std::memcpy(result.parts, lanes, sizeof lanes);
    return result;
  }
  INLINE T operator[](int lane) const { return reinterpret_cast<const T*>(parts)[lane]; }
  INLINE Pack<T, 1> lane(int lane) const { return Pack<T, 1>::all((*this)[lane]); }
  INLINE void set_lane(int lane, const Pack<T, 1>& one) {
    reinterpret_cast<T*>(parts)[lane] = one[0];
  }
};

template <int N>
using Doubles = Pack<double, N>;

// `f` on one register of each pack at a time.
template <class F, class T, int N, class... Others>
INLINE Pack<T, N> each(F f, const Pack<T, N>& first, const Others&... others) {
  Pack<T, N> result;
  for (int i = 0; i < Pack<T, N>::PARTS; i++)
    result.parts[i] = f(first.parts[i], others.parts[i]...);
  return result;
}

#define PGM_OPERATOR(op)                                                    \
  template <class T, int N>                                                 \
  INLINE Pack<T, N> operator op(const Pack<T, N>& a, const Pack<T, N>& b) { \
    return each([](auto x, auto y) { return x op y; }, a, b);               \
  }                                                                         \
  template <int N>                                                          \
  INLINE Doubles<N> operator op(const Doubles<N>& a, double b) {            \
    return a op Doubles<N>::all(b);                                         \
  }
PGM_OPERATOR(+)
PGM_OPERATOR(-)
PGM_OPERATOR(*)
PGM_OPERATOR(/)
#undef PGM_OPERATOR

// In each lane, `a > b ? yes : no`.
template <class T, int N>
INLINE Pack<T, N> if_above(const Pack<T, N>& a, const Pack<T, N>& b, const Pack<T, N>& yes,
                           const Pack<T, N>& no) {
  return each([](auto x, auto y, auto p, auto q) { return x > y ? p : q; }, a, b, yes, no);
}
template <int N>
INLINE Doubles<N> if_equal(const Doubles<N>& a, double b, const Doubles<N>& yes,
                           const Doubles<N>& no) {
  return each([b](auto x, auto p, auto q) { return x == b ? p : q; }, a, yes, no);
}
// The larger. The last term keeps a NaN in either, which must reach the result.
template <class T, int N>
INLINE Pack<T, N> larger(const Pack<T, N>& a, const Pack<T, N>& b) {
  return if_above(a, b, a, b) + a * Pack<T, N>::zero();
}
// A NaN becomes `low`.
template <int N>
INLINE Doubles<N> clamp(const Doubles<N>& x, double low, double high) {
  const auto least = Doubles<N>::all(low), most = Doubles<N>::all(high);
  return if_above(x, most, most, if_above(x, least, x, least));
}
template <class T, int N>
INLINE Pack<T, N> settled(const Pack<T, N>& x) {
  return x;
}

// `f` on the bits of each double.
template <int N, class F>
INLINE Doubles<N> on_bits(Doubles<N> x, F f) {
  Pack<uint64_t, N> bits;
  std::memcpy(bits.parts, x.parts, sizeof x);
  bits = each(f, bits);
  std::memcpy(x.parts, bits.parts, sizeof x);
  return x;
}

// Adding this to a double rounds it to a whole number, which then lies in the lowest bits.
constexpr double ROUNDER = 0x1.8p52;

// 2^k, for whole k from -1022 to 1023.
template <int N>
INLINE Doubles<N> two_to(const Doubles<N>& k) {
  return on_bits(k + (ROUNDER + 1023), [](auto bits) { return bits << 52; });
}
// The whole part of log2 |x|, within the range of `two_to`.
template <int N>
INLINE Doubles<N> exponent_of(const Doubles<N>& x) {
  const auto field =
      on_bits(x, [](auto bits) { return (bits >> 52 & 0x7ff) | 0x4338000000000000; });
  return clamp(field - (ROUNDER + 1023), -1022, 1022);
}

// The number `mantissa * 2^exponent`. Zero has the exponent -inf.
template <int N>
struct Wide {
  using Primal = Wide;
  template <int M>
  using WithLanes = Wide<M>;
  static constexpr int LANES = N;
  static constexpr bool WIDE = true, DUAL = false;

  Doubles<N> mantissa, exponent;

  static INLINE Wide zero() { return {Doubles<N>::zero(), Doubles<N>::all(-INF)}; }
  static INLINE Wide spread(const Wide<1>& one) {
    return {Doubles<N>::spread(one.mantissa), Doubles<N>::spread(one.exponent)};
  }
  INLINE Wide<1> lane(int lane) const { return {mantissa.lane(lane), exponent.lane(lane)}; }
  INLINE void set_lane(int lane, const Wide<1>& one) {
    mantissa.set_lane(lane, one.mantissa), exponent.set_lane(lane, one.exponent);
  }
};

// With the mantissa between 1 and 2 again. Sums and products let it drift, which is cheaper.
template <int N>
INLINE Wide<N> settled(const Wide<N>& x) {
  const auto k = exponent_of(x.mantissa);
  return {x.mantissa * two_to(k * -1.0),
          if_equal(x.mantissa, 0, Doubles<N>::all(-INF), x.exponent + k)};
}
// The mantissa that `x` has at a larger exponent.
template <int N>
INLINE Doubles<N> aligned(const Wide<N>& x, const Doubles<N>& exponent) {
  return x.mantissa * two_to(clamp(x.exponent - exponent, -900, 0));
}
template <int N>
INLINE Wide<N> operator+(const Wide<N>& a, const Wide<N>& b) {
  const auto top = if_above(a.exponent, b.exponent, a.exponent, b.exponent);
  return {aligned(a, top) + aligned(b, top), top};
}
template <int N>
INLINE Wide<N> larger(const Wide<N>& a, const Wide<N>& b) {
  const auto top = if_above(a.exponent, b.exponent, a.exponent, b.exponent);
  return {larger(aligned(a, top), aligned(b, top)), top};
}
template <int N>
INLINE Wide<N> operator*(const Wide<N>& a, const Wide<N>& b) {
  return {a.mantissa * b.mantissa, a.exponent + b.exponent};
}

template <class Base>
struct Dual {
  using Primal = Base;
  template <int M>
  using WithLanes = Dual<typename Base::template WithLanes<M>>;
  static constexpr int LANES = Base::LANES;
  static constexpr bool WIDE = Base::WIDE, DUAL = true;

  Base value, tangent;

  static INLINE Dual zero() { return {Base::zero(), Base::zero()}; }
  static INLINE Dual spread(const WithLanes<1>& one) {
    return {Base::spread(one.value), Base::spread(one.tangent)};
  }
  INLINE WithLanes<1> lane(int lane) const { return {value.lane(lane), tangent.lane(lane)}; }
  INLINE void set_lane(int lane, const WithLanes<1>& one) {
    value.set_lane(lane, one.value), tangent.set_lane(lane, one.tangent);
  }
};

template <class Number>
INLINE const typename Number::Primal& primal(const Number& x) {
  if constexpr (Number::DUAL)
    return x.value;
  else
    return x;
}

// The same value as another kind of number. A conversion that underflows raises the flag.
template <class To, class From>
INLINE To as(const From& x) {
  using Plain = Doubles<To::LANES>;
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (To::DUAL) {
    return {as<typename To::Primal>(x), To::Primal::zero()};
  } else if constexpr (To::WIDE) {
    return settled(To{as<Plain>(x), Plain::zero()});
  } else if constexpr (From::WIDE) {
    const auto first = clamp(x.exponent, -1022, 1022);
    return as<To>(x.mantissa * two_to(first) * two_to(clamp(x.exponent - first, -1022, 1022)));
  } else {
    return To::of([&](int lane) { return x[lane]; });
  }
}
template <class Number>
INLINE Number constant(double value) {
  return as<Number>(Doubles<Number::LANES>::all(value));
}

template <class Base>
INLINE Dual<Base> operator+(const Dual<Base>& a, const Dual<Base>& b) {
  return {a.value + b.value, a.tangent + b.tangent};
}
template <class Base>
INLINE Dual<Base> operator*(const Dual<Base>& a, const Dual<Base>& b) {
  return {a.value * b.value, a.value * b.tangent + a.tangent * b.value};
}
template <class Base>
INLINE Dual<Base> settled(const Dual<Base>& x) {
  return {settled(x.value), settled(x.tangent)};
}

// `sum + a * b`, in the order that fuses into multiply-adds.
template <class Number>
INLINE Number multiply_add(const Number& sum, const Number& a, const Number& b) {
  if constexpr (Number::DUAL)
    return {sum.value + a.value * b.value, sum.tangent + a.value * b.tangent + a.tangent * b.value};
  else
    return sum + a * b;
}

// `1 / x`. Where `x` is zero it is that of one, so that no flag is raised.
template <class Number>
INLINE Number safe_inverse(const Number& x) {
  if constexpr (Number::DUAL) {
    const auto value = safe_inverse(x.value);
    return {value, x.tangent * value * value * constant<typename Number::Primal>(-1)};
  } else if constexpr (Number::WIDE) {
    const Number y = settled(x);
    return {safe_inverse(y.mantissa), if_equal(y.mantissa, 0, y.mantissa, y.exponent * -1.0)};
  } else {
    return Number::all(1) / each([](auto a) { return a == 0 ? a + 1 : a; }, x);
  }
}

// How many sums of this kind leave half of the registers for their operands.
template <class Number>
constexpr int sums_in_registers() {
  const int registers = sizeof(Number) / (Number::LANES == 1 ? sizeof(double) : REGISTER_BYTES);
  return Number::WIDE ? 1 : std::max(1, (REGISTER_BYTES == 64 ? 16 : 8) / registers);
}

template <class Number>
INLINE void scale(Number* values, int64_t count, Number factor) {
  if constexpr (!Number::WIDE)
    for (int64_t i = 0; i < count; i++) values[i] = values[i] * factor;
}

// Multiplies a message by the `factor` that brings its largest entry near one. That is a power of
// two, so nothing is rounded. Returns the exponent that was taken out. Wide numbers need none.
template <class Number>
INLINE Doubles<Number::LANES> rescale(Number* values, int64_t count, Number& factor) {
  using Plain = Doubles<Number::LANES>;
  if constexpr (Number::WIDE) {
    return Plain::zero();
  } else {
    auto largest = Number::Primal::zero();
    for (int64_t i = 0; i < count; i++)
      largest = if_above(primal(values[i]), largest, primal(values[i]), largest);
    const Plain peak = as<Plain>(largest),
                exponent = if_equal(peak, 0, Plain::zero(), exponent_of(peak));
    scale(values, count, factor = as<Number>(two_to(exponent * -1.0)));
    return exponent;
  }
}

// One exponential is a long chain of steps that wait for each other, so this many go together.
constexpr int EXP_LANES = REGISTER_BYTES / 2;

// e^x, to the precision of a double. +inf gives NaN.
template <int N>
INLINE Wide<N> exp_of(const Doubles<N>& x) {
  const auto zero = Doubles<N>::zero();
  const auto finite = if_equal(x, -INF, zero, x), bounded = clamp(finite, -1e308, 1e308);
  const auto k = bounded * (1 / LN2) + ROUNDER - ROUNDER;
  // ln 2 is taken in two parts, of which the first has a short product.
  const auto rest =
      clamp(bounded - k * 6.93147180369123816490e-1 - k * 1.90821492927058770002e-10, -1, 1);
  auto series = Doubles<N>::all(1 / 6227020800.0);
  for (double factorial : {479001600.0, 39916800.0, 3628800.0, 362880.0, 40320.0, 5040.0, 720.0,
                           120.0, 24.0, 6.0, 2.0, 1.0, 1.0})
    series = series * rest + 1 / factorial;
  return {if_equal(x, -INF, zero, series + (finite - finite)), if_equal(x, -INF, x, k)};
}

// The same in floats, for x up to 0. A result too small for one raises the flag.
template <int N>
INLINE Pack<float, N> exp_of(const Pack<float, N>& logs) {
  using Floats = Pack<float, N>;
  auto all = Floats::all;
  const Floats zero = all(0), least = all(-87), x = if_above(least, logs, least, logs);
  Floats rounded = x * all(1 / LN2) + all(0x1.8p23f + 127);
  const Floats k = rounded - all(0x1.8p23f + 127),
               rest = x - k * all(0.693359375f) - k * all(-2.12194440e-4f);
  Floats series = all(1 / 5040.0);
  for (float factorial : {720, 120, 24, 6, 2, 1, 1}) series = series * rest + all(1 / factorial);
  Pack<uint32_t, N> bits;
  std::memcpy(bits.parts, rounded.parts, sizeof bits);
  bits = each([](auto own) { return own << 23; }, bits);
  std::memcpy(rounded.parts, bits.parts, sizeof bits);
  return series * rounded *
         if_above(least, logs, if_above(logs, all(-INF), all(1e-30f), zero), all(1));
}

template <class Number>
INLINE Doubles<Number::LANES> log_of(const Number& number) {
  using Plain = Doubles<Number::LANES>;
  const auto x = settled(as<Wide<Number::LANES>>(number));
  // With the mantissa m near one, ln m is twice the inverse tanh of (m - 1) / (m + 1).
  const auto halved =
      if_above(x.mantissa, Plain::all(1.4142135623730951), Plain::all(1), Plain::zero());
  const auto m = x.mantissa - x.mantissa * halved * 0.5, z = (m - 1.0) / (m + 1.0), square = z * z;
  auto series = Plain::all(1 / 21.0);
  for (double odd : {19.0, 17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0})
    series = series * square + 1 / odd;
  return z * series * 2.0 + (x.exponent + halved) * LN2;
}

}  // namespace pgm
