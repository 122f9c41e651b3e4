// The instructions that C++ has no words for. The test shim replaces this file, and no other.
#pragma once

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void

INLINE void* dynamic_shared_memory() {
    extern __shared__ uint4 memory[];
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
