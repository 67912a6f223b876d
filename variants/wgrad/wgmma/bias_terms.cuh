// The two ways in which a block makes the terms of its bias gradient, in `Shared::bias`.
#pragma once

#include "variants/wgrad/wgmma/tiles.cuh"

// The sums of the rows that a thread multiplies, for bias_from=input.
class InputSums {
 public:
  INLINE void add(const Fragment (&fragments)[config::products]) {
    UNROLL
    for (int i = 0; i < 4 * config::products; ++i) {
      const Vector<In, 4 / element_bytes> word{{fragments[i / 4].words[i % 4]}};
      sums_[i / 4 * 2 + i % 2] += element_bytes == 2 ? word[0] + word[1] : word[0];
    }
  }

  INLINE void store(int first_row) const {
    UNROLL
    for (int own = 0; own < 2 * config::products; ++own) {
      const int number = first_row + own / 2 * product_rows + own % 2 * 8;
      const float sum = sum_across_lanes<4>(sums_[own]);
      const Row row = Row::held(number);
      if (number < held_rows && lane_index() % 4 == 0) shared().bias[row.tap][row.channel] = sum;
    }
  }

 private:
  float sums_[2 * config::products] = {};
};

// For bias_from=gradient. One of the bias_threads takes every so many cells of a few strands of columns.
template <class Stages>
class GradientSums {
 public:
  // Eight lanes in a row meet no bank twice if they differ in the row of the swizzle.
  INLINE GradientSums(const Panel& panel, u32 thread)
      : first_(panel.first_bias_channel() - panel.column),
        strand_(terms_first ? thread / terms : thread % lanes),
        term_(terms_first ? thread % terms : thread / lanes) {}

  // Beside the products a load takes hundreds of cycles, so several are under way.
  INLINE void add(const Turn& turn) {
    constexpr int at_once = smaller(ceil_div(Stages::strand_cells, terms), bias_cells_at_once);
    for_each_strand([&](u32 channel, float(&sums)[columns]) {
      NO_UNROLL
      for (u32 first = term_; first < Stages::strand_cells; first += at_once * terms) {
        Vector<In, cell_elements> cells[at_once];
        UNROLL
        for (int i = 0; i < at_once; ++i) {
          const u32 cell = first + i * terms;
          const void* const at =
              shared().stages + Stages::gradient_cell(turn.offset(), first_ + channel, cell);
          const bool exists = Stages::strand_cells % (at_once * terms) == 0 || cell < Stages::strand_cells;
          cells[i] = load_shared<cell_elements>(static_cast<const In*>(exists ? at : shared().zeros));
        }
        UNROLL
        for (int i = 0; i < at_once * cell_elements; ++i)
          sums[i % columns] += cells[i / cell_elements][i % cell_elements];
      }
    });
  }

  INLINE void store() {
    for_each_strand([&](u32 channel, float(&sums)[columns]) {
      store_shared(&shared().bias[term_][channel], Vector<float, columns>::from(sums));
    });
  }

 private:
  static constexpr int columns = Stages::strand_columns, terms = tiling.bias_terms;
  static constexpr int strands = ceil_div(tiling.bias_channels, columns),
                       lanes = smaller(strands, bias_threads);
  static constexpr bool terms_first = !is_planar && terms % 8 == 0;

  template <class Visit>
  INLINE void for_each_strand(Visit visit) {
    UNROLL
    for (int own = 0; own < ceil_div(strands, lanes); ++own) {
      const u32 channel = (strand_ + own * lanes) * columns;
      if (term_ < terms && channel < tiling.bias_channels && first_ + channel < config::columns)
        visit(channel, sums_[own]);
    }
  }

  const u32 first_, strand_, term_;
  float sums_[ceil_div(strands, lanes)][columns] = {};
};
