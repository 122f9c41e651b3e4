// bfloat16 on the host, for the stand-ins to share.
#pragma once
#include <cstring>

namespace shim {

template <class To, class From>
To bit_cast(From from) {
    static_assert(sizeof(To) <= sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

// To nearest even.
inline unsigned short to_bfloat16(float value) {
    unsigned bits = bit_cast<unsigned>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_bfloat16(unsigned short bits) { return bit_cast<float>(unsigned(bits) << 16); }

}  // namespace shim
