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

KERNEL norm_forward(Values input, Values weight, Values bias, int width, bool centres, float epsilon,
                    Values output) {
    u64 start = u64(blockIdx.x) * width;
    auto [mean, scale] = statistics(input, start, width, centres, epsilon);
    EACH_PACK(column, width) {
        int left = width - column;
        Pack x = input.load(start + column, left), gain = weight.load(column, left);
        Pack y = bias.exists() ? bias.load(column, left) : Pack{};
        EACH(i, PACK) y.at[i] += (x.at[i] - mean) * scale * gain.at[i];
        output.store(start + column, left, y);
    }
}

// A block takes a run of rows, and leaves their share of the weight's gradient in its row of `d_weights`.
// That and `narrow_d_input`, a copy for the matrix products that follow, may be absent.
KERNEL norm_backward(Values d_output, Values input, Values weight, int rows, int width, int run, bool centres,
                     float epsilon, Values d_input, Values narrow_d_input, Values d_weights) {
    int first = blockIdx.x * run;
    for (int row = first; row < min(rows, first + run); row++) {
        u64 start = u64(row) * width;
        auto [mean, scale] = statistics(input, start, width, centres, epsilon);
        float along_ones = 0, along_row = 0;
        EACH_PACK(column, width) {
            int left = width - column;
            Pack x = input.load(start + column, left), d = d_output.load(start + column, left);
            Pack gain = weight.load(column, left);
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
            Pack gain = weight.load(column, left), sum = d_input.load(start + column, left);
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
