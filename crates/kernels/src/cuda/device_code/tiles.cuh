// The parts that attention is made of: rows of heads in shared memory, a warp's 16 rows of a product in its
// registers, and a softmax that sees its row a piece at a time. The host defines HEAD_SIZE, NARROW (bfloat16 or
// float32), WARPS (in a block), STRIDE (between rows in shared memory), STEP (the rows that are streamed at once),
// STAGES (the steps that shared memory holds) and WARPGROUP (whether to use Hopper's products, on 64 rows at a time).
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

// Where in shared memory a row has the chunk of 16 bytes that starts at `column`.
INLINE int place_of(int row, int column) {
    return WARPGROUP ? (column / 64 * STEP + row) * 64 + (column / 8 ^ row) % 8 * 8 : row * STRIDE + column;
}

// Starts to fill shared memory with the heads that `locate` points to, and with zeros after the first `present`.
template <int ROWS, class Locate>
INLINE void start_loading(real* rows, int present, Locate locate) {
    constexpr int CHUNK = 16 / sizeof(real), CHUNKS = WIDTH / CHUNK;
    EACH(round, (ROWS * CHUNKS + THREADS - 1) / THREADS) {
        // Where rounds take whole rows, a thread keeps its column, and the compiler can fold its addresses.
        u32 chunk = THREADS % CHUNKS == 0 ? threadIdx.x : round * THREADS + threadIdx.x;
        int row = chunk / CHUNKS + (THREADS % CHUNKS == 0 ? round * THREADS / CHUNKS : 0), column = chunk % CHUNKS * CHUNK;
        if (ROWS * CHUNKS % THREADS != 0 && row >= ROWS) break;
        real* to = rows + place_of(row, column);
        if ((present < ROWS && row >= present) || column >= HEAD_SIZE) *(uint4*)to = uint4{};
        else if (HEAD_SIZE % CHUNK == 0) start_copy(to, locate(row) + column);
        else EACH(i, CHUNK) to[i] = column + i < HEAD_SIZE ? locate(row)[column + i] : 0;
    }
}

// For rows that lie `width` apart. Nearly always all are present, and then none is tested.
template <int ROWS>
INLINE void start_loading(real* rows, int present, const real* first, int width) {
    auto locate = [&](int row) { return first + row * width; };
    if (present >= ROWS) start_loading<ROWS>(rows, ROWS, locate);
    else start_loading<ROWS>(rows, present, locate);
}

INLINE void finish_loading() {
    finish_copies();
#if WARPGROUP
    publish_to_products();
#endif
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
    start_loading<ROWS>(shared, present, first, width);
    return {shared + (WARPGROUP ? 0 : own * STRIDE)};
#else
    return {{first + min(own + row_of(0), present - 1) * width, first + min(own + row_of(2), present - 1) * width}};
#endif
}

// Each of 16 rows of `a` with each of ROWS rows of `b`.
template <int ROWS>
INLINE Tile<ROWS> dot_products(Held a, const real* b) {
    Tile<ROWS> sums = {};
#if WARPGROUP
    pin(sums.at);
    begin_products();
    EACH(k, WIDTH / 16) start_dot_products(sums.at, {a.shared, place_of(0, k * 16)}, {b, place_of(0, k * 16)});
    finish_products();
    pin(sums.at);
#elif NARROW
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

#if NARROW
// Columns 16k to 16k + 15 of a tile, as the left factor of a product.
template <int COLUMNS>
INLINE void narrow_columns(u32 (&words)[4], const Tile<COLUMNS>& tile, int k) {
    EACH(i, 4) words[i] = narrow_pair(tile.at[2 * k + i / 2][i % 2 * 2], tile.at[2 * k + i / 2][i % 2 * 2 + 1]);
}
#endif

// sums += weights · rows.
template <int ROWS>
INLINE void add_weighted_rows(Tile<WIDTH>& sums, const Tile<ROWS>& weights, const real* rows) {
#if WARPGROUP
    u32 left[ROWS / 16][4];
    EACH(k, ROWS / 16) narrow_columns(left[k], weights, k);
    EACH(n, WIDTH / 64) pin(sums.at + 8 * n);
    begin_products();
    EACH(k, ROWS / 16) EACH(n, WIDTH / 64) start_weighted_rows(sums.at + 8 * n, left[k], {rows, place_of(k * 16, n * 64)});
    finish_products();
    EACH(n, WIDTH / 64) pin(sums.at + 8 * n);
#elif NARROW
    EACH(k, ROWS / 16) {
        u32 left[4], right[4];
        narrow_columns(left, weights, k);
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
