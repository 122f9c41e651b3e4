// Stands in for NCCL. Ranks meet in a folder, whose name is their id: each leaves a file for every call.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "driver.h"

namespace {

enum Status { SUCCESS = 0, UNHANDLED_CUDA_ERROR = 1, INVALID_ARGUMENT = 4 };
enum Type { UINT8 = 1, FLOAT32 = 7 };
constexpr int SUM = 0;

struct Id {
    char folder[128];
};

struct Communicator {
    std::filesystem::path folder;
    int ranks, rank, calls = 0;

    // Every rank's bytes, one after another. The real library would hang where their lengths differ.
    std::vector<char> exchange(const void* own, size_t bytes) {
        auto file_of = [&](int call, int whose) { return folder / (std::to_string(call) + "-" + std::to_string(whose)); };
        auto draft = file_of(-1, rank);
        std::ofstream(draft, std::ios::binary).write(static_cast<const char*>(own), bytes);
        std::filesystem::rename(draft, file_of(++calls, rank));
        std::vector<char> all(bytes * ranks);
        for (int other = 0; other < ranks; other++) {
            while (!std::filesystem::exists(file_of(calls, other))) usleep(200);
            if (std::filesystem::file_size(file_of(calls, other)) != bytes) abort();
            std::ifstream(file_of(calls, other), std::ios::binary).read(all.data() + other * bytes, bytes);
        }
        std::filesystem::remove(file_of(calls - 1, rank));
        return all;
    }
};

}  // namespace

extern "C" {

const char* ncclGetErrorString(int) { return "the shim refused a call"; }

int ncclGetUniqueId(Id* id) {
    snprintf(id->folder, sizeof id->folder, "%s/nccl-XXXXXX", std::filesystem::temp_directory_path().c_str());
    return mkdtemp(id->folder) ? SUCCESS : INVALID_ARGUMENT;
}

int ncclCommInitRank(Communicator** communicator, int ranks, Id id, int rank) {
    if (rank < 0 || rank >= ranks || !std::filesystem::is_directory(id.folder)) return INVALID_ARGUMENT;
    *communicator = new Communicator{id.folder, ranks, rank};
    return SUCCESS;
}

int ncclAllGather(const void* part, void* all, size_t count, int type, Communicator* communicator, void* stream) {
    if (type != UINT8 || !shim::is_allocated(part, count) || !shim::is_allocated(all, count * communicator->ranks))
        return INVALID_ARGUMENT;
    auto work = [=] { memcpy(all, communicator->exchange(part, count).data(), count * communicator->ranks); };
    return shim::enqueue(stream, work) ? UNHANDLED_CUDA_ERROR : SUCCESS;
}

int ncclReduceScatter(const float* whole, float* part, size_t count, int type, int operation, Communicator* communicator,
                      void* stream) {
    size_t length = count * communicator->ranks;
    if (type != FLOAT32 || operation != SUM || !shim::is_allocated(whole, 4 * length) || !shim::is_allocated(part, 4 * count))
        return INVALID_ARGUMENT;
    auto work = [=] {
        std::vector<char> bytes = communicator->exchange(whole, 4 * length);
        const float* own = reinterpret_cast<const float*>(bytes.data()) + communicator->rank * count;
        for (size_t index = 0; index < count; index++) {
            part[index] = 0;
            for (int rank = 0; rank < communicator->ranks; rank++) part[index] += own[rank * length + index];
        }
    };
    return shim::enqueue(stream, work) ? UNHANDLED_CUDA_ERROR : SUCCESS;
}
}
