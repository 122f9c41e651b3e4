// Softmax over the vocabulary, its gradient, and the KL between two rows of logits. Probabilities are never
// stored: they are quicker to compute again than to write and read. Rows start `stride` values apart, and the
// gradient has zeros in the gaps between them.
#include "normaliser.cuh"

struct Pick {
    u32 row, token;
};

struct PickScore {
    double log_prob, entropy;
};

KERNEL __launch_bounds__(REDUCTION_THREADS)
    normalise(Values logits, int stride, int width, float sharpness, Normaliser* normalisers) {
    Normaliser row = normaliser_of(logits, u64(blockIdx.x) * stride, width, sharpness);
    if (threadIdx.x == 0) normalisers[blockIdx.x] = row;
}

KERNEL score_picks(Values logits, int stride, const Normaliser* normalisers, const Pick* picks, u32 count,
                   PickScore* scores) {
    u32 own = blockIdx.x * blockDim.x + threadIdx.x;
    if (own >= count) return;
    Pick pick = picks[own];
    Normaliser row = normalisers[pick.row];
    scores[own] = {row.log_prob(logits.get(u64(pick.row) * stride + pick.token)),
                   log(double(row.sum)) - double(row.weighted_sum) / row.sum};
}

// Each row's probabilities times its factor.
KERNEL scale_probabilities(Values logits, int stride, int width, const Normaliser* normalisers,
                           const float* factors, Values gradient) {
    Spot spot(width);
    if (spot.left <= 0) return;
    Normaliser row = normalisers[spot.row];
    float factor = factors[spot.row] / row.sum;
    Pack x = logits.load(spot.row * stride + spot.column, spot.left);
    EACH(i, PACK) x.at[i] = i < spot.left ? row.mass(x.at[i]) * factor : 0;
    gradient.store(spot.row * stride + spot.column, stride - spot.column, x);
}

// Writes the gradient at distinct picks afresh. Adding to the rounded term would lose 1 − p where p is near 1.
KERNEL add_picks(Values logits, int stride, const Normaliser* normalisers, const float* factors, const Pick* picks,
                 const float* terms, u32 count, Values gradient) {
    u32 own = blockIdx.x * blockDim.x + threadIdx.x;
    if (own >= count) return;
    Pick pick = picks[own];
    Normaliser row = normalisers[pick.row];
    u64 place = u64(pick.row) * stride + pick.token;
    gradient.set(place, row.mass(logits.get(place)) / row.sum * factors[pick.row] + terms[own]);
}

// With d = log p − log q, the KL is Σ p·d and its gradient is sharpness · p·(d − KL).
KERNEL __launch_bounds__(REDUCTION_THREADS)
    kl_divergence(Values logits, int stride, Values teacher, int teacher_stride, int width, float sharpness,
                  const float* weights, float* kls, Values gradient) {
    u64 start = u64(blockIdx.x) * stride, teacher_start = u64(blockIdx.x) * teacher_stride;
    Normaliser ours = normaliser_of(logits, start, width, sharpness);
    Normaliser theirs = normaliser_of(teacher, teacher_start, width, sharpness);
    float shift = log(double(theirs.sum) / ours.sum), kl = 0;
    auto gap = [&](float x, float y) { return ours.exponent(x) - theirs.exponent(y) + shift; };

    EACH_PACK(column, width) {
        Pack x = logits.load(start + column, width - column), y = teacher.load(teacher_start + column, width - column);
        EACH(i, PACK) if (column + i < width) kl += ours.mass(x.at[i]) * gap(x.at[i], y.at[i]);
    }
    kl = across_block(kl, Sum()) / ours.sum;
    if (threadIdx.x == 0) kls[blockIdx.x] = kl;

    float factor = weights[blockIdx.x] * sharpness / ours.sum;
    EACH_PACK(column, width) {
        Pack x = logits.load(start + column, width - column), y = teacher.load(teacher_start + column, width - column);
        EACH(i, PACK) x.at[i] = column + i < width ? ours.mass(x.at[i]) * (gap(x.at[i], y.at[i]) - kl) * factor : 0;
        gradient.store(start + column, stride - column, x);
    }
}
