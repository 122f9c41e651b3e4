// Layer norm and RMS norm. A block takes a row at a time, and finds it in the cache after the first pass.
#include "common.cuh"

struct Statistics {
    float mean, scale;
};

INLINE Statistics statistics(Values input, u64 start, int width, bool centres, float epsilon) {
    float mean = 0, squares = 0;
    if (centres) {
        EACH_PACK(column, width) {
            Pack x = input.load(start + column, width - column);
            EACH(i, PACK) mean += x.at[i];
        }
        mean = across_block(mean, Sum()) / width;
    }
    EACH_PACK(column, width) {
        Pack x = input.load(start + column, width - column);
        EACH(i, PACK) if (column + i < width) squares += (x.at[i] - mean) * (x.at[i] - mean);
    }
    return {mean, rsqrtf(across_block(squares, Sum()) / width + epsilon)};
}

INLINE Pack gains(Values weight, float offset, int column, int left) {
    Pack gain = weight.load(column, left);
    EACH(i, PACK) gain.at[i] += offset;
    return gain;
}

// `bias` and `residual` may be absent.
KERNEL __launch_bounds__(REDUCTION_THREADS)
    norm_forward(Values input, Values weight, float gain_offset, Values bias, Values residual, int width,
                 bool centres, float epsilon, Values output) {
    u64 start = u64(blockIdx.x) * width;
    auto [mean, scale] = statistics(input, start, width, centres, epsilon);
    EACH_PACK(column, width) {
        int left = width - column;
        Pack x = input.load(start + column, left), gain = gains(weight, gain_offset, column, left);
        Pack y = bias.exists() ? bias.load(column, left) : Pack{};
        Pack earlier = residual.exists() ? residual.load(start + column, left) : Pack{};
        EACH(i, PACK) y.at[i] += (x.at[i] - mean) * scale * gain.at[i] + earlier.at[i];
        output.store(start + column, left, y);
    }
}

// A block takes a run of rows, and leaves their share of the weight's gradient in its row of `d_weights`.
// That and `narrow_d_input`, a copy for the matrix products that follow, may be absent.
KERNEL __launch_bounds__(REDUCTION_THREADS)
    norm_backward(Values d_output, Values input, Values weight, float gain_offset, int rows, int width,
                  int run, bool centres, float epsilon, Values d_input, Values narrow_d_input,
                  Values d_weights) {
    int first = blockIdx.x * run;
    for (int row = first; row < min(rows, first + run); row++) {
        u64 start = u64(row) * width;
        auto [mean, scale] = statistics(input, start, width, centres, epsilon);
        float along_ones = 0, along_row = 0;
        EACH_PACK(column, width) {
            int left = width - column;
            Pack x = input.load(start + column, left), d = d_output.load(start + column, left);
            Pack gain = gains(weight, gain_offset, column, left);
            EACH(i, PACK) {
                along_ones += d.at[i] * gain.at[i];
                along_row += d.at[i] * gain.at[i] * (x.at[i] - mean) * scale;
            }
        }
        // The norm is blind to the row's scale, and layer norm to its mean: those parts of the gradient go.
        float2 along = across_block(float2{centres ? along_ones / width : 0, along_row / width}, Sum());
        EACH_PACK(column, width) {
            int left = width - column;
            Pack x = input.load(start + column, left), d = d_output.load(start + column, left);
            Pack gain = gains(weight, gain_offset, column, left), sum = d_input.load(start + column, left);
            EACH(i, PACK) {
                x.at[i] = (x.at[i] - mean) * scale;
                sum.at[i] += (d.at[i] * gain.at[i] - along.x - x.at[i] * along.y) * scale;
            }
            d_input.store(start + column, left, sum);
            if (narrow_d_input.exists()) narrow_d_input.store(start + column, left, sum);
            if (!d_weights.exists()) continue;
            u64 own = u64(blockIdx.x) * width + column;
            Pack d_gain = row == first ? Pack{} : d_weights.load(own, left);
            EACH(i, PACK) d_gain.at[i] += d.at[i] * x.at[i];
            d_weights.store(own, left, d_gain);
        }
    }
}

// This lane's columns, where a warp shares a head.
#define EACH_OF_HEAD(column, size) for (int column = lane(); column < (size); column += 32)

INLINE float scale_of_head(Values qkv, u64 start, int size, float epsilon) {
    float squares = 0;
    EACH_OF_HEAD(column, size) squares += qkv.get(start + column) * qkv.get(start + column);
    return rsqrtf(across_warp(squares, Sum()) / size + epsilon);
}

// A warp takes one head of one row. Values are only copied.
KERNEL norm_heads(Values qkv, Values weight, float gain_offset, int queries, int keys, int size, float epsilon,
                  Values output) {
    int head = blockIdx.y * (blockDim.x / 32) + warp(), heads = queries + 2 * keys;
    if (head >= heads) return;
    u64 start = (u64(blockIdx.x) * heads + head) * size;
    bool is_normed = head < queries + keys;
    float scale = is_normed ? scale_of_head(qkv, start, size, epsilon) : 1;
    EACH_OF_HEAD(column, size) {
        float gain = is_normed ? weight.get((head < queries ? 0 : size) + column) + gain_offset : 1;
        output.set(start + column, qkv.get(start + column) * scale * gain);
    }
}

// A block of one warp takes a row's queries or its keys, and leaves their share of the weight's gradient in
// that row of `d_weights`, which may be absent.
KERNEL norm_heads_backward(Values qkv, Values weight, float gain_offset, int queries, int keys, int size,
                           float epsilon, Values gradient, Values d_weights) {
    int first = blockIdx.y ? queries : 0, end = blockIdx.y ? queries + keys : queries;
    auto gain = [&](int column) { return weight.get(blockIdx.y * size + column) + gain_offset; };
    for (int head = first; head < end; head++) {
        u64 start = (u64(blockIdx.x) * (queries + 2 * keys) + head) * size;
        float scale = scale_of_head(qkv, start, size, epsilon), along_row = 0;
        EACH_OF_HEAD(column, size) along_row += gradient.get(start + column) * gain(column) * qkv.get(start + column);
        along_row = across_warp(along_row, Sum()) * scale / size;
        EACH_OF_HEAD(column, size) {
            float normed = qkv.get(start + column) * scale, d = gradient.get(start + column);
            gradient.set(start + column, (d * gain(column) - normed * along_row) * scale);
            u64 own = (u64(blockIdx.x) * (keys ? 2 : 1) + blockIdx.y) * size + column;
            if (d_weights.exists()) d_weights.set(own, (head == first ? 0 : d_weights.get(own)) + d * normed);
        }
    }
}
