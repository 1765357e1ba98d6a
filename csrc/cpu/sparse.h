// Matrix products that skip one operand's zeros, of which ReLU, dropout and blank paper leave many.
//
// A piece of the other operand is packed into a panel that stays in the L1 cache. One row of the
// result then stays in registers, and each factor that is not zero adds a row of the panel to it.
// That is a load for every multiply-add, which the L1 cache can just supply.
#pragma once

#include "cpu/gather.h"
#include "cpu/tiles.h"

namespace pylenet::cpu {
namespace {

constexpr int kPanelVectors = kLanes == 16 ? 8 : 12, kPanelPitch = kPanelVectors * kLanes;
constexpr int kPanelDepth = kLanes == 16 ? 48 : 64;  // at most a bit for each in a word

PYLENET_INLINE uint64_t nonzero_bits(const float* p, int count) {
  uint64_t bits = 0;
  for (int i = 0; i < count; i += kLanes) {
    bits |= uint64_t(positive_bits(load(p + i, count - i) != 0.0f ? splat<Vec>(1.0f) : Vec{})) << i;
  }
  return bits;
}

// Whether enough rows of c use each panel, and enough of a is zero. A sample of a will do, since
// either product gives the right answer.
bool pays_to_skip_zeros(View a, View c) {
  if (c.rows < 20 || c.cols < 64 || lesser(a.rows, a.cols) < 12) return false;
  int seen = 0, nonzeros = 0;
  for (int i = 0; i < 8; ++i, seen += lesser(a.cols, 64)) {
    const int first = greater(a.cols - 64, 0) * i / 7;
    nonzeros +=
        __builtin_popcountll(nonzero_bits(a.row(a.rows * i / 8) + first, lesser(a.cols, 64)));
  }
  return 8 * nonzeros <= 5 * seen;
}

// Copies b, or its transpose, into whole vectors of the panel. Returns whether all are finite.
template <Layout L>
bool pack(View b, Block panel) {
  if constexpr (L == Layout::by_row) transpose(b, panel);
  Words poison = {};  // x - x is NaN unless x is finite
  for (int k = 0; k < panel.rows; ++k) {
    for (int i = 0; i < panel.cols; i += kLanes) {
      const Vec v = L == Layout::by_row ? load(panel.row(k) + i) : load(b.row(k) + i, b.cols - i);
      if constexpr (L == Layout::by_depth) store(panel.row(k) + i, v);
      poison |= Words(v - v);
    }
  }
  return positive_bits(poison != 0 ? splat<Vec>(1.0f) : Vec{}) == 0;
}

// c (+)= a panel, over the depths that each row's `live` bits name. Fetches `next` meanwhile.
template <int Cols>
__attribute__((noinline)) void sparse_rows(const View a, const uint64_t* live, const float* panel,
                                           const Block c, bool add, const View next) {
  const int fetches = ceil_div(next.rows, c.rows), last = c.cols - (Cols - 1) * kLanes;
  for (int row = 0; row < c.rows; ++row) {
    for (int r = row * fetches; r < lesser((row + 1) * fetches, next.rows); ++r) {
      for (int i = 0; i < next.cols; i += kRowAlign) __builtin_prefetch(next.row(r) + i, 0, 2);
    }
    const float* const factors = a.row(row);
    Vec sum[Cols] = {};
    for (uint64_t bits = live[row]; bits; bits &= bits - 1) {
      const Index k = __builtin_ctzll(bits);
      const float* const b = advance(panel + k * kPanelPitch, 0);
      const Vec factor = splat<Vec>(factors[k]);
      PYLENET_UNROLL for (int n = 0; n < Cols; ++n) sum[n] += factor * load(b + n * kLanes);
    }
    float* const out = c.row(row);
    PYLENET_UNROLL for (int n = 0; n < Cols; ++n) {
      const int floats = n + 1 < Cols ? kLanes : last;
      store(out + n * kLanes, add ? sum[n] + load(out + n * kLanes, floats) : sum[n], floats);
    }
  }
}

// c (+)= a b. By row, an operand is stored with the depth along its rows.
template <Layout A, Layout B>
void multiply_sparse(View a, View b, Block c, bool add) {
  constexpr int kRows = 128;
  alignas(64) float panel[kPanelDepth * kPanelPitch], turned[A == Layout::by_row ? 1 : kRows * 64];
  const Cut depths = Cut::fewest(B == Layout::by_row ? b.cols : b.rows, kPanelDepth, kLanes);
  const Cut columns = Cut::fewest(c.cols, kPanelPitch, kRowAlign);
  const auto piece = [&](int i) PYLENET_LAMBDA {
    if (i == depths.pieces * columns.pieces) return View{};
    const Run deep = depths[i / columns.pieces], cols = columns[i % columns.pieces];
    return B == Layout::by_row ? b.window(cols, deep) : b.window(deep, cols);
  };
  for_each_run(c.rows, kRows, [&](Run rows) {
    for (int d = 0; d < depths.pieces; ++d) {
      const Run deep = depths[d];
      const Block block = {turned, 64, rows.size(), deep.size()};
      if constexpr (A == Layout::by_depth) transpose(a.window(deep, rows), block);
      const View factors = A == Layout::by_row ? a.window(rows, deep) : block;
      uint64_t live[kRows], all[kRows];
      for (int row = 0; row < rows.size(); ++row) {
        live[row] = nonzero_bits(factors.row(row), deep.size());
        all[row] = ~uint64_t(0) >> (64 - deep.size());
      }
      for (int j = 0, i = d * columns.pieces; j < columns.pieces; ++j, ++i) {
        const int vectors = ceil_div(columns[j].size(), kLanes);
        // Zero times an infinity is NaN, so nothing is skipped beside one.
        const bool finite = pack<B>(piece(i), {panel, kPanelPitch, deep.size(), vectors * kLanes});
        with_size<kPanelVectors>(vectors, [&](auto Cols) {
          sparse_rows<Cols>(factors, finite ? live : all, panel, c.window(rows, columns[j]),
                            add || d > 0, piece(i + 1));
        });
      }
    }
  });
}

}  // namespace
}  // namespace pylenet::cpu
