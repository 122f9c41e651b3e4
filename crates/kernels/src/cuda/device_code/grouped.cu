// Many matrix products in one launch, one for each expert. NARROW says whether the factors are bfloat16.
#include "common.cuh"

#if NARROW
typedef bf16 Element;
#else
typedef float Element;
#endif

// A block's part of the output, as in `grouped.rs`. Each of its four warps has all rows of 32 columns.
constexpr int ROWS = 64, COLUMNS = 128, THREADS = 128;
constexpr int CHUNK = 16 / sizeof(Element), DEPTH = 4 * CHUNK;

// Up to ROWS rows of one product. Each operand is named by its first element.
struct Band {
    u64 left, right, output, rows, depth;
};

// SIDE rows of the left factor or columns of the right one, DEPTH deep. It lies as it does in global memory, where
// neighbours are either ALONG the depth or across it. A spare chunk puts neighbouring lines in different banks.
template <int SIDE, bool ALONG>
struct Tile {
    static constexpr int LINES = ALONG ? SIDE : DEPTH, LENGTH = ALONG ? DEPTH : SIDE;
    __align__(16) Element lines[LINES][LENGTH + CHUNK];

    INLINE const Element& at(int side, int depth) const { return ALONG ? lines[side][depth] : lines[depth][side]; }

    // What lies beyond `sides` or `depths` becomes zero.
    INLINE void start_fill(const Element* from, u64 stride, int sides, int depths) {
        for (int chunk = threadIdx.x; chunk < LINES * LENGTH / CHUNK; chunk += THREADS) {
            int line = chunk / (LENGTH / CHUNK), first = chunk % (LENGTH / CHUNK) * CHUNK;
            int left = line < (ALONG ? sides : depths) ? (ALONG ? depths : sides) - first : 0;
            const Element* source = from + line * stride + first;
            if (left >= CHUNK && u64(source) % 16 == 0) start_copy(&lines[line][first], source);
            else if (left <= 0) *(uint4*)&lines[line][first] = uint4{0, 0, 0, 0};
            else EACH(i, CHUNK) lines[line][first + i] = i < left ? source[i] : Element(0);
        }
    }

#if NARROW
    // 16 × 16 values, as the tensor cores take a left factor.
    INLINE void load(u32 (&words)[4], int side, int depth) const {
        if (ALONG) load_matrices(words, &at(side + lane() % 16, depth + lane() / 16 * 8));
        else load_matrices_transposed(words, &at(side + lane() / 8 % 2 * 8, depth + lane() / 16 * 8 + lane() % 8));
    }
#endif
};

// Where one of a thread's sums lies in a block of 16 × 8.
INLINE int row_of(int sum) { return lane() / 4 + sum / 2 * 8; }
INLINE int column_of(int sum) { return lane() % 4 * 2 + sum % 2; }

#define OPERANDS \
    const Band* bands, const Element* left, u64 left_stride, const Element* right, u64 right_stride, int columns, Values output
#define ARGUMENTS bands, left, left_stride, right, right_stride, columns, output

template <bool LEFT_ALONG, bool RIGHT_ALONG, bool ADDS>
INLINE void multiply(OPERANDS) {
    auto lefts = (Tile<ROWS, LEFT_ALONG>*)dynamic_shared_memory();
    auto rights = (Tile<COLUMNS, RIGHT_ALONG>*)(lefts + 2);
    Band band = bands[blockIdx.x];
    int rows = band.rows, depth = band.depth, first = blockIdx.y * COLUMNS, own = warp() * 32;
    left += band.left, right += band.right + first * (RIGHT_ALONG ? right_stride : 1);
    auto start_fill = [&](int done) {
        int stage = done / DEPTH % 2;
        lefts[stage].start_fill(left + done * (LEFT_ALONG ? 1 : left_stride), left_stride, rows, depth - done);
        rights[stage].start_fill(right + done * (RIGHT_ALONG ? 1 : right_stride), right_stride, columns - first, depth - done);
    };

    float sums[ROWS / 16][4][4] = {};
    start_fill(0);
    for (int done = 0; done < depth; done += DEPTH) {
        finish_copies();
        __syncthreads();
        if (done + DEPTH < depth) start_fill(done + DEPTH);
        const auto& a = lefts[done / DEPTH % 2];
        const auto& b = rights[done / DEPTH % 2];
        if (first + own >= columns) continue;
#if NARROW
        EACH(step, DEPTH / 16) {
            u32 of_left[4], of_right[2][4];
            EACH(n, 2) b.load(of_right[n], own + 16 * n, 16 * step);
            EACH(m, ROWS / 16) {
                if (16 * m >= rows) break;
                a.load(of_left, 16 * m, 16 * step);
                EACH(n, 4) multiply_matrices(sums[m][n], of_left, of_right[n / 2][n % 2], of_right[n / 2][n % 2 + 2]);
            }
        }
#else
        for (int term = 0; term < DEPTH; term++) {
            EACH(m, ROWS / 16) EACH(n, 4) EACH(i, 4)
                sums[m][n][i] += a.at(16 * m + row_of(i), term) * b.at(own + 8 * n + column_of(i), term);
        }
#endif
    }
    EACH(m, ROWS / 16) EACH(n, 4) EACH(i, 4) {
        int row = 16 * m + row_of(i), column = first + own + 8 * n + column_of(i);
        u64 to = band.output + u64(row) * columns + column;
        if (row < rows && column < columns) output.set(to, sums[m][n][i] + (ADDS ? output.get(to) : 0));
    }
}

KERNEL __launch_bounds__(THREADS) grouped_linear(OPERANDS) { multiply<true, true, false>(ARGUMENTS); }
KERNEL __launch_bounds__(THREADS) grouped_input_gradient(OPERANDS) { multiply<true, false, false>(ARGUMENTS); }
KERNEL __launch_bounds__(THREADS) grouped_weight_gradient(OPERANDS) { multiply<false, false, true>(ARGUMENTS); }
