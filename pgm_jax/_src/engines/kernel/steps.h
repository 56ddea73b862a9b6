// The inner loops: sums of products of two tables, by a list of terms or over whole axes.
//
// The first operand may be a shared table, which has one number for all the rows of a tile.
#pragma once

#include "plan.h"

namespace pgm {

template <class Number, class Operand>
INLINE Number in_every_lane(const Operand& x) {
  if constexpr (std::is_same_v<Number, Operand>)
    return x;
  else
    return Number::spread(x);
}

template <bool MAXIMIZE, class Number>
INLINE Number reduce(const Number& so_far, const Number& a, const Number& b) {
  if constexpr (MAXIMIZE)
    return larger(so_far, a * b);
  else
    return multiply_add(so_far, a, b);
}

struct Terms {
  Terms(const Plan& plan, const Node& node)
      : count(node.count),
        starts(plan.list(node.list, 0).data),
        lefts(starts + count + 1),
        rights(lefts + node.size) {}

  int32_t count;
  const int32_t *starts, *lefts, *rights;
};

template <bool MAXIMIZE, class Number, class Left>
INLINE void sparse_up(Terms terms, Number* out, const Left* left, const Number* right) {
  for (int32_t entry = 0; entry < terms.count; entry++) {
    Number sum = Number::zero();
    for (int32_t t = terms.starts[entry], end = terms.starts[entry + 1]; t < end; t++)
      sum = reduce<MAXIMIZE>(sum, in_every_lane<Number>(left[terms.lefts[t]]),
                             right[terms.rights[t]]);
    out[entry] = settled(sum);
  }
}

// Adds to the adjoints of the children, from that of the node.
template <bool TO_LEFT, bool TO_RIGHT, class Number, class Left>
INLINE void sparse_down(Terms terms, const Number* adjoint, const Left* left, const Number* right,
                        Number* to_left, Number* to_right) {
  for (int32_t entry = 0; entry < terms.count; entry++) {
    const Number above = settled(adjoint[entry]);
    for (int32_t t = terms.starts[entry], end = terms.starts[entry + 1]; t < end; t++) {
      const int32_t l = terms.lefts[t], r = terms.rights[t];
      if constexpr (TO_LEFT) to_left[l] = multiply_add(to_left[l], above, right[r]);
      if constexpr (TO_RIGHT)
        to_right[r] = multiply_add(to_right[r], above, in_every_lane<Number>(left[l]));
    }
  }
}

// A dense step as a batch of matrix products: out[batch, row, column] sums a[batch, row, summed] *
// b[batch, summed, column]. Each of the four loops lists its offsets in the three tables.
struct Loops {
  struct Offsets {
    int32_t out, a, b;
  };
  std::vector<Offsets> batch{{}}, rows{{}}, columns{{}}, summed{{}};

  // `out`, `a` and `b` say which of an axis's three strides is each table's.
  Loops(Span<Axis> axes, int out, int a, int b) {
    for (const Axis& axis : axes) {
      const Offsets step{axis.strides[out], axis.strides[a], axis.strides[b]};
      auto& loop = !step.out ? summed : !step.b ? rows : !step.a ? columns : batch;
      std::vector<Offsets> longer;
      longer.reserve(loop.size() * axis.size);
      for (const Offsets& at : loop)
        for (int32_t i = 0; i < axis.size; i++)
          longer.push_back({at.out + i * step.out, at.a + i * step.a, at.b + i * step.b});
      loop.swap(longer);
    }
  }
};

// ROWS by COLUMNS sums are kept in registers, so that each operand that is loaded serves several.
template <bool MAXIMIZE, int ROWS, int COLUMNS, class Number, class A>
INLINE void block(const Loops::Offsets* rows, const Loops::Offsets* columns,
                  Span<Loops::Offsets> summed, bool add, Number* out, const A* a, const Number* b) {
  Number sums[ROWS][COLUMNS];
  const A* of_row[ROWS];
  const Number* of_column[COLUMNS];
  for (int i = 0; i < ROWS; i++) of_row[i] = a + rows[i].a;
  for (int j = 0; j < COLUMNS; j++) of_column[j] = b + columns[j].b;
  for (int i = 0; i < ROWS; i++)
    for (int j = 0; j < COLUMNS; j++) sums[i][j] = Number::zero();
  for (const Loops::Offsets& at : summed)
    for (int i = 0; i < ROWS; i++)
      for (int j = 0; j < COLUMNS; j++)
        sums[i][j] = reduce<MAXIMIZE>(sums[i][j], in_every_lane<Number>(of_row[i][at.a]),
                                      of_column[j][at.b]);
  for (int i = 0; i < ROWS; i++)
    for (int j = 0; j < COLUMNS; j++) {
      Number& result = out[rows[i].out + columns[j].out];
      if constexpr (MAXIMIZE)
        result = settled(add ? larger(result, sums[i][j]) : sums[i][j]);
      else
        result = settled(add ? result + sums[i][j] : sums[i][j]);
    }
}

// Covers the rows from `i` on with blocks, as tall as they can be.
template <bool MAXIMIZE, int ROWS, int COLUMNS, class... Rest>
INLINE void strip(const Loops& loops, int64_t i, const Loops::Offsets* columns, Rest... rest) {
  for (const int64_t height = loops.rows.size(); i + ROWS <= height; i += ROWS)
    block<MAXIMIZE, ROWS, COLUMNS>(&loops.rows[i], columns, rest...);
  if constexpr (ROWS > 1) strip<MAXIMIZE, ROWS / 2, COLUMNS>(loops, i, columns, rest...);
}

// Covers the columns from `j` on with strips, as broad as they can be.
template <bool MAXIMIZE, int ROWS, int COLUMNS, class... Rest>
INLINE void strips(const Loops& loops, int64_t j, Rest... rest) {
  for (const int64_t breadth = loops.columns.size(); j + COLUMNS <= breadth; j += COLUMNS)
    strip<MAXIMIZE, ROWS, COLUMNS>(loops, 0, &loops.columns[j], rest...);
  if constexpr (COLUMNS > 1) strips<MAXIMIZE, ROWS, COLUMNS / 2>(loops, j, rest...);
}

// A long sum is taken in runs of this many terms, which stay in the cache and round less.
constexpr int64_t RUN = 128;

template <bool MAXIMIZE, class Number, class A>
NOINLINE void dense(const Loops& loops, Number* out, const A* a, const Number* b) {
  constexpr int SUMS = MAXIMIZE ? 1 : sums_in_registers<Number>();
  constexpr int COLUMNS = SUMS >= 16 ? 4 : SUMS >= 4 ? 2 : 1;
  const int64_t depth = loops.summed.size();
  for (const Loops::Offsets& at : loops.batch)
    for (int64_t k = 0; k < depth; k += RUN) {
      const Span<Loops::Offsets> run{&loops.summed[k], std::min(RUN, depth - k)};
      strips<MAXIMIZE, SUMS / COLUMNS, COLUMNS>(loops, 0, run, k > 0, out + at.out, a + at.a,
                                                b + at.b);
    }
}

}  // namespace pgm
