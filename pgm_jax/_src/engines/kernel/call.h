// One call of a contraction: its arrays, checked against its plan, and what all its rows share.
#pragma once

#include <optional>

#include "steps.h"

namespace pgm {

// A zero whose tangent is that of its value, and not of its logarithm. See lowering/lowered.py.
constexpr double OPEN_ZERO = -0x1p51;

// Every task takes the plan, the log entries, the rows of states and the rows' own log values. Then:
enum Task : int32_t {
  SUMS,      // -> totals, marginals
  TANGENTS,  // marginals, tangents of the entries and the row values -> those of SUMS' results
  GRADIENT,  // marginals, cotangents of SUMS' results -> those of the entries and the row values
  BEST,      // -> totals, states
  DRAWS,     // two words of seed for each row -> totals, states (row, draw, column)
};

// An optional array is left out by being empty: the marginals, a tangent or a gradient.
struct Call {
  Call(Task task, Span<Buffer> buffers) : task(task), plan(first_of(task, buffers)) {
    entries = buffers[1], indices = buffers[2], row_values = buffers[3];
    if (task == SUMS) totals = buffers[4], marginals = buffers[5];
    if (task == BEST) totals = buffers[4], states = buffers[5];
    if (task == DRAWS) seeds = buffers[4], totals = buffers[5], states = buffers[6];
    if (task == TANGENTS) {
      marginals = buffers[4], d_entries = buffers[5], d_row_values = buffers[6];
      totals = buffers[7], d_marginals = buffers[8];
    }
    if (task == GRADIENT) {
      marginals = buffers[4], totals = buffers[5], d_marginals = buffers[6];
      d_entries = buffers[7], d_row_values = buffers[8];
    }
    rows = totals.size;
    draws = rows && plan.columns ? states.size / (rows * plan.columns) : 0;
    check_sizes();
    if (task == GRADIENT) reaches = (d_entries.size ? TO_ENTRIES : 0) | (d_row_values.size ? TO_ROW_VALUES : 0);
    else if (marginals.size) reaches = TO_OUTPUT;
    find_peaks(), list_loops();
  }

  bool is_dual() const { return task == TANGENTS || (task == GRADIENT && marginals.size); }

  const Task task;
  const Plan plan;
  Integers indices, seeds, states;
  // For a derivative, `totals` holds the tangents or cotangents of the totals.
  Floats entries, row_values, totals, marginals, d_entries, d_row_values, d_marginals;
  int64_t rows, draws;
  int32_t reaches = 0;  // The leaves that the downward pass must reach.

  std::vector<double> peaks;  // Of each table.
  double peak_total = 0;

  struct Passes {
    std::optional<Loops> up, to_left, to_right;
  };
  std::vector<std::unique_ptr<Passes>> passes;  // Of each dense node.

 private:
  static Integers first_of(Task task, Span<Buffer> buffers) {
    constexpr int COUNTS[] = {6, 9, 9, 6, 7};
    require(SUMS <= task && task <= DRAWS && buffers.size == COUNTS[task], "there is no such task");
    return buffers[0];
  }

  void check_sizes() const {
    const int64_t own = rows * plan.row_values;
    auto optional = [](int64_t size, int64_t full) { return size == 0 || size == full; };
    require(entries.size == plan.entries && indices.size == rows * plan.columns && row_values.size == own &&
                optional(marginals.size, rows * plan.width) && optional(d_entries.size, plan.entries) &&
                optional(d_row_values.size, own) && states.size == rows * draws * plan.columns &&
                (task == SUMS || d_marginals.size == marginals.size) &&
                (task != DRAWS || seeds.size == 2 * rows),
            "an array does not fit the plan");
  }

  void find_peaks() {
    peaks.reserve(plan.tables);
    for (const Table& table : plan.table) {
      double peak = -INF;
      entries.typed([&](auto* logs) {
        for (int64_t i = 0; i < table.count; i++) {
          const double log = logs[table.offset + plan.listed(table.list, i)];
          peak = log > peak && log != OPEN_ZERO ? log : peak;
        }
      });
      peaks.push_back(-INF < peak && peak < INF ? peak : 0);
      peak_total += table.uses * peaks.back();
    }
  }

  void list_loops() {
    passes.resize(plan.nodes);
    for (int number = plan.leaves; number < plan.nodes; number++) {
      const Node& node = plan.node[number];
      if (node.kind != DENSE) continue;
      const Span<Axis> axes = plan.list<Axis>(node.list, node.size);
      Passes& own = *(passes[number] = std::make_unique<Passes>());
      own.up.emplace(axes, 0, 1, 2);
      if (plan.node[node.left].reaches & reaches) own.to_left.emplace(axes, 1, 2, 0);
      if (plan.node[node.right].reaches & reaches) own.to_right.emplace(axes, 2, 1, 0);
    }
  }
};

}  // namespace pgm
