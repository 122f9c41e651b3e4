// The parts that attention is made of: rows of heads in shared memory, a warp's 16 rows of a product in its
// registers, and a softmax that sees its row a piece at a time. The host defines HEAD_SIZE, NARROW (bfloat16 or
// float32), WARPS (in a block), STRIDE (between rows in shared memory) and STEP (the rows that are streamed at once).
#pragma once
#include "common.cuh"

#if NARROW
typedef bf16 real;
#else
typedef float real;
#endif

constexpr int THREADS = 32 * WARPS;
// A head, padded with zeros for the tensor cores.
constexpr int WIDTH = (HEAD_SIZE + 15) / 16 * 16;

INLINE float attention_scale() { return 1 / sqrtf(float(HEAD_SIZE)); }
INLINE float hidden_score() { return __uint_as_float(0xff800000); }

// 16 rows across a warp, as the tensor cores hold them: of every 8 columns, a thread has two in each of two rows.
template <int COLUMNS>
struct Tile {
    float at[COLUMNS / 8][4];
};

#define EACH_ELEMENT(block, element, columns) EACH(block, (columns) / 8) EACH(element, 4)
INLINE int row_of(int element) { return lane() / 4 + element / 2 * 8; }
INLINE int column_of(int block, int element) { return block * 8 + lane() % 4 * 2 + element % 2; }

template <class Join>
INLINE float across_row(float value, Join join) {
    value = join(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
    return join(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
}

// Starts to fill shared memory with the heads that `locate` points to. A null pointer gives zeros.
template <int ROWS, class Locate>
INLINE void start_loading(real* rows, Locate locate) {
    constexpr int CHUNK = 16 / sizeof(real), CHUNKS = WIDTH / CHUNK;
    EACH(round, (ROWS * CHUNKS + THREADS - 1) / THREADS) {
        u32 chunk = round * THREADS + threadIdx.x, row = chunk / CHUNKS, column = chunk % CHUNKS * CHUNK;
        if (ROWS * CHUNKS % THREADS != 0 && row >= ROWS) break;
        const real* from = locate(row);
        real* to = rows + row * STRIDE + column;
        if (!from || column >= HEAD_SIZE) *(uint4*)to = uint4{};
        else if (HEAD_SIZE % CHUNK == 0) start_copy(to, from + column);
        else EACH(i, CHUNK) to[i] = column + i < HEAD_SIZE ? from[column + i] : 0;
    }
}

INLINE void finish_loading() {
    finish_copies();
    __syncthreads();
}

INLINE void write(float* to, float value) { *to = value; }
INLINE void write(bf16* to, float value) { *to = bf16(narrow_pair(value, 0)); }
INLINE void write(float* to, float a, float b) { *(float2*)to = float2{a, b}; }
INLINE void write(bf16* to, float a, float b) { *(u32*)to = narrow_pair(a, b); }

// Writes `factor` times one of the thread's two rows as a head.
template <class T>
INLINE void write_head(T* head, const Tile<WIDTH>& tile, int half, float factor) {
    EACH(block, WIDTH / 8) {
        int column = column_of(block, 0);
        float a = factor * tile.at[block][2 * half], b = factor * tile.at[block][2 * half + 1];
        if (HEAD_SIZE % 2 == 0) {
            if (column < HEAD_SIZE) write(head + column, a, b);
        } else {
            if (column < HEAD_SIZE) write(head + column, a);
            if (column + 1 < HEAD_SIZE) write(head + column + 1, b);
        }
    }
}

// The 16 rows that a warp holds while others stream past. The tensor cores read them from shared memory. In float32
// they stay where they are, and come through the cache, since older cards have no room for them.
struct Held {
#if NARROW
    const real* shared;
#else
    const real* own_rows[2];
#endif
};

// The shared memory that `rows` held rows take, in values.
INLINE constexpr int held_size(int rows) { return NARROW ? rows * STRIDE : 0; }

// Starts to hold ROWS rows that lie `width` apart, of which `present` exist. This warp's begin at row `own`.
template <int ROWS>
INLINE Held start_holding(const real* first, int width, int present, int own, real* shared) {
#if NARROW
    start_loading<ROWS>(shared, [&](int row) { return row < present ? first + row * width : nullptr; });
    return {shared + own * STRIDE};
#else
    return {{first + min(own + row_of(0), present - 1) * width, first + min(own + row_of(2), present - 1) * width}};
#endif
}

// Each of 16 rows of `a` with each of ROWS rows of `b`.
template <int ROWS>
INLINE Tile<ROWS> dot_products(Held a, const real* b) {
    Tile<ROWS> sums = {};
#if NARROW
    EACH(k, WIDTH / 16) {
        u32 left[4], right[4];
        load_matrices(left, a.shared + lane() % 16 * STRIDE + k * 16 + lane() / 16 * 8);
        EACH(n, ROWS / 16) {
            load_matrices(right, b + (n * 16 + lane() / 16 * 8 + lane() % 8) * STRIDE + k * 16 + (lane() & 8));
            multiply_matrices(sums.at[2 * n], left, right[0], right[1]);
            multiply_matrices(sums.at[2 * n + 1], left, right[2], right[3]);
        }
    }
#else
#pragma unroll 1
    for (int k = 0; k < HEAD_SIZE; k++)
        EACH_ELEMENT(n, e, ROWS) sums.at[n][e] += a.own_rows[e / 2][k] * b[column_of(n, e) * STRIDE + k];
#endif
    return sums;
}

// sums += weights · rows.
template <int ROWS>
INLINE void add_weighted_rows(Tile<WIDTH>& sums, const Tile<ROWS>& weights, const real* rows) {
#if NARROW
    EACH(k, ROWS / 16) {
        u32 left[4], right[4];
        EACH(i, 4) left[i] = narrow_pair(weights.at[2 * k + i / 2][i % 2 * 2], weights.at[2 * k + i / 2][i % 2 * 2 + 1]);
        EACH(n, WIDTH / 16) {
            load_matrices_transposed(right, rows + (k * 16 + lane() % 16) * STRIDE + n * 16 + lane() / 16 * 8);
            multiply_matrices(sums.at[2 * n], left, right[0], right[1]);
            multiply_matrices(sums.at[2 * n + 1], left, right[2], right[3]);
        }
    }
#else
#pragma unroll 1
    for (int holder = 0; holder < 4; holder++) {
        EACH_ELEMENT(k, held, ROWS) {
            float weight = __shfl_sync(WHOLE_WARP, weights.at[k][held], lane() / 4 * 4 + holder);
            const real* row = rows + (k * 8 + holder * 2 + held % 2) * STRIDE;
            EACH(n, WIDTH / 8) EACH(e, 2) sums.at[n][held / 2 * 2 + e] += weight * row[column_of(n, e)];
        }
    }
#endif
}

// For each of the thread's two rows. Exponents are in base 2, and `sum` is of this thread's columns alone.
struct OnlineSoftmax {
    float largest[2] = {-1e30f, -1e30f}, sum[2] = {};
    // What the last piece did to the weights of those before it.
    float shrinkage[2];

    // Replaces scores with weights that are not yet normalised.
    template <int COLUMNS>
    INLINE void take(Tile<COLUMNS>& scores) {
        float sharpness = attention_scale() * LOG2_E;
        EACH(half, 2) {
            float top = hidden_score();
            EACH(n, COLUMNS / 8) top = fmaxf(top, fmaxf(scores.at[n][2 * half], scores.at[n][2 * half + 1]));
            top = fmaxf(largest[half], across_row(top, Larger()) * sharpness);
            shrinkage[half] = fast_exp2(largest[half] - top);
            largest[half] = top;
            sum[half] *= shrinkage[half];
        }
        EACH_ELEMENT(n, e, COLUMNS) {
            scores.at[n][e] = fast_exp2(scores.at[n][e] * sharpness - largest[e / 2]);
            sum[e / 2] += scores.at[n][e];
        }
    }

    // Takes a piece, and brings the weighted sum of values up to date.
    template <int COLUMNS>
    INLINE void attend(Tile<COLUMNS>& scores, const real* values, Tile<WIDTH>& output) {
        take(scores);
        EACH_ELEMENT(n, e, WIDTH) output.at[n][e] *= shrinkage[e / 2];
        add_weighted_rows(output, scores, values);
    }

    INLINE float total(int half) const { return across_row(sum[half], Sum()); }
};
