// Moving, adding and summing rows: embeddings, adapters, biases' gradients and the key-value cache.
#include "common.cuh"

KERNEL gather(Values source, const u32* rows, int width, Values output) {
    Spot spot(width);
    if (spot.left <= 0) return;
    u32 row = rows[spot.row];
    Pack pack = row == NONE ? Pack{} : source.load(u64(row) * width + spot.column, spot.left);
    output.store(spot.row * width + spot.column, spot.left, pack);
}

struct Move {
    u32 to, from;
};

// Moves are sorted, and the first one to a row makes them all, so no two threads add to one place.
KERNEL scatter_add(Values source, const Move* moves, u32 count, int width, Values target) {
    Spot spot(width);
    u32 row = moves[spot.row].to;
    if (spot.left <= 0 || (spot.row > 0 && moves[spot.row - 1].to == row)) return;
    Pack sum = target.load(u64(row) * width + spot.column, spot.left);
    for (u32 move = spot.row; move < count && moves[move].to == row; move++) {
        Pack term = source.load(u64(moves[move].from) * width + spot.column, spot.left);
        EACH(i, PACK) sum.at[i] += term.at[i];
    }
    target.store(u64(row) * width + spot.column, spot.left, sum);
}

// Writes or adds `factor` times `width` columns of the source to as many of the target.
KERNEL transfer(Values source, int source_width, int source_column, float factor, int width, bool adds,
                Values target, int target_width, int target_column) {
    Spot spot(width);
    if (spot.left <= 0) return;
    u64 to = spot.row * target_width + target_column + spot.column;
    Pack term = source.load(spot.row * source_width + source_column + spot.column, spot.left);
    Pack sum = adds ? target.load(to, spot.left) : Pack{};
    EACH(i, PACK) sum.at[i] += factor * term.at[i];
    target.store(to, spot.left, sum);
}

// Writes or adds `length` values of the source, from `start` on, to the target's first.
KERNEL transfer_values(Values source, u64 start, u64 length, bool adds, Values target) {
    u64 own = (u64(blockIdx.x) * blockDim.x + threadIdx.x) * PACK;
    if (own >= length) return;
    int left = length - own < PACK ? length - own : PACK;
    Pack values = source.load(start + own, left);
    if (adds) {
        Pack earlier = target.load(own, left);
        EACH(i, PACK) values.at[i] += earlier.at[i];
    }
    target.store(own, left, values);
}

// The codes lie as `nf4.rs` says: eight words for 64 weights, with the same four bits of each for a pack. The blocks'
// scales follow the 16 levels.
KERNEL widen_nf4(const u32* codes, const float* levels, int width, Values output) {
    Spot spot(width);
    if (spot.left <= 0) return;
    u64 own = spot.row * width + spot.column, block = own / 64;
    Pack pack;
    EACH(i, PACK) pack.at[i] = levels[codes[block * 8 + i] >> own % 64 / PACK * 4 & 15] * levels[16 + block];
    output.store(own, spot.left, pack);
}

// Copies the last `width` columns of each row to its slot.
KERNEL store_in_cache(Values qkv, int qkv_width, const u32* slots, int width, Values cache) {
    Spot spot(width);
    u32 slot = slots[spot.row];
    if (spot.left <= 0 || slot == NONE) return;
    Pack pack = qkv.load((spot.row + 1) * qkv_width - width + spot.column, spot.left);
    cache.store(u64(slot) * width + spot.column, spot.left, pack);
}

// Row x of the target gets the sum of the xth run of rows. A block is 8 packs wide and 32 rows deep.
KERNEL sum_rows(Values source, int rows, int width, int run, bool adds, Values target) {
    constexpr int WIDE = 8, DEEP = 32;
    __shared__ float sums[DEEP][WIDE * PACK + 1];
    int depth = threadIdx.x / WIDE, offset = threadIdx.x % WIDE * PACK, first = blockIdx.y * WIDE * PACK;
    int left = width - first - offset, end = min(rows, int(blockIdx.x + 1) * run);
    Pack sum = {};
    for (int row = blockIdx.x * run + depth; row < end; row += DEEP) {
        Pack term = source.load(u64(row) * width + first + offset, left);
        EACH(i, PACK) sum.at[i] += term.at[i];
    }
    EACH(i, PACK) sums[depth][offset + i] = sum.at[i];
    __syncthreads();

    int column = first + threadIdx.x;
    if (threadIdx.x >= WIDE * PACK || column >= width) return;
    u64 to = u64(blockIdx.x) * width + column;
    float total = 0;
    EACH(row, DEEP) total += sums[row][threadIdx.x];
    target.set(to, adds ? target.get(to) + total : total);
}

// Row to[x] of the target becomes the first `width` columns of row from[x] of the source.
KERNEL copy_rows(Values source, u64 source_width, const u32* from, const u32* to, int width, Values target) {
    Spot spot(width);
    if (spot.left <= 0) return;
    Pack pack = source.load(from[spot.row] * source_width + spot.column, spot.left);
    target.store(u64(to[spot.row]) * width + spot.column, spot.left, pack);
}

KERNEL scale_rows(const float* factors, int width, Values target) {
    Spot spot(width);
    if (spot.left <= 0) return;
    Pack pack = target.load(spot.row * width + spot.column, spot.left);
    EACH(i, PACK) pack.at[i] *= factors[spot.row];
    target.store(spot.row * width + spot.column, spot.left, pack);
}

// A block takes a row.
KERNEL row_dots(Values a, Values b, int width, float* dots) {
    float sum = 0;
    EACH_PACK(column, width) {
        u64 own = u64(blockIdx.x) * width + column;
        Pack x = a.load(own, width - column), y = b.load(own, width - column);
        EACH(i, PACK) sum += x.at[i] * y.at[i];
    }
    sum = across_block(sum, Sum());
    if (threadIdx.x == 0) dots[blockIdx.x] = sum;
}
