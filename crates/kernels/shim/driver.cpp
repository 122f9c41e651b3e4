// Stands in for libcuda: small GPUs whose memory is the host's. It refuses bad addresses and launch sizes.
//
// SHIM_CARD=turing makes them cards with no bfloat16 and little shared memory, and SHIM_CARD=hopper ones whose warps
// multiply together. SHIM_FAULT names something to go wrong.
#include "driver.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "threads.h"

namespace {

enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    DRIVER_MISMATCH = 803,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

enum Attribute { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, SHARED_MEMORY_OPT_IN = 97 };
constexpr int MAX_DYNAMIC_SHARED_SIZE = 8;
const std::string CARD = getenv("SHIM_CARD") ? getenv("SHIM_CARD") : "";
const bool IS_TURING = CARD == "turing", IS_HOPPER = CARD == "hopper";
// Otherwise a consumer card's, which is the least since Ampere.
const int SHARED_BYTES = (IS_TURING ? 64 : IS_HOPPER ? 227 : 99) << 10;
constexpr size_t TOTAL_BYTES = size_t(4) << 30;

using Graph = std::vector<std::function<void()>>;

struct Stream {
    Graph* capture = nullptr;
};

struct Function {
    const shim::Kernel* kernel;
    std::string name;
    unsigned shared_limit = 48 << 10;
};

std::mutex device;
std::map<uintptr_t, size_t> allocations;
size_t allocated;
// The streams that are being captured, each with whether a forbidden call has spoilt its capture.
std::map<Stream*, bool> captures;
thread_local void* context;
// As on a real card, every later call of the process then fails.
bool has_crashed;

template <class T, class Value>
int give(T* place, Value value) {
    *place = T(value);
    return SUCCESS;
}

int check_context() { return has_crashed ? ILLEGAL_ADDRESS : context ? SUCCESS : INVALID_CONTEXT; }

}  // namespace

bool shim::is_allocated(const void* address, size_t bytes) {
    std::lock_guard lock(device);
    auto next = allocations.upper_bound(uintptr_t(address));
    if (next == allocations.begin()) return false;
    auto [start, size] = *--next;
    return uintptr_t(address) + bytes <= start + size;
}

bool shim::has_fault(const char* name) { return getenv("SHIM_FAULT") && strcmp(getenv("SHIM_FAULT"), name) == 0; }

int shim::enqueue(void* stream, std::function<void()> work) {
    if (int status = check_context()) return status;
    std::lock_guard lock(device);
    if (Graph* graph = static_cast<Stream*>(stream)->capture) graph->push_back(work);
    else work();
    return SUCCESS;
}

extern "C" {

int cuInit(unsigned) {
    if (shim::has_fault("mismatch")) return DRIVER_MISMATCH;
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && *visible != '0' ? NO_DEVICE : SUCCESS;
}

int cuDeviceGetCount(int* count) {
    std::string visible = getenv("CUDA_VISIBLE_DEVICES") ?: "0";
    return give(count, 1 + std::count(visible.begin(), visible.end(), ','));
}

int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuGetErrorString(int, const char** text) { return give(text, "the shim refused a call"); }
int cuDeviceGet(int* handle, int ordinal) { return give(handle, ordinal); }
int cuDeviceGetName(char* name, int length, int) { return strncpy(name, "Host shim", length), SUCCESS; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return give(bytes, TOTAL_BYTES); }

int cuDeviceGetAttribute(int* value, int attribute, int) {
    switch (attribute) {
        case CAPABILITY_MAJOR: return give(value, IS_TURING ? 7 : IS_HOPPER ? 9 : 8);
        case CAPABILITY_MINOR: return give(value, IS_TURING ? 5 : IS_HOPPER ? 0 : 6);
        case SHARED_MEMORY_OPT_IN: return give(value, SHARED_BYTES);
        default: return INVALID_VALUE;
    }
}

int cuDevicePrimaryCtxRetain(void** handle, int) { return give(handle, &device); }
int cuCtxSetCurrent(void* handle) { return give(&context, handle); }

// Waiting for the whole context is forbidden while any thread captures one of its streams.
int cuCtxSynchronize() {
    std::lock_guard lock(device);
    for (auto& [stream, is_spoilt] : captures) is_spoilt = true;
    return captures.empty() ? check_context() : CAPTURE_UNSUPPORTED;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    std::lock_guard lock(device);
    *total = TOTAL_BYTES, *free = *total - allocated;
    return check_context();
}

int cuMemAlloc_v2(uintptr_t* address, size_t bytes) {
    if (!context) return INVALID_CONTEXT;
    std::lock_guard lock(device);
    if (bytes > TOTAL_BYTES - allocated) return OUT_OF_MEMORY;
    // NaNs in either type, so that reading what was never written shows.
    *address = uintptr_t(memset(aligned_alloc(256, bytes), 0xff, bytes));
    allocated += allocations[*address] = bytes;
    return SUCCESS;
}

int cuMemFree_v2(uintptr_t address) {
    std::lock_guard lock(device);
    allocated -= allocations.at(address);
    allocations.erase(address);
    free(reinterpret_cast<void*>(address));
    return SUCCESS;
}

int cuStreamCreate(Stream** stream, unsigned) { return context ? give(stream, new Stream) : INVALID_CONTEXT; }
int cuStreamCreateWithPriority(Stream** stream, unsigned flags, int) { return cuStreamCreate(stream, flags); }
int cuCtxGetStreamPriorityRange(int* lowest, int* highest) { return *lowest = 0, give(highest, -5); }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, SUCCESS; }
int cuStreamSynchronize(Stream* stream) { return stream->capture ? CAPTURE_UNSUPPORTED : check_context(); }

// Work runs as soon as it is given, so there is never anything to wait for.
int cuEventCreate(bool** is_recorded, unsigned) { return context ? give(is_recorded, new bool()) : INVALID_CONTEXT; }
int cuEventRecord(bool* is_recorded, Stream*) { return give(is_recorded, true); }
int cuStreamWaitEvent(Stream*, bool* is_recorded, unsigned) { return *is_recorded ? SUCCESS : INVALID_VALUE; }
int cuEventDestroy_v2(bool* is_recorded) { return delete is_recorded, SUCCESS; }

int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, Stream* stream) {
    if (!shim::is_allocated(to, bytes)) return INVALID_VALUE;
    return shim::enqueue(stream, [=] { memset(to, value, bytes); });
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    if (!shim::is_allocated(to, bytes) || !shim::is_allocated(from, bytes)) return INVALID_VALUE;
    return shim::enqueue(stream, [=] { memcpy(to, from, bytes); });
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    if (!shim::is_allocated(to, bytes) || stream->capture) return INVALID_VALUE;
    return shim::enqueue(stream, [=] { memcpy(to, from, bytes); });
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    if (!shim::is_allocated(from, bytes) || stream->capture) return INVALID_VALUE;
    return shim::enqueue(stream, [=] { memcpy(to, from, bytes); });
}

// The stand-in NVRTC's code is a shared library after its length.
int cuModuleLoadData(void** module, const char* image) {
    if (!context) return INVALID_CONTEXT;
    ssize_t length;
    memcpy(&length, image, sizeof length);
    int file = memfd_create("module", 0);
    if (write(file, image + sizeof length, length) != length) return INVALID_IMAGE;
    *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    return *module ? SUCCESS : INVALID_IMAGE;
}

int cuModuleUnload(void* module) { return dlclose(module); }

int cuModuleGetFunction(Function** function, void* module, const char* name) {
    auto kernel = static_cast<const shim::Kernel*>(dlsym(module, (std::string("entry_") + name).c_str()));
    return kernel ? give(function, new Function{kernel, name}) : NOT_FOUND;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
    if (attribute != MAX_DYNAMIC_SHARED_SIZE || value > SHARED_BYTES) return INVALID_VALUE;
    return give(&function->shared_limit, value);
}

int cuLaunchKernel(Function* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
                   unsigned threads_z, unsigned shared_bytes, Stream* stream, uint64_t** arguments, void**) {
    if (x == 0 || x > INT32_MAX || y == 0 || y > 65535 || threads == 0 || threads > 1024) return INVALID_VALUE;
    if (z * threads_y * threads_z != 1 || shared_bytes > function->shared_limit) return INVALID_VALUE;
    if (shim::has_fault("crash") && (function->name == "rotate" || function->name == "adamw")) has_crashed = true;
    if (shim::has_fault("memory") && access(("full-" + std::to_string(getpid())).c_str(), F_OK) == 0) return OUT_OF_MEMORY;
    const shim::Kernel* kernel = function->kernel;
    std::vector<uint64_t> words;
    while (*arguments) words.push_back(**arguments++);
    if (int(words.size()) != kernel->parameters) shim::fail("a launch has the wrong number of arguments");
    for (int index = 0; index < kernel->parameters; index++) {
        size_t bytes = kernel->sizes[index];
        if (bytes > 8 || (bytes < 8 && words[index] >> 8 * bytes)) shim::fail("an argument doesn't fit its parameter");
    }
    return shim::enqueue(stream, [=]() mutable {
        std::vector<void*> pointers;
        for (uint64_t& word : words) pointers.push_back(&word);
        shim::run_grid(*kernel, {x, y, 1}, threads, shared_bytes, pointers.data());
    });
}

int cuStreamBeginCapture_v2(Stream* stream, int) {
    std::lock_guard lock(device);
    if (stream->capture) return INVALID_VALUE;
    captures[stream] = shim::has_fault("graphs");
    return give(&stream->capture, new Graph);
}

int cuStreamEndCapture(Stream* stream, Graph** graph) {
    std::lock_guard lock(device);
    *graph = stream->capture;
    if (!*graph) return INVALID_VALUE;
    stream->capture = nullptr;
    return captures.extract(stream).mapped() ? CAPTURE_INVALIDATED : SUCCESS;
}

int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, uint64_t) { return give(executable, new Graph(*graph)); }
int cuGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
int cuGraphExecDestroy(Graph* executable) { return delete executable, SUCCESS; }

int cuGraphLaunch(Graph* executable, Stream* stream) {
    return shim::enqueue(stream, [=] {
        for (auto& work : *executable) work();
    });
}
}
