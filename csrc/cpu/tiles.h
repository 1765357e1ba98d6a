// The register-tiled loops in which convolutions and dense layers do all their multiplying.
//
// A convolution differs from a matrix product only in that the rows of one operand are taps:
// overlapping windows that start at a table of offsets.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/vec.h"

namespace pylenet::cpu {
namespace {

constexpr int kAccumulators = kRegisters == 32 ? 25 : 12;

// Cuts n into the fewest near-equal pieces of at most `most`. Calls f(start, size, pieces) for the
// run of larger pieces and for the run of smaller ones.
template <class F>
PYLENET_INLINE void split(int n, int most, F f) {
  const int pieces = ceil_div(n, most), size = n / pieces, larger = n - size * pieces;
  for (int run = larger ? 0 : 1; run < 2; ++run) {
    f(run ? larger * (size + 1) : 0, size + 1 - run, run ? pieces - larger : larger);
  }
}

// sum[m][n] += row(m) * col(n). The tile's shorter side is held, and the longer passes through one
// register.
template <int Rows, int Cols, class Row, class Col>
PYLENET_INLINE void add_outer_product(Vec (&sum)[Rows][Cols], Row row, Col col) {
  constexpr bool kHoldRows = Rows < Cols;
  constexpr int kHeld = kHoldRows ? Rows : Cols, kPassing = kHoldRows ? Cols : Rows;
  Vec held[kHeld];
  PYLENET_UNROLL for (int h = 0; h < kHeld; ++h) held[h] = in_register(kHoldRows ? row(h) : col(h));
  PYLENET_UNROLL for (int p = 0; p < kPassing; ++p) {
    const Vec passing = kHoldRows ? col(p) : row(p);
    const Vec once = kHeld > 1 ? in_register(passing) : passing;
    PYLENET_UNROLL for (int h = 0; h < kHeld; ++h) {
      (kHoldRows ? sum[h][p] : sum[p][h]) += held[h] * once;
    }
  }
}

// `count` products c[row][:] (+)= sum over k of a(row, k) * b[k][:], over `cols` whole vectors.
struct Product {
  const float* a;
  Index a_pitch;
  const float* b;
  Index b_pitch;
  float* c;
  Index c_pitch;
  int rows, cols, depth;
  bool add;
  const int* taps = nullptr;
  Lookahead* lookahead = nullptr;
  int count = 1;
  Index a_next = 0, b_next = 0, c_next = 0;  // products that share c add up
};

enum class Layout { by_row, by_depth };  // a is stored [row][k], or [k][row]
enum class Taps { none, a, b, c };       // which operand's stored rows start at `taps`

// Rows x Cols vectors of c stay in registers; each step loads Cols vectors and broadcasts Rows
// scalars. One panel of b serves all the row tiles while it is in the L1 cache.
template <Layout L, Taps T, int Rows, int Cols, bool Partial = false>
__attribute__((noinline)) void product_tiles(const Product& p, int first_row, int row_tiles,
                                             int first_col, int col_tiles, int floats = kLanes) {
  const int lanes = Partial ? floats : kLanes;
  const Index row_step = L == Layout::by_row ? p.a_pitch : 1;
  const Index k_step = L == Layout::by_row ? 1 : p.a_pitch;
  const Index b_pitch = p.b_pitch, c_pitch = p.c_pitch;
  const int* const taps = p.taps;
  const int depth = p.depth;
  for (int i = 0; i < p.count; ++i) {
    const bool add = p.add || (i > 0 && p.c_next == 0);
    for (int col = first_col; col < first_col + col_tiles * Cols; col += Cols) {
      const float* const panel = p.b + i * p.b_next + col * kLanes;
      float* const c = p.c + i * p.c_next + col * kLanes;
      for (int row = first_row; row < first_row + row_tiles * Rows; row += Rows) {
        const float* a = p.a + i * p.a_next + row * row_step;
        if (p.lookahead) p.lookahead->step();
        Vec sum[Rows][Cols];
        PYLENET_UNROLL for (int m = 0; m < Rows; ++m) {
          PYLENET_UNROLL for (int n = 0; n < Cols; ++n) sum[m][n] = Vec{};
        }
        int k = 0;
        do {
          const float* const b = panel + (T == Taps::b ? taps[k] : k * b_pitch);
          const float* const scalars = T == Taps::a ? a + taps[k] : a;
          add_outer_product(
              sum, [&](int m) PYLENET_LAMBDA { return splat<Vec>(scalars[m * row_step]); },
              [&](int n) PYLENET_LAMBDA { return load(b + n * kLanes, lanes); });
          if constexpr (T != Taps::a) a += k_step;
        } while (++k < depth);
        with_flag(add, [&](auto Add) PYLENET_LAMBDA {
          PYLENET_UNROLL for (int m = 0; m < Rows; ++m) {
            float* const out = c + (T == Taps::c ? taps[row + m] : (row + m) * c_pitch);
            PYLENET_UNROLL for (int n = 0; n < Cols; ++n) {
              if constexpr (Add) sum[m][n] += load(out + n * kLanes, lanes);
            }
            PYLENET_UNROLL for (int n = 0; n < Cols; ++n) store(out + n * kLanes, sum[m][n], lanes);
          }
        });
      }
    }
  }
}

// Rows stored apart each take an address register, which bounds a tile before the vectors do.
constexpr int most_rows(Layout layout, int cols) {
  return lesser(kAccumulators / cols, layout == Layout::by_row ? 10 : cols == 1 ? 16 : 8);
}

template <Layout L, Taps T = Taps::none>
void product(const Product& p) {
  constexpr int kMostCols = T == Taps::a ? 2 : kRegisters == 32 ? 5 : T == Taps::b ? 6 : 3;
  constexpr int kLeastCols = kMostCols == 5 ? 4 : 2;
  int best = kMostCols, fewest = p.cols * p.rows;
  PYLENET_UNROLL for (int cols = kMostCols; cols >= kLeastCols; --cols) {
    const int tiles = ceil_div(p.cols, cols) * ceil_div(p.rows, most_rows(L, cols));
    if (tiles <= fewest) best = cols, fewest = tiles;
  }
  split(p.cols, best, [&](int col, int cols, int col_tiles) {
    with_size<kMostCols>(cols, [&](auto Cols) {
      constexpr int kCols = Cols, kMostRows = most_rows(L, kCols);
      split(p.rows, kMostRows, [&](int row, int rows, int row_tiles) {
        with_size<kMostRows>(rows, [&](auto Rows) {
          product_tiles<L, T, Rows, kCols>(p, row, row_tiles, col, col_tiles);
        });
      });
    });
  });
}

// The product's next column, of which b and c have only so many floats.
template <Layout L>
void product_tail(const Product& p, int floats) {
  split(p.rows, 8, [&](int row, int rows, int row_tiles) {
    with_size<8>(rows, [&](auto Rows) {
      product_tiles<L, Taps::none, Rows, 1, true>(p, row, row_tiles, p.cols, 1, floats);
    });
  });
}

// With few taps, starting and storing a tile would take as long as its multiplying. Here the
// weights of some rows stay in registers instead, and pairs of columns stream past them.
template <int Depth, int Rows>
__attribute__((noinline)) void shallow_tiles(const Product& p, int first_row, int row_tiles) {
  const Index end = Index(p.cols) * kLanes, c_pitch = p.c_pitch;
  for (int i = 0; i < p.count; ++i) {
    const float* b[Depth];
    PYLENET_UNROLL for (int k = 0; k < Depth; ++k) b[k] = p.b + i * p.b_next + p.taps[k];
    for (int row = first_row; row < first_row + row_tiles * Rows; row += Rows) {
      if (p.lookahead) p.lookahead->step();
      const float* const a = p.a + i * p.a_next + row;
      float* const c = p.c + i * p.c_next + row * c_pitch;
      Vec w[Depth][Rows];
      PYLENET_UNROLL for (int k = 0; k < Depth; ++k) {
        PYLENET_UNROLL for (int m = 0; m < Rows; ++m) w[k][m] = splat<Vec>(a[k * p.a_pitch + m]);
      }
      const auto columns = [&](Index at, auto cols) PYLENET_LAMBDA {
        constexpr int kCols = decltype(cols)::value;
        Vec sum[kCols][Rows];
        PYLENET_UNROLL for (int j = 0; j < Depth * kCols; ++j) {
          const int k = j / kCols, n = j % kCols;
          const Vec x = in_register(load(b[k] + at + n * kLanes));
          PYLENET_UNROLL for (int m = 0; m < Rows; ++m) {
            sum[n][m] = in_register(k ? sum[n][m] + w[k][m] * x : w[k][m] * x);
          }
        }
        PYLENET_UNROLL for (int m = 0; m < Rows; ++m) {
          PYLENET_UNROLL for (int n = 0; n < kCols; ++n) {
            store(c + m * c_pitch + at + n * kLanes, sum[n][m]);
          }
        }
      };
      Index at = 0;
      for (; at + kLanes < end; at += 2 * kLanes) columns(at, std::integral_constant<int, 2>{});
      if (at < end) columns(at, std::integral_constant<int, 1>{});
    }
  }
}

// A convolution's forward product.
void product_of_taps(const Product& p) {
  const bool adds = p.add || p.c_next == 0;
  if (adds || (p.depth != 3 && p.depth != 5)) return product<Layout::by_depth, Taps::b>(p);
  with_flag(p.depth == 3, [&](auto three) {
    constexpr int kDepth = decltype(three)::value ? 3 : 5;
    constexpr int kMostRows = lesser(kAccumulators / kDepth, 3);
    split(p.rows, kMostRows, [&](int row, int rows, int row_tiles) {
      with_size<kMostRows>(rows,
                           [&](auto Rows) { shallow_tiles<kDepth, Rows>(p, row, row_tiles); });
    });
  });
}

// c[tap][row] += the dot product of a's tap and b's row, over `length` vectors and `tail` floats.
struct Dots {
  const float* a;
  const int* taps;
  int tap_count;
  const float* b;
  Index b_pitch;
  int rows, length;
  float* c;
  Index c_pitch;
  Lookahead* lookahead = nullptr;
  int tail = 0;
};

// TapCount x Rows vectors of partial sums stay in registers, and are summed across four at a time.
template <int TapCount, int Rows>
__attribute__((noinline)) void dot_tiles(const Dots& d, int first_tap, int tap_tiles, int first_row,
                                         int row_tiles) {
  const Index end = Index(d.length) * kLanes, b_pitch = d.b_pitch, c_pitch = d.c_pitch;
  for (int row = first_row; row < first_row + row_tiles * Rows; row += Rows) {
    const float* const b = d.b + row * b_pitch;
    for (int tap = first_tap; tap < first_tap + tap_tiles * TapCount; tap += TapCount) {
      if (d.lookahead) d.lookahead->step();
      const float* a[TapCount];
      Vec sum[TapCount][Rows];
      PYLENET_UNROLL for (int t = 0; t < TapCount; ++t) {
        a[t] = d.a + d.taps[tap + t];
        PYLENET_UNROLL for (int r = 0; r < Rows; ++r) sum[t][r] = Vec{};
      }
      const auto step = [&](Index i, int n) PYLENET_LAMBDA {
        add_outer_product(
            sum, [&](int t) PYLENET_LAMBDA { return load(a[t] + i, n); },
            [&](int r) PYLENET_LAMBDA { return load(b + r * b_pitch + i, n); });
      };
      for (Index i = 0; i < end; i += kLanes) step(i, kLanes);
      if (d.tail) step(end, d.tail % kLanes);
      float* const c = d.c + tap * c_pitch + row;
      constexpr int kSums = TapCount * Rows;
      const auto nth = [&](int i)
                           PYLENET_LAMBDA { return i < kSums ? sum[i / Rows][i % Rows] : Vec{}; };
      PYLENET_UNROLL for (int i = 0; i < kSums; i += 4) {
        const Quad totals = sum_lanes(nth(i), nth(i + 1), nth(i + 2), nth(i + 3));
        if constexpr (Rows == 4) {
          *reinterpret_cast<UnalignedQuad*>(c + i / 4 * c_pitch) += totals;
        } else {
          PYLENET_UNROLL for (int j = i; j < i + 4; ++j) {
            if (j < kSums) c[j / Rows * c_pitch + j % Rows] += totals[j - i];
          }
        }
      }
    }
  }
}

constexpr int most_taps(int rows) { return lesser(kAccumulators / rows, 6); }

void dots(const Dots& d) {
  const auto tiles = [&](int rows) PYLENET_LAMBDA {
    return ceil_div(d.rows, rows) * ceil_div(d.tap_count, most_taps(rows));
  };
  split(d.rows, tiles(2) < tiles(4) ? 2 : 4, [&](int row, int rows, int row_tiles) {
    with_size<4>(rows, [&](auto Rows) {
      constexpr int kRows = Rows;
      split(d.tap_count, most_taps(kRows), [&](int tap, int taps, int tap_tiles) {
        with_size<most_taps(kRows)>(taps, [&](auto TapCount) {
          dot_tiles<TapCount, kRows>(d, tap, tap_tiles, row, row_tiles);
        });
      });
    });
  });
}

}  // namespace
}  // namespace pylenet::cpu
