// The gradient's norm and AdamW, each in one pass over memory.
#include "common.cuh"

struct Piece {
    Values values;
    u64 start, length;
};

KERNEL __launch_bounds__(REDUCTION_THREADS)
    sum_of_squares(const Piece* pieces, float* sums) {
    Piece piece = pieces[blockIdx.x];
    int length = piece.length;
    float sum = 0;
    EACH_PACK(offset, length) {
        Pack x = piece.values.load(piece.start + offset, length - offset);
        EACH(i, PACK) sum += x.at[i] * x.at[i];
    }
    sum = across_block(sum, Sum());
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// `narrow_weight`, the copy that matrix products read, may be absent.
KERNEL adamw(Values gradient, u64 length, float gradient_scale, float beta1, float rest1, float beta2,
             float rest2, float decay, float rate, float unbias, float epsilon, Values first, Values second,
             Values weight, Values narrow_weight) {
    u64 own = (u64(blockIdx.x) * blockDim.x + threadIdx.x) * PACK;
    if (own >= length) return;
    int left = length - own < PACK ? length - own : PACK;
    Pack g = gradient.load(own, left), m = first.load(own, left), v = second.load(own, left);
    Pack w = weight.load(own, left);
    EACH(i, PACK) {
        float scaled = g.at[i] * gradient_scale;
        m.at[i] = m.at[i] * beta1 + scaled * rest1;
        v.at[i] = v.at[i] * beta2 + scaled * scaled * rest2;
        w.at[i] = w.at[i] * decay - m.at[i] * rate / (sqrtf(v.at[i]) * unbias + epsilon);
    }
    first.store(own, left, m);
    second.store(own, left, v);
    weight.store(own, left, w);
    if (narrow_weight.exists()) narrow_weight.store(own, left, w);
}
