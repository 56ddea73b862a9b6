// What every piece of work shares: its arrays, its threads, and its guard against underflow.
#pragma once

#include <algorithm>
#include <cfenv>
#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "numbers.h"

namespace pgm {

INLINE void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

template <class T>
struct Span {
  const T* data = nullptr;
  int64_t size = 0;

  const T& operator[](int64_t i) const { return data[i]; }
  const T* begin() const { return data; }
  const T* end() const { return data + size; }
};

// The elements of an array, in C order.
struct Buffer {
  void* data;
  int64_t size, itemsize;
};

struct Integers {
  int32_t* data = nullptr;
  int64_t size = 0;

  Integers() = default;
  Integers(const Buffer& buffer) : data(static_cast<int32_t*>(buffer.data)), size(buffer.size) {
    require(buffer.itemsize == 4, "indices must have 32 bits");
  }
};

// Floats of either precision, which are read and written as doubles.
struct Floats {
  void* data = nullptr;
  int64_t size = 0;
  bool single = false;

  Floats() = default;
  Floats(const Buffer& buffer)
      : data(buffer.data), size(buffer.size), single(buffer.itemsize == 4) {
    require(single || buffer.itemsize == 8, "floats must have 32 or 64 bits");
  }
  // `f` of the typed pointer, so that a loop tests the precision once.
  template <class F>
  INLINE auto typed(F f) const {
    return single ? f(static_cast<float*>(data)) : f(static_cast<double*>(data));
  }
  INLINE double operator[](int64_t at) const {
    return typed([at](auto* values) { return double(values[at]); });
  }
  INLINE void set(int64_t at, double value) const {
    typed([=](auto* values) { values[at] = value; });
  }
  // A derivative can overflow, and infinity times a tangent of 0 would be NaN.
  INLINE void set_bounded(int64_t at, double value) const {
    const double most =
        single ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    set(at, value > most ? most : value < -most ? -most : value);
  }
  // The elements `place(lane)`.
  template <int N, class F>
  INLINE Doubles<N> gather(F place) const {
    return typed([&](auto* values) {
      return Doubles<N>::of([&](int lane) { return values[place(lane)]; });
    });
  }
};

// Working memory that only grows, and is not cleared.
class Scratch {
 public:
  template <class T>
  T* reserve(int64_t count) {
    constexpr size_t LINE = 64, HUGE_PAGE = 1 << 21;
    const size_t bytes = count * sizeof(T) + 1;
    if (bytes > bytes_) {
      const size_t unit = bytes < 2 * HUGE_PAGE ? LINE : HUGE_PAGE;
      size_t room = bytes + unit - 1;
      bytes_ = 0, memory_.reset();
      memory_.reset(new char[room]);
      start_ = memory_.get(), bytes_ = bytes;
      std::align(unit, bytes, start_, room);
#ifdef MADV_HUGEPAGE
      if (unit == HUGE_PAGE) madvise(start_, bytes, MADV_HUGEPAGE);
#endif
    }
    return static_cast<T*>(start_);
  }

 private:
  std::unique_ptr<char[]> memory_;
  void* start_ = nullptr;
  size_t bytes_ = 0;
};

// The processor records any result that was too small or too large for its type. While it has not,
// every result is accurate relative to itself. The barriers keep arithmetic on its side of the
// test.
constexpr int OUT_OF_RANGE = FE_UNDERFLOW | FE_OVERFLOW;

inline bool stayed_in_range() {
  asm volatile("" ::: "memory");
  return !std::fetestexcept(OUT_OF_RANGE);
}
inline void watch_range() {
  if (!stayed_in_range()) std::feclearexcept(OUT_OF_RANGE);
  asm volatile("" ::: "memory");
}

// One kind of number, applied to a tile of rows.
struct Stage {
  explicit Stage(int lanes) : lanes(lanes) {}
  virtual ~Stage() = default;
  // False if the numbers left their range. The next stage then writes these rows' results.
  virtual bool attempt(int64_t first, int count) = 0;

  const int lanes;
  int patience = 0, resting = 0;
};

// The kinds of number to try, from the fastest to one that cannot fail.
class Stages {
 public:
  void add(Stage* stage) { stages_.emplace_back(stage); }

  // A stage that fails rests for some tiles, and for longer each time, since rows tend to be alike.
  void run(int64_t first, int64_t last, size_t number = 0) {
    for (Stage& stage = *stages_[number]; first < last; first += stage.lanes) {
      const int count = std::min<int64_t>(stage.lanes, last - first);
      if (stage.resting > 0) {
        stage.resting--;
      } else if (stage.attempt(first, count)) {
        stage.patience = 0;
        continue;
      } else {
        stage.resting = stage.patience / 2, stage.patience = std::min(2 * stage.patience + 1, 64);
      }
      run(first, first + count, number + 1);
    }
  }

 private:
  std::vector<std::unique_ptr<Stage>> stages_;
};

// The stages of `Tile` for many rows at once or for one at a time. Packed numbers all have 64
// bytes.
template <template <class> class Tile, class... Arguments>
Stages stages_for(bool packed, bool from_floats, bool dual, Arguments&... arguments) {
  Stages stages;
  auto add = [&](auto number) {
    if (dual)
      stages.add(new Tile<Dual<decltype(number)>>(arguments...));
    else
      stages.add(new Tile<decltype(number)>(arguments...));
  };
  if (packed && from_floats) add(Pack<float, 16>{});
  if (packed)
    add(Doubles<8>{}), add(Wide<4>{});
  else
    add(Doubles<1>{}), add(Wide<1>{});
  return stages;
}

// Rows are shared out in fixed ranges, so that results do not depend on the timing of threads.
class Job {
 public:
  virtual ~Job() = default;
  virtual void work(int worker) = 0;
  // Called once, after all the workers.
  virtual void finish() {}

  int workers = 1;

 protected:
  // A row takes `work` multiply-adds, and a worker gets a multiple of `unit` rows.
  void share_out(int64_t rows, double work, int unit, double most_workers) {
    constexpr double WORTH_A_THREAD = 1 << 19;
    rows_ = rows, unit_ = unit;
    const double units = (rows + unit - 1) / unit;
    workers = std::max(1.0, std::min({most_workers, units, rows * work / WORTH_A_THREAD}));
  }
  int64_t first_row(int worker) const {
    return std::min(rows_, (rows_ + unit_ - 1) / unit_ * worker / workers * unit_);
  }

 private:
  int64_t rows_ = 0, unit_ = 1;
};

}  // namespace pgm
