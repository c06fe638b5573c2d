/* Up to eight decimal digits at once. Each function needs room for all eight. */
#pragma once

#include "call.h"

#define GROUP 100000000

/* The eight digits of a number below 10 ** 8, with the first in the lowest byte. They are worked out in
 * one word, by halving, so there is no branch on the number's length. */
INLINE uint64_t digits_of(uint32_t number) {
    uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
    uint64_t hundreds = fours * 10486 >> 20 & UINT64_C(0x0000007f0000007f);
    uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = twos * 103 >> 10 & UINT64_C(0x000f000f000f000f);
    return tens | (twos - 10 * tens) << 8;
}

INLINE uint8_t *put_digits(uint8_t *cursor, uint64_t digits, int count) {
    uint64_t text = digits | UINT64_C(0x3030303030303030);
    if (!PY_LITTLE_ENDIAN) text = __builtin_bswap64(text);
    memcpy(cursor, &text, sizeof text);
    return cursor + count;
}

/* With no leading zeros. */
INLINE uint8_t *put_group(uint8_t *cursor, uint32_t number) {
    uint64_t digits = digits_of(number);
    int zeros = __builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
    return put_digits(cursor, digits >> 8 * zeros, 8 - zeros);
}
