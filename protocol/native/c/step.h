/* Looking at sixteen bytes at once. */
#pragma once

#include "call.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* The compiler makes SIMD instructions of its comparisons where the machine has them. */
typedef int8_t Step __attribute__((vector_size(16)));

INLINE Step repeated(uint8_t byte) { return (Step){0} + (int8_t)byte; }

/* How many bytes precede the first for which a comparison held. */
INLINE size_t count_unmarked(Step marks) {
#ifdef __SSE2__
    return (size_t)__builtin_ctz(_mm_movemask_epi8((__m128i)marks) | 1 << sizeof(Step));
#else
    uint64_t halves[2];
    memcpy(halves, &marks, sizeof halves);
    size_t half = !halves[0];
    if (!halves[half]) return sizeof(Step);
    return 8 * half +
           (size_t)(PY_LITTLE_ENDIAN ? __builtin_ctzll(halves[half]) : __builtin_clzll(halves[half])) / 8;
#endif
}

/* A bit for each byte for which a comparison held, the first lowest. */
INLINE uint64_t bits_of(Step marks) {
#ifdef __SSE2__
    return (uint64_t)_mm_movemask_epi8((__m128i)marks);
#else
    uint64_t halves[2], bits = 0;
    memcpy(halves, &marks, sizeof halves);
    for (size_t i = 0; i < 2; i++) {
        uint64_t half = PY_LITTLE_ENDIAN ? halves[i] : __builtin_bswap64(halves[i]);
        bits |= (half & UINT64_C(0x8080808080808080)) * UINT64_C(0x0002040810204081) >> 56 << 8 * i;
    }
    return bits;
#endif
}

/* The first bytes of `text`, with line feeds in place of any past its end. */
INLINE Step first_step(Bytes text) {
    Step bytes;
    if (UNLIKELY(size_of(text) < sizeof bytes)) {
        int8_t padded[sizeof bytes];
        memset(padded, '\n', sizeof padded);
        memcpy(padded, text.start, size_of(text));
        memcpy(&bytes, padded, sizeof bytes);
    } else {
        memcpy(&bytes, text.start, sizeof bytes);
    }
    return bytes;
}

/* How many bytes, from the first, are neither a line break nor one of these two. */
INLINE size_t count_ordinary(Step bytes, Step one, Step other) {
    return count_unmarked((Step)((bytes == '\n') | (bytes == '\r') | (bytes == one) | (bytes == other)));
}
