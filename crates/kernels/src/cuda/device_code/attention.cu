// Attention over a prefix tree. A block holds a tile of 64 tokens of one head, 16 to a warp, and streams past it
// only the tiles that the tree lets it meet. No sum is atomic, so equal calls give equal bytes.
#include "tiles.cuh"

constexpr int TILE = 16 * WARPS;

// The heads of one kind, in rows of `width`.
struct Heads {
    const real* first;
    int width, tokens;

    INLINE Heads later(int heads) const { return {first + heads * HEAD_SIZE, width, tokens}; }

    template <int ROWS>
    INLINE void start_loading_from(int token, real* rows) const {
        start_loading<ROWS>(rows, tokens - token, first + u64(token) * width, width);
    }

    INLINE Held start_holding_from(int token, real* shared) const {
        return start_holding<TILE>(first + u64(token) * width, width, tokens - token, warp() * 16, shared);
    }
};

// What one query head reads.
struct Operands {
    Heads queries, keys, values;

    INLINE Operands(const real* qkv, int tokens, int head, int heads, int shared_heads) {
        int shared = head / (heads / shared_heads);
        Heads all = {qkv, (heads + 2 * shared_heads) * HEAD_SIZE, tokens};
        queries = all.later(head), keys = all.later(heads + shared), values = keys.later(shared_heads);
    }
};

// Later tiles tend to see more keys, so they start first.
INLINE int query_tile() { return gridDim.y - 1 - blockIdx.y; }
INLINE int own_query(int element) { return query_tile() * TILE + warp() * 16 + row_of(element); }

// A token is seen by the queries from `first` up to `end` that lie less deep in the tree than `limit`.
struct __align__(16) Place {
    u32 first, end, depth, limit;

    INLINE bool is_seen_by(u32 query, u32 query_depth) const {
        return (first <= query) & (query < end) & (query_depth < limit);
    }

    // Never for a window, where depth counts too.
    INLINE bool is_seen_by_all(u32 first_query, u32 query_end) const {
        return (first <= first_query) & (query_end <= end) & (limit == NONE);
    }
};

// A tile of keys that some of a tile's queries see.
struct Sight {
    u32 first_key, is_whole;
};

// Calls `load` for each step and then, once that has arrived, `visit`. Both are told which stage of shared memory the
// step has. With two stages, the next step arrives while this one is worked on.
template <class Load, class Visit>
INLINE void stream(u32 steps, Load load, Visit visit) {
    load(0, 0);
    for (u32 step = 0; step < steps; step++) {
        finish_loading();
        bool has_next = step + 1 < steps;
        if (STAGES == 2 && has_next) load(step + 1, (step + 1) % 2);
        visit(step, step % STAGES);
        if (STAGES == 1 && has_next) __syncthreads(), load(step + 1, 0);
    }
}

// Shared memory holds each stage's two kinds of streamed heads, and then the held ones.
INLINE real* streamed(int stage, int kind) { return (real*)dynamic_shared_memory() + (2 * stage + kind) * STEP * STRIDE; }
INLINE real* held(int kind) { return streamed(STAGES, 0) + kind * held_size(TILE); }

// Calls `visit` with the scores of each step of visible keys, and with those keys and their values.
template <class Visit>
INLINE void over_visible_keys(const Operands& operands, const Place* places, const u32* sight_starts,
                              const Sight* sights, Held queries, Visit visit) {
    constexpr u32 STEPS = TILE / STEP;
    __shared__ Place key_places[STAGES][STEP];
    u32 start = sight_starts[query_tile()], end = sight_starts[query_tile() + 1];
    u32 depths[] = {places[own_query(0)].depth, places[own_query(2)].depth};
    auto load = [&](u32 step, int stage) {
        u32 first = sights[start + step / STEPS].first_key + step % STEPS * STEP;
        operands.keys.start_loading_from<STEP>(first, streamed(stage, 0));
        operands.values.start_loading_from<STEP>(first, streamed(stage, 1));
        if (threadIdx.x < STEP) start_copy(&key_places[stage][threadIdx.x], places + first + threadIdx.x);
    };
    stream((end - start) * STEPS, load, [&](u32 step, int stage) {
        bool is_whole = sights[start + step / STEPS].is_whole;
        Tile<STEP> scores = dot_products<STEP>(queries, streamed(stage, 0));
        if (!is_whole) {
            EACH_ELEMENT(n, e, STEP) {
                Place key = key_places[stage][column_of(n, e)];
                if (!key.is_seen_by(own_query(e), depths[e / 2])) scores.at[n][e] = hidden_score();
            }
        }
        visit(scores, streamed(stage, 0), streamed(stage, 1));
    });
}

// Where a query head's values for each token start, in a list that has whole tiles.
INLINE u64 start_of_head(int head, int tokens) { return u64(head) * ((tokens + TILE - 1) / TILE * TILE); }

// Leaves log₂ of each softmax's denominator in `log_totals`, for the backward pass.
KERNEL __launch_bounds__(THREADS)
    attention(const real* qkv, int tokens, int shared_heads, const Place* places, const u32* sight_starts,
              const Sight* sights, real* output, float* log_totals) {
    Operands operands(qkv, tokens, blockIdx.x, gridDim.x, shared_heads);
    Held queries = operands.queries.start_holding_from(query_tile() * TILE, held(0));

    OnlineSoftmax softmax;
    Tile<WIDTH> sums = {};
    over_visible_keys(operands, places, sight_starts, sights, queries,
                      [&](Tile<STEP>& scores, const real*, const real* values) { softmax.attend(scores, values, sums); });
    EACH(half, 2) {
        float total = softmax.total(half);
        int query = own_query(2 * half);
        if (query >= tokens) continue;
        write_head(output + (u64(query) * gridDim.x + blockIdx.x) * HEAD_SIZE, sums, half, 1 / total);
        if (lane() % 4 == 0) log_totals[start_of_head(blockIdx.x, tokens) + query] = softmax.largest[half] + log2f(total);
    }
}

// Of one query of one head: log₂ of its softmax's denominator, Σ weight · d_weight, and its depth.
struct __align__(16) RowSummary {
    float log_total, mean_d_weight;
    u32 depth;

    INLINE float weight(float score) const { return fast_exp2(score * (attention_scale() * LOG2_E) - log_total); }
};

// Of two heads, by the four threads that share a row.
INLINE float dot_product(const real* a, const real* b, u64 start, bool exists) {
    float sum = 0;
    for (int column = lane() % 4 * PACK; exists && column < HEAD_SIZE; column += 4 * PACK) {
        Pack x = Values{u64(a) | NARROW}.load(start + column, HEAD_SIZE - column);
        Pack y = Values{u64(b) | NARROW}.load(start + column, HEAD_SIZE - column);
        EACH(i, PACK) sum += x.at[i] * y.at[i];
    }
    return across_row(sum, Sum());
}

// Also leaves the rows' summaries for the next kernel. Σ weight · d_weight is the output times its gradient.
KERNEL __launch_bounds__(THREADS)
    query_gradient(const real* qkv, const real* output, const float* log_totals, const real* d_output, int tokens,
                   int shared_heads, const Place* places, const u32* sight_starts, const Sight* sights,
                   RowSummary* summaries, real* d_qkv) {
    Operands operands(qkv, tokens, blockIdx.x, gridDim.x, shared_heads);
    Heads d_heads = {d_output + blockIdx.x * HEAD_SIZE, int(gridDim.x) * HEAD_SIZE, tokens};
    Held queries = operands.queries.start_holding_from(query_tile() * TILE, held(0));
    Held d_outputs = d_heads.start_holding_from(query_tile() * TILE, held(1));

    RowSummary rows[2];
    EACH(half, 2) {
        int query = own_query(2 * half);
        u64 own = start_of_head(blockIdx.x, tokens) + query;
        float mean = dot_product(output, d_output, (u64(query) * gridDim.x + blockIdx.x) * HEAD_SIZE, query < tokens);
        rows[half] = query < tokens ? RowSummary{log_totals[own], mean, places[query].depth} : RowSummary{};
        if (lane() % 4 == 0) summaries[own] = rows[half];
    }

    Tile<WIDTH> sums = {};
    auto add = [&](Tile<STEP>& scores, const real* keys, const real* values) {
        Tile<STEP> d_weights = dot_products<STEP>(d_outputs, values);
        EACH_ELEMENT(n, e, STEP) {
            RowSummary row = rows[e / 2];
            scores.at[n][e] = row.weight(scores.at[n][e]) * (d_weights.at[n][e] - row.mean_d_weight);
        }
        add_weighted_rows(sums, scores, keys);
    };
    over_visible_keys(operands, places, sight_starts, sights, queries, add);
    EACH(half, 2) {
        u64 query = own_query(2 * half);
        real* head = d_qkv + query * operands.queries.width + blockIdx.x * HEAD_SIZE;
        if (query < tokens) write_head(head, sums, half, attention_scale());
    }
}

// A tile of keys, and some of the queries that see it. A long prompt's tile is shared between several blocks.
struct Share {
    u32 first_key, first_query, query_end;
};

// A block takes one share of one head of keys, and each query head that reads it in turn. It leaves the
// [d_key | d_value] of each of the tile's keys in `parts`.
KERNEL __launch_bounds__(THREADS)
    key_gradient_parts(const real* qkv, const real* d_output, int tokens, int heads, const Place* places,
                       const Share* shares, const RowSummary* summaries, float* parts) {
    __shared__ RowSummary rows[STAGES][STEP];
    u32 group = heads / gridDim.x, first_head = blockIdx.x * group;
    Operands operands(qkv, tokens, first_head, heads, gridDim.x);
    Heads d_heads = {d_output + first_head * HEAD_SIZE, heads * HEAD_SIZE, tokens};
    Share share = shares[blockIdx.y];
    Held keys = operands.keys.start_holding_from(share.first_key, held(0));
    Held values = operands.values.start_holding_from(share.first_key, held(1));

    Place own[2];
    EACH(half, 2) own[half] = places[share.first_key + warp() * 16 + row_of(2 * half)];
    auto first_query = [&](u32 step) { return share.first_query + step / group * STEP; };
    auto load = [&](u32 step, int stage) {
        u32 first = first_query(step), head = step % group;
        operands.queries.later(head).start_loading_from<STEP>(first, streamed(stage, 0));
        d_heads.later(head).start_loading_from<STEP>(first, streamed(stage, 1));
        const RowSummary* from = summaries + start_of_head(first_head + head, tokens) + first;
        if (threadIdx.x < STEP) start_copy(&rows[stage][threadIdx.x], from + threadIdx.x);
    };
    Tile<WIDTH> d_keys = {}, d_values = {};
    stream((share.query_end - share.first_query) / STEP * group, load, [&](u32 step, int stage) {
        const real *queries = streamed(stage, 0), *d_outputs = streamed(stage, 1);
        u32 first = first_query(step);
        Tile<STEP> weights = dot_products<STEP>(keys, queries);
        if (!(own[0].is_seen_by_all(first, first + STEP) & own[1].is_seen_by_all(first, first + STEP))) {
            EACH_ELEMENT(n, e, STEP) {
                int column = column_of(n, e);
                if (!own[e / 2].is_seen_by(first + column, rows[stage][column].depth)) weights.at[n][e] = hidden_score();
            }
        }
        EACH_ELEMENT(n, e, STEP) weights.at[n][e] = rows[stage][column_of(n, e)].weight(weights.at[n][e]);
        add_weighted_rows(d_values, weights, d_outputs);
        Tile<STEP> d_weights = dot_products<STEP>(values, d_outputs);
        EACH_ELEMENT(n, e, STEP) weights.at[n][e] *= d_weights.at[n][e] - rows[stage][column_of(n, e)].mean_d_weight;
        add_weighted_rows(d_keys, weights, queries);
    });
    EACH(half, 2) {
        u64 row = u64(blockIdx.y) * TILE + warp() * 16 + row_of(2 * half);
        float* part = parts + (row * 2 * gridDim.x + blockIdx.x) * HEAD_SIZE;
        write_head(part, d_keys, half, attention_scale());
        write_head(part + gridDim.x * HEAD_SIZE, d_values, half, 1);
    }
}

// A thread sums a pack of a token's [d_keys | d_values], which are `width` wide, over its tile's shares.
KERNEL key_gradient(const float* parts, const u32* share_starts, int width, int qkv_width, Values d_qkv) {
    Spot spot(width);
    if (spot.left <= 0) return;
    Pack sum = {};
#pragma unroll 4
    for (u64 share = share_starts[spot.row / TILE]; share < share_starts[spot.row / TILE + 1]; share++) {
        const float* part = parts + (share * TILE + spot.row % TILE) * width + spot.column;
        // With no test on the way, the loads of several shares are under way at once.
        if (HEAD_SIZE % 4 == 0) {
            float4 a = *(const float4*)part, b = *(const float4*)(part + 4);
            float term[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
            EACH(i, PACK) sum.at[i] += term[i];
        } else {
            EACH(i, PACK) if (i < spot.left) sum.at[i] += part[i];
        }
    }
    d_qkv.store((spot.row + 1) * qkv_width - width + spot.column, spot.left, sum);
}
