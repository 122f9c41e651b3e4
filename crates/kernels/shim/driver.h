// What the stand-in cuBLAS and NCCL need of the stand-in driver.
#pragma once
#include <cstddef>
#include <functional>

namespace shim {

// Runs the work now, or adds it to the graph that the stream is capturing. Gives a CUresult.
int enqueue(void* stream, std::function<void()> work);

bool is_allocated(const void* address, size_t bytes);

// Whether the variable SHIM_FAULT names this one.
bool has_fault(const char* name);

}  // namespace shim
