// Stands in for NVRTC: compiles the same sources for the host, with this folder's hardware.cuh.
// The build defines HOST_COMPILER, the command that does so.
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <regex>
#include <string>

namespace {

enum Status { SUCCESS = 0, PROGRAM_CREATION_FAILURE = 2, INVALID_OPTION = 5, COMPILATION = 6 };

struct Program {
    std::string source, code, log;
    std::map<std::string, std::string> headers;
};

std::string contents(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

// A description of each kernel, which the stand-in driver finds by name.
std::string entries(const std::string& source) {
    std::regex kernel(R"(KERNEL\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\()");
    std::string text;
    for (std::sregex_iterator match(source.begin(), source.end(), kernel), end; match != end; ++match)
        text += match->format("extern \"C\" const shim::Kernel entry_$1 = shim::Entry<$1>::kernel;\n");
    return text;
}

}  // namespace

extern "C" {

// No real version, so that a cache never confuses the two. With OLD defined, it is a release from before the card.
#ifdef OLD
int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 0, SUCCESS; }
int nvrtcGetSupportedArchs(int* known) { return known[0] = 60, known[1] = 61, known[2] = 70, SUCCESS; }
#else
int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = 99, SUCCESS; }
int nvrtcGetSupportedArchs(int* known) { return known[0] = 75, known[1] = 86, known[2] = 90, SUCCESS; }
#endif

int nvrtcGetNumSupportedArchs(int* count) { return *count = 3, SUCCESS; }
const char* nvrtcGetErrorString(int) { return "the shim refused a call"; }

int nvrtcCreateProgram(Program** program, const char* source, const char*, int count, const char** texts,
                       const char** names) {
    *program = new Program{source, "", "", {}};
    for (int index = 0; index < count; index++) (*program)->headers[names[index]] = texts[index];
    (*program)->headers.erase("hardware.cuh");
    return SUCCESS;
}

int nvrtcDestroyProgram(Program** program) { return delete *program, SUCCESS; }

int nvrtcCompileProgram(Program* program, int count, const char** options) {
    std::string command = HOST_COMPILER;
    for (int index = 0; index < count; index++) {
        if (std::regex_match(options[index], std::regex(R"(-D\w+=\d+|--std=c\+\+17)"))) command += std::string(" ") + options[index];
        else if (!std::regex_match(options[index], std::regex(R"(--gpu-architecture=sm_\d+a?)"))) return INVALID_OPTION;
    }
    std::string folder = std::filesystem::temp_directory_path() / "pistar-shim-XXXXXX";
    if (!mkdtemp(folder.data())) return PROGRAM_CREATION_FAILURE;
    for (auto& [name, text] : program->headers) std::ofstream(folder + "/" + name) << text;
    std::ofstream(folder + "/module.cpp") << program->source << entries(program->source);

    int status = system(("cd '" + folder + "' && " + command + " module.cpp -lcuda -o module.so 2>log").c_str());
    std::string library = contents(folder + "/module.so");
    size_t length = library.size();
    program->code = std::string(reinterpret_cast<char*>(&length), sizeof length) + library;
    program->log = contents(folder + "/log");
    std::filesystem::remove_all(folder);
    return status == 0 ? SUCCESS : COMPILATION;
}

int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->code.size(), SUCCESS; }
int nvrtcGetCUBIN(Program* program, char* code) { return program->code.copy(code, std::string::npos), SUCCESS; }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, SUCCESS; }
int nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), SUCCESS; }
}
