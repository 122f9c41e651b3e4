// DeBERTa's attention, in which a score also has terms for the distance between its two tokens.
#include "common.cuh"

struct Text {
    u32 first, end;
};

// A warp takes one head of one query, and each lane scores one key at a time. `rows[middle]` is the row of
// `positions` for a distance of zero. Shared memory has room for the head's sums.
KERNEL relative_attention(const Text* texts, const u32* rows, int middle, Values qkv, Values positions, int heads,
                          int size, float sharpness, Values output) {
    float* sums = (float*)dynamic_shared_memory();
    Text text = texts[blockIdx.x];
    u64 width = u64(heads) * size, own = u64(blockIdx.y) * size, query = blockIdx.x * 3 * width + own;
    for (int i = lane(); i < size; i += 32) sums[i] = 0;
    float largest = -3e38f, total = 0;
    for (u32 first = text.first; first < text.end; first += 32) {
        u32 token = first + lane();
        float score = -3e38f;
        if (token < text.end) {
            u64 key = (3 * u64(token) + 1) * width + own;
            u64 position = rows[middle + int(blockIdx.x) - int(token)] * 3 * width + own;
            score = 0;
            for (int at = 0; at < size; at += PACK) {
                Pack q = qkv.load(query + at, size - at), k = qkv.load(key + at, size - at);
                Pack as_query = positions.load(position + at, size - at);
                Pack as_key = positions.load(position + width + at, size - at);
                EACH(i, PACK) score += q.at[i] * (k.at[i] + as_key.at[i]) + k.at[i] * as_query.at[i];
            }
            score *= sharpness;
        }
        float next = fmaxf(largest, across_warp(score, Larger()));
        float kept = expf(largest - next), weight = expf(score - next);
        largest = next, total = total * kept + across_warp(weight, Sum());
        for (int i = lane(); i < size; i += 32) sums[i] *= kept;
        for (u32 other = 0; other < min(32u, text.end - first); other++) {
            float theirs = __shfl_sync(WHOLE_WARP, weight, other);
            for (int i = lane(); i < size; i += 32) sums[i] += theirs * qkv.get((3 * u64(first + other) + 2) * width + own + i);
        }
    }
    for (int i = lane(); i < size; i += 32) output.set(blockIdx.x * width + own + i, sums[i] / total);
}
