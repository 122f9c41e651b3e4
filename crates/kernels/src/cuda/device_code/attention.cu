// Attention over a prefix tree. A block holds a tile of 64 tokens of one head, 16 to a warp, and streams past it
// only the tiles that the tree lets it meet. No sum is atomic, so equal calls give equal bytes.
#include "tiles.cuh"

constexpr int TILE = 16 * WARPS;

// The heads of one kind, in rows of `width`.
struct Heads {
    const real* first;
    int width, tokens;

    template <int ROWS>
    INLINE void start_loading_from(int token, real* rows) const {
        const real* start = first + u64(token) * width;
        start_loading<ROWS>(rows, [&](int row) { return token + row < tokens ? start + row * width : nullptr; });
    }

    INLINE Held start_holding_from(int token, real* shared) const {
        return start_holding<TILE>(first + u64(token) * width, width, tokens - token, warp() * 16, shared);
    }
};

// What the query head of block x reads.
struct Operands {
    Heads queries, keys, values;

    INLINE Operands(const real* qkv, int tokens, int shared_heads) {
        int heads = gridDim.x, shared = blockIdx.x / (heads / shared_heads);
        auto at = [&](int head) { return Heads{qkv + head * HEAD_SIZE, (heads + 2 * shared_heads) * HEAD_SIZE, tokens}; };
        queries = at(blockIdx.x), keys = at(heads + shared), values = at(heads + shared_heads + shared);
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
};

// A tile of keys that some of a tile's queries see.
struct Sight {
    u32 first_key, is_whole;
};

// Calls `visit` with the scores of each step of visible keys, while those and their values are in shared memory.
template <class Visit>
INLINE void over_visible_keys(const Operands& operands, const Place* places, const u32* sight_starts,
                              const Sight* sights, Held queries, real* keys, real* values, Visit visit) {
    for (u32 index = sight_starts[query_tile()]; index < sight_starts[query_tile() + 1]; index++) {
        Sight sight = sights[index];
        for (u32 first = sight.first_key; first < sight.first_key + TILE; first += STEP) {
            __syncthreads();
            operands.keys.start_loading_from<STEP>(first, keys);
            operands.values.start_loading_from<STEP>(first, values);
            finish_loading();
            Tile<STEP> scores = dot_products<STEP>(queries, keys);
            if (!sight.is_whole) {
                u32 depths[] = {places[own_query(0)].depth, places[own_query(2)].depth};
                EACH_ELEMENT(n, e, STEP) {
                    Place key = places[first + column_of(n, e)];
                    if (!key.is_seen_by(own_query(e), depths[e / 2])) scores.at[n][e] = hidden_score();
                }
            }
            visit(scores);
        }
    }
}

KERNEL __launch_bounds__(THREADS)
    attention(const real* qkv, int tokens, int shared_heads, const Place* places, const u32* sight_starts,
              const Sight* sights, real* output) {
    real *keys = (real*)dynamic_shared_memory(), *values = keys + STEP * STRIDE, *held = values + STEP * STRIDE;
    Operands operands(qkv, tokens, shared_heads);
    Held queries = operands.queries.start_holding_from(query_tile() * TILE, held);

    OnlineSoftmax softmax;
    Tile<WIDTH> sums = {};
    over_visible_keys(operands, places, sight_starts, sights, queries, keys, values,
                      [&](Tile<STEP>& scores) { softmax.attend(scores, values, sums); });
    EACH(half, 2) {
        float total = softmax.total(half);
        int query = own_query(2 * half);
        if (query < tokens) write_head(output + (u64(query) * gridDim.x + blockIdx.x) * HEAD_SIZE, sums, half, 1 / total);
    }
}

// Of one query of one head: log₂ of its softmax's denominator, Σ weight · d_weight, and its depth.
struct __align__(16) RowSummary {
    float log_total, mean_d_weight;
    u32 depth;

    INLINE float weight(float score) const { return fast_exp2(score * (attention_scale() * LOG2_E) - log_total); }
};

// Goes over the keys twice: for the rows' summaries, which it leaves for the next kernel, and for the gradient.
KERNEL __launch_bounds__(THREADS)
    query_gradient(const real* qkv, const real* d_output, int tokens, int shared_heads, const Place* places,
                   const u32* sight_starts, const Sight* sights, RowSummary* summaries, real* d_qkv) {
    real *keys = (real*)dynamic_shared_memory(), *values = keys + STEP * STRIDE, *held = values + STEP * STRIDE;
    Operands operands(qkv, tokens, shared_heads);
    Heads d_heads = {d_output + blockIdx.x * HEAD_SIZE, int(gridDim.x) * HEAD_SIZE, tokens};
    Held queries = operands.queries.start_holding_from(query_tile() * TILE, held);
    Held d_outputs = d_heads.start_holding_from(query_tile() * TILE, held + held_size(TILE));
    auto d_weights_now = [&] { return dot_products<STEP>(d_outputs, values); };

    OnlineSoftmax softmax;
    float weighted[2] = {};
    over_visible_keys(operands, places, sight_starts, sights, queries, keys, values, [&](Tile<STEP>& scores) {
        Tile<STEP> d_weights = d_weights_now();
        softmax.take(scores);
        EACH(half, 2) weighted[half] *= softmax.shrinkage[half];
        EACH_ELEMENT(n, e, STEP) weighted[e / 2] += scores.at[n][e] * d_weights.at[n][e];
    });
    RowSummary rows[2];
    EACH(half, 2) {
        float total = softmax.total(half), sum = across_row(weighted[half], Sum());
        int query = own_query(2 * half);
        RowSummary row = {softmax.largest[half] + log2f(total), sum / total, places[query].depth};
        rows[half] = query < tokens ? row : RowSummary{};
        if (lane() % 4 == 0) summaries[u64(blockIdx.x) * gridDim.y * TILE + query] = rows[half];
    }

    Tile<WIDTH> sums = {};
    over_visible_keys(operands, places, sight_starts, sights, queries, keys, values, [&](Tile<STEP>& scores) {
        Tile<STEP> d_weights = d_weights_now();
        EACH_ELEMENT(n, e, STEP) {
            RowSummary row = rows[e / 2];
            scores.at[n][e] = row.weight(scores.at[n][e]) * (d_weights.at[n][e] - row.mean_d_weight);
        }
        add_weighted_rows(sums, scores, keys);
    });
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

// Leaves each share's and query head's [d_key | d_value] for each of the tile's keys in `parts`.
KERNEL __launch_bounds__(THREADS)
    key_gradient_parts(const real* qkv, const real* d_output, int tokens, int shared_heads, const Place* places,
                       const Share* shares, const RowSummary* summaries, float* parts) {
    __shared__ RowSummary rows[STEP];
    real *queries = (real*)dynamic_shared_memory(), *d_outputs = queries + STEP * STRIDE;
    real* held = d_outputs + STEP * STRIDE;
    Operands operands(qkv, tokens, shared_heads);
    Heads d_heads = {d_output + blockIdx.x * HEAD_SIZE, int(gridDim.x) * HEAD_SIZE, tokens};
    Share share = shares[blockIdx.y];
    Held keys = operands.keys.start_holding_from(share.first_key, held);
    Held values = operands.values.start_holding_from(share.first_key, held + held_size(TILE));
    summaries += u64(blockIdx.x) * ((tokens + TILE - 1) / TILE * TILE);

    Place own[2];
    EACH(half, 2) own[half] = places[share.first_key + warp() * 16 + row_of(2 * half)];
    Tile<WIDTH> d_keys = {}, d_values = {};
    for (u32 first = share.first_query; first < share.query_end; first += STEP) {
        __syncthreads();
        operands.queries.start_loading_from<STEP>(first, queries);
        d_heads.start_loading_from<STEP>(first, d_outputs);
        if (threadIdx.x < STEP) start_copy(rows + threadIdx.x, summaries + first + threadIdx.x);
        finish_loading();

        Tile<STEP> weights = dot_products<STEP>(keys, queries);
        EACH_ELEMENT(n, e, STEP) {
            RowSummary row = rows[column_of(n, e)];
            bool sees = own[e / 2].is_seen_by(first + column_of(n, e), row.depth);
            weights.at[n][e] = row.weight(sees ? weights.at[n][e] : hidden_score());
        }
        add_weighted_rows(d_values, weights, d_outputs);
        Tile<STEP> d_weights = dot_products<STEP>(values, d_outputs);
        EACH_ELEMENT(n, e, STEP) weights.at[n][e] *= d_weights.at[n][e] - rows[column_of(n, e)].mean_d_weight;
        add_weighted_rows(d_keys, weights, queries);
    }
    EACH(half, 2) {
        u64 row = u64(blockIdx.y) * TILE + warp() * 16 + row_of(2 * half);
        float* part = parts + (row * gridDim.x + blockIdx.x) * 2 * HEAD_SIZE;
        write_head(part, d_keys, half, attention_scale());
        write_head(part + HEAD_SIZE, d_values, half, 1);
    }
}

// A thread sums a pack of one key's or value's gradient, over its tile's shares and its group's query heads.
KERNEL key_gradient(Values parts, const u32* share_starts, int heads, int shared_heads, Values d_qkv) {
    Spot spot(2 * shared_heads * WIDTH);
    int head = spot.column / WIDTH, column = spot.column % WIDTH, left = HEAD_SIZE - column;
    if (spot.left <= 0 || left <= 0) return;
    int group = heads / shared_heads, first_head = head % shared_heads * group, kind = head / shared_heads;
    Pack sum = {};
    for (u64 share = share_starts[spot.row / TILE]; share < share_starts[spot.row / TILE + 1]; share++) {
        for (int query_head = first_head; query_head < first_head + group; query_head++) {
            u64 part = (share * TILE + spot.row % TILE) * heads + query_head;
            Pack term = parts.load((2 * part + kind) * HEAD_SIZE + column, left);
            EACH(i, PACK) sum.at[i] += term.at[i];
        }
    }
    d_qkv.store((spot.row * (heads + 2 * shared_heads) + heads + head) * HEAD_SIZE + column, left, sum);
}
