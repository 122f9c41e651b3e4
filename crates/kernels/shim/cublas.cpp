// Stands in for cuBLASLt: D = alpha · op(A) · op(B) + beta · C + bias, on matrices stored by columns.
#include <cstdint>
#include <cstring>
#include <vector>

#include "bfloat16.h"
#include "driver.h"

namespace {

enum Status { SUCCESS = 0, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Type { R_32F = 0, R_16BF = 14, COMPUTE_32F = 68 };
enum Attribute { TRANSA = 3, TRANSB = 4, EPILOGUE = 7, BIAS_POINTER = 8 };
enum Epilogue { DEFAULT = 1, BIAS = 4 };
enum Preference { MAX_WORKSPACE_BYTES = 1, REDUCTION_SCHEME_MASK = 3 };

struct Layout {
    int type;
    uint64_t rows, columns;
    int64_t stride;

    float get(const void* data, size_t row, size_t column) const {
        size_t index = column * stride + row;
        if (type == R_32F) return static_cast<const float*>(data)[index];
        return shim::from_bfloat16(static_cast<const unsigned short*>(data)[index]);
    }

    void set(void* data, size_t row, size_t column, float value) const {
        size_t index = column * stride + row;
        if (type == R_32F) static_cast<float*>(data)[index] = value;
        else static_cast<unsigned short*>(data)[index] = shim::to_bfloat16(value);
    }

    // The heuristic assumes this alignment.
    bool is_held_at(const void* data) const {
        return uintptr_t(data) % 256 == 0 && shim::is_allocated(data, columns * stride * (type == R_32F ? 4 : 2));
    }
};

struct Description {
    int32_t transposes_a = 0, transposes_b = 0;
    uint32_t epilogue = DEFAULT;
    const void* bias = nullptr;
};

struct Heuristic {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
};

template <class T>
int assign(T& field, const void* value, size_t bytes) {
    if (bytes != sizeof(T)) return INVALID_VALUE;
    memcpy(&field, value, bytes);
    return SUCCESS;
}

int check(const Description& how, const Layout& a, const Layout& b, const Layout& c, const Layout& d) {
    if (a.type != b.type || c.type != d.type || (a.type == R_32F && d.type != R_32F)) return NOT_SUPPORTED;
    uint64_t m = how.transposes_a ? a.columns : a.rows, k = how.transposes_a ? a.rows : a.columns;
    uint64_t n = how.transposes_b ? b.rows : b.columns, b_k = how.transposes_b ? b.columns : b.rows;
    bool fits = k == b_k && d.rows == m && d.columns == n && c.rows == m && c.columns == n;
    if (m == 1 && how.epilogue == BIAS) return INVALID_VALUE;  // as some releases do
    return fits && (how.epilogue == BIAS) == (how.bias != nullptr) ? SUCCESS : INVALID_VALUE;
}

// Each of `count` vectors of length `k` side by side, whichever way they are stored.
std::vector<float> vectors(const Layout& layout, const void* data, bool are_columns, size_t count, size_t k) {
    std::vector<float> values(count * k);
    for (size_t vector = 0; vector < count; vector++)
        for (size_t i = 0; i < k; i++)
            values[vector * k + i] = are_columns ? layout.get(data, i, vector) : layout.get(data, vector, i);
    return values;
}

}  // namespace

extern "C" {

// With OLD defined, it is a release from before the card.
#ifdef OLD
size_t cublasLtGetVersion() { return 120000; }
int cublasLtCreate(int**) { return NOT_SUPPORTED; }
#else
size_t cublasLtGetVersion() { return 129900; }
int cublasLtCreate(int** handle) { return *handle = new int, SUCCESS; }
#endif

const char* cublasLtGetStatusName(int) { return "the shim refused a call"; }
int cublasLtDestroy(int* handle) { return delete handle, SUCCESS; }

int cublasLtMatrixLayoutCreate(Layout** layout, int type, uint64_t rows, uint64_t columns, int64_t stride) {
    if ((type != R_32F && type != R_16BF) || rows == 0 || columns == 0 || stride < int64_t(rows)) return INVALID_VALUE;
    return *layout = new Layout{type, rows, columns, stride}, SUCCESS;
}

int cublasLtMatrixLayoutDestroy(Layout* layout) { return delete layout, SUCCESS; }

int cublasLtMatmulDescCreate(Description** description, int compute_type, int scale_type) {
    if (compute_type != COMPUTE_32F || scale_type != R_32F) return NOT_SUPPORTED;
    return *description = new Description, SUCCESS;
}

int cublasLtMatmulDescDestroy(Description* description) { return delete description, SUCCESS; }

int cublasLtMatmulDescSetAttribute(Description* description, int attribute, const void* value, size_t bytes) {
    switch (attribute) {
        case TRANSA: return assign(description->transposes_a, value, bytes);
        case TRANSB: return assign(description->transposes_b, value, bytes);
        case EPILOGUE: return assign(description->epilogue, value, bytes);
        case BIAS_POINTER: return assign(description->bias, value, bytes);
        default: return NOT_SUPPORTED;
    }
}

int cublasLtMatmulPreferenceCreate(int** preference) { return *preference = new int, SUCCESS; }
int cublasLtMatmulPreferenceDestroy(int* preference) { return delete preference, SUCCESS; }

int cublasLtMatmulPreferenceSetAttribute(int*, int attribute, const void*, size_t bytes) {
    bool fits = (attribute == MAX_WORKSPACE_BYTES && bytes == 8) || (attribute == REDUCTION_SCHEME_MASK && bytes == 4);
    return fits ? SUCCESS : INVALID_VALUE;
}

int cublasLtMatmulAlgoGetHeuristic(int*, Description* how, Layout* a, Layout* b, Layout* c, Layout* d, int*, int,
                                   Heuristic* results, int* count) {
    *results = {}, *count = 1;
    // cuBLAS has both ways of saying that it has no algorithm.
    if (shim::has_fault("algorithms")) return *count = 0, how->transposes_a ? NOT_SUPPORTED : SUCCESS;
    return check(*how, *a, *b, *c, *d);
}

int cublasLtMatmul(int*, Description* description, const float* alpha, const void* a, Layout* a_layout,
                   const void* b, Layout* b_layout, const float* beta, const void* c, Layout* c_layout, void* d,
                   Layout* d_layout, const void*, void* workspace, size_t workspace_bytes, void* stream) {
    if (int status = check(*description, *a_layout, *b_layout, *c_layout, *d_layout)) return status;
    bool held = a_layout->is_held_at(a) && b_layout->is_held_at(b) && c_layout->is_held_at(c) && d_layout->is_held_at(d);
    if (!held || !shim::is_allocated(workspace, workspace_bytes)) return INVALID_VALUE;

    auto work = [=, how = *description, alpha = *alpha, beta = *beta, of_a = *a_layout, of_b = *b_layout,
                 of_c = *c_layout, of_d = *d_layout] {
        size_t k = how.transposes_a ? of_a.rows : of_a.columns;
        auto rows = vectors(of_a, a, how.transposes_a, of_d.rows, k);
        auto columns = vectors(of_b, b, !how.transposes_b, of_d.columns, k);
        for (size_t column = 0; column < of_d.columns; column++) {
            for (size_t row = 0; row < of_d.rows; row++) {
                float sum = 0;
                for (size_t i = 0; i < k; i++) sum += rows[row * k + i] * columns[column * k + i];
                sum = alpha * sum + (beta != 0 ? beta * of_c.get(c, row, column) : 0);
                // As in some releases, a bias goes wrong where the output is wider than the factors.
                bool adds_bias = how.bias && of_a.type == of_d.type;
                of_d.set(d, row, column, adds_bias ? sum + of_d.get(how.bias, row, 0) : sum);
            }
        }
    };
    return shim::enqueue(stream, work) == 0 ? SUCCESS : EXECUTION_FAILED;
}
}
