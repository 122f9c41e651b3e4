// Attention of one new token for each sequence over the shared cache. A block takes up to 16 query heads that
// share their keys, as the rows of one tile; its warps split the context, and join their results at the end.
#include "tiles.cuh"

constexpr int KEYS = WARPS * STEP;

// `contexts` starts with where each sequence's slots start in it, and where the last one's end.
KERNEL __launch_bounds__(THREADS)
    cached_attention(const real* qkv, const real* cache, const u32* contexts, int heads, int shared_heads,
                     real* output) {
    real *keys = (real*)dynamic_shared_memory(), *values = keys + KEYS * STRIDE, *held = values + KEYS * STRIDE;
    int group = heads / shared_heads, shared = blockIdx.y % shared_heads, skipped = blockIdx.y / shared_heads * 16;
    int first_head = shared * group + skipped, own_heads = min(16, group - skipped);
    u32 start = contexts[blockIdx.x], end = contexts[blockIdx.x + 1];
    if (start == end) return;
    const real* query = qkv + (u64(blockIdx.x) * (heads + 2 * shared_heads) + first_head) * HEAD_SIZE;
    Held queries = start_holding<16>(query, HEAD_SIZE, own_heads, 0, held);

    __shared__ u32 slots[KEYS];
    auto slot_after = [&](u32 first) { return first + threadIdx.x < end ? contexts[first + threadIdx.x] : NONE; };
    auto head_of = [&](int row, int head) { return cache + (u64(slots[row]) * 2 * shared_heads + head) * HEAD_SIZE; };
    OnlineSoftmax softmax;
    Tile<WIDTH> sums = {};
    for (u32 first = start, slot = slot_after(start); first < end; first += KEYS) {
        if (threadIdx.x < KEYS) slots[threadIdx.x] = slot;
        __syncthreads();
        start_loading<KEYS>(keys, end - first, [&](int row) { return head_of(row, shared); });
        start_loading<KEYS>(values, end - first, [&](int row) { return head_of(row, shared_heads + shared); });
        slot = slot_after(first + KEYS);
        finish_loading();

        Tile<STEP> scores = dot_products<STEP>(queries, keys + warp() * STEP * STRIDE);
        EACH_ELEMENT(n, e, STEP) if (first + warp() * STEP + column_of(n, e) >= end) scores.at[n][e] = hidden_score();
        softmax.attend(scores, values + warp() * STEP * STRIDE, sums);
    }

    __shared__ float largest[WARPS][16], totals[WARPS][16];
    float* parts = (float*)keys;
    __syncthreads();
    EACH(half, 2) {
        int row = row_of(2 * half);
        float total = softmax.total(half);
        if (lane() % 4 == 0) largest[warp()][row] = softmax.largest[half], totals[warp()][row] = total;
        write_head(parts + (warp() * 16 + row) * WIDTH, sums, half, 1);
    }
    __syncthreads();
    for (int own = threadIdx.x; own < own_heads * HEAD_SIZE; own += THREADS) {
        int row = own / HEAD_SIZE;
        float top = largest[0][row], total = 0, sum = 0;
        EACH(part, WARPS) top = fmaxf(top, largest[part][row]);
        EACH(part, WARPS) {
            float factor = fast_exp2(largest[part][row] - top);
            total += factor * totals[part][row];
            sum += factor * parts[(part * 16 + row) * WIDTH + own % HEAD_SIZE];
        }
        write(output + (u64(blockIdx.x) * heads + first_head) * HEAD_SIZE + own, sum / total);
    }
}
