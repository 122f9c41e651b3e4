// The gated delta rule, as `delta_rule.rs` describes it. KEY_SIZE and VALUE_SIZE are defined when this is compiled.
#include "common.cuh"

KERNEL delta_gates(Values input, Values parameters, u64 count, int heads, float* gates) {
    u64 own = u64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (own >= count) return;
    int head = own % heads;
    u64 beta = own / heads * 2 * heads + head;
    float step = input.get(beta + heads) + parameters.get(heads + head);
    float softplus = fmaxf(step, 0) + log1pf(expf(-fabsf(step)));
    gates[beta] = 1 / (1 + expf(-input.get(beta)));
    gates[beta + heads] = expf(-expf(parameters.get(head)) * softplus);
}

enum Sweep { OUTPUTS, CORRECTIONS, WRITTEN_KEYS, READ_KEYS };

// Its sources are those from `first_source` up to `end_source` of the list that holds it.
struct Segment {
    u32 first, end, target, first_source, end_source;
};

// One head's part of each row of a buffer.
struct Operand {
    Values all;
    u64 width, first;

    INLINE float get(u64 row, int column) const { return all.get(row * width + first + column); }
};

// The tokens that a block brings to shared memory at once.
constexpr int TOKENS = 8;

template <int N>
INLINE float read(const float (&column)[N], const float* weights) {
    float sums[4] = {};
    EACH(i, N) sums[i % 4] += column[i] * weights[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <int N>
INLINE void update(float (&column)[N], float decay, const float* weights, float added) {
    EACH(i, N) column[i] = decay * column[i] + weights[i] * added;
}

#define OPERANDS                                                                                                \
    Values queries_and_keys, Values values, const float* gates, Values errors, Values d_output,                 \
        Values d_corrections, int key_heads, const u32* list, float* states, Values first_result, Values second_result
#define ARGUMENTS \
    queries_and_keys, values, gates, errors, d_output, d_corrections, key_heads, list, states, first_result, second_result

// A block takes one head of one segment, and each thread keeps one column of the matrix in its registers.
template <Sweep KIND>
INLINE void sweep(OPERANDS, int heads) {
    constexpr bool IS_TRANSPOSED = KIND == WRITTEN_KEYS || KIND == READ_KEYS;
    constexpr bool IS_BACKWARD = KIND == CORRECTIONS || KIND == WRITTEN_KEYS;
    constexpr int ROWS = IS_TRANSPOSED ? VALUE_SIZE : KEY_SIZE, COLUMNS = IS_TRANSPOSED ? KEY_SIZE : VALUE_SIZE;
    // Each token's vectors along the rows: one that the matrix is read with, one that it is written with, and the
    // query or the output's gradient.
    __shared__ __align__(16) float along[TOKENS][3][ROWS];
    __shared__ float across[TOKENS][2][COLUMNS], scalars[TOKENS][2];

    Segment segment = ((const Segment*)list)[blockIdx.x];
    int head = blockIdx.y, own = threadIdx.x;
    u64 key_width = u64(key_heads) * KEY_SIZE, shared_head = head / (heads / key_heads) * KEY_SIZE;
    Operand query{queries_and_keys, 2 * key_width, shared_head}, key{queries_and_keys, 2 * key_width, key_width + shared_head};
    auto by_value = [&](Values all) { return Operand{all, u64(heads) * VALUE_SIZE, u64(head) * VALUE_SIZE}; };
    Operand reader = !IS_TRANSPOSED ? key : by_value(IS_BACKWARD ? errors : d_corrections);
    Operand writer = !IS_TRANSPOSED ? key : by_value(IS_BACKWARD ? d_corrections : errors);
    Operand outer = IS_TRANSPOSED ? by_value(d_output) : query;
    Operand given = IS_TRANSPOSED ? query : by_value(IS_BACKWARD ? d_output : values);

    auto state = [&](u32 row) { return states + (u64(row) * heads + head) * ROWS * COLUMNS + own; };
    float column[ROWS] = {};
    for (u32 source = segment.first_source; source < segment.end_source && own < COLUMNS; source++) {
        const float* from = state(list[source]);
        EACH(i, ROWS) column[i] += from[i * COLUMNS];
    }
    int length = segment.end - segment.first;
    auto row_at = [&](int step) -> u64 { return IS_BACKWARD ? segment.end - 1 - step : segment.first + step; };
    for (int done = 0; done < length; done += TOKENS) {
        int count = min(TOKENS, length - done);
        __syncthreads();
        EACH(token, TOKENS) {
            if (token >= count) break;
            u64 row = row_at(done + token);
            for (int i = own; i < ROWS; i += blockDim.x) {
                along[token][0][i] = reader.get(row, i);
                along[token][1][i] = writer.get(row, i);
                along[token][2][i] = outer.get(row, i);
            }
            if (own < COLUMNS) across[token][0][own] = given.get(row, own);
            if (own < COLUMNS && IS_TRANSPOSED) across[token][1][own] = key.get(row, own);
            if (own < 2) scalars[token][own] = gates[(2 * row + own) * heads + head];
        }
        __syncthreads();
        for (int token = 0; token < count && own < COLUMNS; token++) {
            float beta = scalars[token][0], decay = scalars[token][1];
            u64 result = (row_at(done + token) * heads + head) * COLUMNS + own;
            if (IS_BACKWARD) update(column, 1, along[token][2], across[token][0][own]);
            float held = read(column, along[token][0]) * (IS_BACKWARD ? 1 : decay);
            float error = across[token][0][own] - held;
            float written = IS_TRANSPOSED ? across[token][1][own] : IS_BACKWARD ? held : error;
            update(column, decay, along[token][1], beta * written * (IS_BACKWARD ? -decay : 1));
            first_result.set(result, KIND == OUTPUTS       ? error
                                     : KIND == CORRECTIONS ? held
                                     : KIND == READ_KEYS   ? -beta * held
                                                           : beta * held);
            if (!IS_BACKWARD) second_result.set(result, read(column, along[token][2]));
        }
    }
    if (segment.target == NONE || own >= COLUMNS) return;
    float* to = state(segment.target);
    EACH(i, ROWS) to[i * COLUMNS] = column[i];
}

KERNEL sweep_outputs(OPERANDS, int heads) { sweep<OUTPUTS>(ARGUMENTS, heads); }
KERNEL sweep_corrections(OPERANDS, int heads) { sweep<CORRECTIONS>(ARGUMENTS, heads); }
KERNEL sweep_written_keys(OPERANDS, int heads) { sweep<WRITTEN_KEYS>(ARGUMENTS, heads); }
KERNEL sweep_read_keys(OPERANDS, int heads) { sweep<READ_KEYS>(ARGUMENTS, heads); }

// A warp takes one key head of one row, with the value heads that share it. The values' gradient comes in as that of
// the corrections.
KERNEL finish_gradients(Values queries_and_keys, Values values, const float* gates, Values errors, Values d_queries,
                        Values d_written, Values d_read, int key_heads, int heads, Values d_queries_and_keys,
                        Values d_values, float* d_gates) {
    u64 row = blockIdx.x, query = (2 * row * key_heads + blockIdx.y) * KEY_SIZE;
    int group = heads / key_heads, first = blockIdx.y * group;
    for (int head = first; head < first + group; head++) {
        float2 sums = {0, 0};
        for (int i = lane(); i < VALUE_SIZE; i += 32) {
            u64 own = (row * heads + head) * VALUE_SIZE + i;
            float d_correction = d_values.get(own), d_value = d_correction * gates[2 * row * heads + head];
            sums.x += d_correction * errors.get(own), sums.y -= d_value * values.get(own);
            d_values.set(own, d_value);
        }
        for (int i = lane(); i < KEY_SIZE; i += 32)
            sums.y += d_queries.get((row * heads + head) * KEY_SIZE + i) * queries_and_keys.get(query + i);
        sums = across_warp(sums, Sum());
        if (lane() == 0) d_gates[2 * row * heads + head] = sums.x, d_gates[(2 * row + 1) * heads + head] = sums.y;
    }
    for (int i = lane(); i < KEY_SIZE; i += 32) {
        float d_query = 0, d_key = 0;
        for (int head = first; head < first + group; head++) {
            u64 own = (row * heads + head) * KEY_SIZE + i;
            d_query += d_queries.get(own), d_key += d_written.get(own) + d_read.get(own);
        }
        d_queries_and_keys.set(query + i, d_query);
        d_queries_and_keys.set(query + u64(key_heads) * KEY_SIZE + i, d_key);
    }
}
