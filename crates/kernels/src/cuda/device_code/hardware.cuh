// The instructions that C++ has no words for. The test shim replaces this file, and no other.
#pragma once

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void

INLINE void* dynamic_shared_memory() {
#if WARPGROUP
    extern __shared__ __align__(1024) uint4 memory[];
#else
    extern __shared__ uint4 memory[];
#endif
    return memory;
}

INLINE float fast_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

#if __CUDA_ARCH__ < 800
// Cards before Ampere compute in float32, and copy to shared memory through their registers.

INLINE unsigned narrow_pair(float, float) {
    __trap();
    return 0;
}

INLINE void start_copy(void* to, const void* from) { *(uint4*)to = *(const uint4*)from; }
INLINE void finish_copies() {}

#else

// Two bfloat16s in a word, each rounded to nearest even.
INLINE unsigned narrow_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE unsigned shared_address(const void* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }

// Starts to copy 16 aligned bytes from global to shared memory.
INLINE void start_copy(void* to, const void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

// Waits for this thread's copies.
INLINE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8 × 8 matrices of bfloat16 from shared memory. Each lane points to one of their 32 rows.
INLINE void load_matrices(unsigned (&words)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}

INLINE void load_matrices_transposed(unsigned (&words)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// On the tensor cores: sums (16 × 8, float32) += a (16 × 16) · b (16 × 8).
INLINE void multiply_matrices(float (&sums)[4], const unsigned (&a)[4], unsigned b_low, unsigned b_high) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

#endif

#if WARPGROUP
// Hopper's four warps multiply together, and read shared memory without going through their registers. A factor there
// lies in a panel: rows of 64 bfloat16s, aligned to 1024 bytes, in which the row's number modulo 8 is XORed into the
// number of each 16-byte chunk. A factor is named by its first element's offset, as if that had not been done.
struct Panel {
    const void* start;
    int offset;
};

// Eight rows follow one another every 1024 bytes, and the top bits name that swizzle.
INLINE unsigned long long panel_descriptor(Panel panel) {
    unsigned address = (shared_address(panel.start) >> 4 & 0x3fff) + panel.offset / 8;
    return (address + (64 << 16)) | 64ull << 32 | 1ull << 62;
}

// Between this thread's writes to shared memory and the barrier after which products read them.
INLINE void publish_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Keeps the compiler from moving any use of the sums past this point.
INLINE void pin(float (*sums)[4]) {
#pragma unroll
    for (int i = 0; i < 32; i++) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

// Products run between these two, and nothing else may touch their sums.
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void finish_products() {
    asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
}

#define SUMS_OF(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define SUMS SUMS_OF(0), SUMS_OF(1), SUMS_OF(2), SUMS_OF(3), SUMS_OF(4), SUMS_OF(5), SUMS_OF(6), SUMS_OF(7)
#define PRODUCT                                                                \
    "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "                    \
    "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "  \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "

// sums (64 × 64) += a (64 × 16) · b (64 × 16)ᵀ. A warp has 16 rows of the sums, in blocks of 8 columns.
INLINE void start_dot_products(float (*sums)[4], Panel a, Panel b) {
    asm volatile(PRODUCT "%32, %33, 1, 1, 1, 0, 0;" : SUMS : "l"(panel_descriptor(a)), "l"(panel_descriptor(b)));
}

// sums (64 × 64) += a (64 × 16) · b (16 × 64), where each warp holds its rows of `a` as `multiply_matrices` takes them.
INLINE void start_weighted_rows(float (*sums)[4], const unsigned (&a)[4], Panel b) {
    asm volatile(PRODUCT "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                 : SUMS
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(panel_descriptor(b)));
}

#endif
