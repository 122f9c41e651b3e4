// A plain matrix product, for the shapes that cuBLAS has no algorithm for. A thread makes one value of the output.
#include "common.cuh"

constexpr int SIDE = 16;

// Zero outside the matrix.
INLINE float element(Values matrix, bool transposed, u64 rows, u64 columns, u64 row, u64 column) {
    if (row >= rows || column >= columns) return 0;
    return matrix.get(transposed ? column * rows + row : row * columns + column);
}

// `bias` and `addend` may be absent.
KERNEL multiply(Values left, bool transposes_left, Values right, bool transposes_right, int rows, int columns,
                int depth, Values bias, Values addend, Values output) {
    __shared__ float lefts[SIDE][SIDE], rights[SIDE][SIDE];
    int down = threadIdx.x / SIDE, across = threadIdx.x % SIDE, blocks_across = (columns + SIDE - 1) / SIDE;
    int row = blockIdx.x / blocks_across * SIDE + down, column = blockIdx.x % blocks_across * SIDE + across;
    float sum = 0;
    for (int first = 0; first < depth; first += SIDE) {
        __syncthreads();
        lefts[down][across] = element(left, transposes_left, rows, depth, row, first + across);
        rights[down][across] = element(right, transposes_right, depth, columns, first + down, column);
        __syncthreads();
        EACH(k, SIDE) sum += lefts[down][k] * rights[k][across];
    }
    if (row >= rows || column >= columns) return;
    u64 own = u64(row) * columns + column;
    output.set(own, sum + (bias.exists() ? bias.get(column) : 0) + (addend.exists() ? addend.get(own) : 0));
}
