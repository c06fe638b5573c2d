/* Numbers as decimal text, exactly as Python's repr gives them. Python's own routine needs the GIL. */
#include "kernel.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define GROUP 100000000

/* digits * 10 ** exponent */
typedef struct {
    uint64_t digits;
    int exponent;
} Decimal;

/* Prints a number below 10 ** 8 with no branch on its length: all eight digits are worked out in one
 * word, by halving, with the first in the lowest byte. */
INLINE void print_group(Output *output, uint64_t number, bool padded) {
    uint64_t fours = number / 10000 | number % 10000 << 32;
    uint64_t hundreds = fours * 10486 >> 20 & UINT64_C(0x0000007f0000007f);
    uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = twos * 103 >> 10 & UINT64_C(0x000f000f000f000f);
    uint64_t digits = tens | (twos - 10 * tens) << 8;
    int zeros = padded ? 0 : __builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
    uint64_t text = (digits | UINT64_C(0x3030303030303030)) >> 8 * zeros;
    if (!PY_LITTLE_ENDIAN) text = __builtin_bswap64(text);
    append(output, &text, sizeof text);
    output->cursor -= zeros;
}

void print_unsigned(Output *output, uint64_t number) {
    if (number >= GROUP) print_unsigned(output, number / GROUP);
    print_group(output, number % GROUP, number >= GROUP);
}

/* With no decimal point in the text, the locale has no say. */
static bool reads_back(Decimal decimal, double number) {
    char text[40];
    snprintf(text, sizeof text, "%llue%d", (unsigned long long)decimal.digits, decimal.exponent);
    return strtod(text, NULL) == number;
}

/* Asks the C library for more and more digits. Up to DBL_DIG of them, only one choice can read back. */
static Decimal shortest_by_trial(double number) {
    for (int count = number < DBL_MIN ? 1 : DBL_DIG;; count++) {
        char text[40], *at = text;
        snprintf(text, sizeof text, "%.*e", count - 1, number);
        Decimal nearest = {0};
        for (; *at != 'e'; at++)
            if (*at >= '0' && *at <= '9') nearest.digits = 10 * nearest.digits + (uint64_t)(*at - '0');
        nearest.exponent = atoi(at + 1) - (count - 1);
        if (count == 17 || reads_back(nearest, number)) return nearest;
        /* Above a power of two the doubles lie twice as far apart, so the farther decimal may do. */
        Decimal above = {nearest.digits + 1, nearest.exponent};
        if (!(double_bits(number) << 12) && reads_back(above, number)) return above;
    }
}

/* The decimal with the fewest digits that reads back as this positive number; it may end in zeros. */
static Decimal shortest(double number) {
#ifdef __SIZEOF_INT128__
    /* Everyday sizes fit exact arithmetic. With each further decimal place, number * 10 ** places is
     * scaled / 2 ** shift, and the gap between neighbouring doubles is gap / 2 ** shift. A power of
     * two has a narrower gap below it, which matters only for the small ones. */
    if (number >= 1e-11 && number < 0x1p52 && (number >= 1e-4 || double_bits(number) << 12)) {
        unsigned __int128 scaled = (double_bits(number) & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52,
                          gap = 1;
        for (int shift = 1075 - (int)(double_bits(number) >> 52), places = 0;; shift--, places++) {
            unsigned __int128 unit = (unsigned __int128)1 << shift, below = scaled & (unit - 1);
            if (2 * below < gap || 2 * (unit - below) < gap) {
                uint64_t digits = (uint64_t)(scaled >> shift);
                return (Decimal){digits + (2 * below > unit || (2 * below == unit && digits & 1)), -places};
            }
            scaled *= 5;
            gap *= 5;
        }
    }
#endif
    return shortest_by_trial(number);
}

void print_finite(Output *output, double number) {
    if (signbit(number)) append_byte(output, '-');
    Decimal decimal = number == 0 ? (Decimal){0} : shortest(fabs(number));
    for (; decimal.digits && decimal.digits % 10 == 0; decimal.digits /= 10) decimal.exponent++;
    /* The digits stand among zeros, so that any form of the number is two pieces of this text. */
    enum { PIECE = 24 };
    uint8_t text[4 * PIECE], *first = text + PIECE;
    memset(text, '0', sizeof text);
    Output digits = {first, first, text + sizeof text};
    print_unsigned(&digits, decimal.digits);
    memset(digits.cursor, '0', 8);
    int count = (int)written(&digits), power = count + decimal.exponent - 1;
    bool scientific = power >= 16 || power < -4;
    int point = scientific ? 1 : power + 1, before = Py_MAX(point, 1),
        after = Py_MAX(count - point, !scientific);
    uint8_t *cursor = reserve(output, 2 * PIECE);
    memcpy(cursor, first + point - before, PIECE);
    cursor[before] = '.';
    memcpy(cursor + before + 1, first + point, PIECE);
    output->cursor = cursor + before + (after ? 1 + after : 0);
    if (scientific) {
        append(output, power < 0 ? "e-0" : "e+0", abs(power) < 10 ? 3 : 2);
        print_unsigned(output, (uint64_t)abs(power));
    }
}
