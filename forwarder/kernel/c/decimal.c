/* Numbers as decimal text, exactly as Python's repr gives them. Python's own routine needs the GIL. */
#include "digits.h"
#include "kernel.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* digits * 10 ** exponent */
typedef struct {
    uint64_t digits;
    int exponent;
} Decimal;

static __attribute__((noinline)) void print_groups(Output *output, uint64_t number) {
    print_unsigned(output, number / GROUP);
    output->cursor = put_digits(reserve(output, 8), digits_of((uint32_t)(number % GROUP)), 8);
}

void print_unsigned(Output *output, uint64_t number) {
    if (number < GROUP) output->cursor = put_group(reserve(output, 8), (uint32_t)number);
    else print_groups(output, number);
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

static __attribute__((noinline)) void print_any(Output *output, double size, bool is_cell) {
    Decimal decimal = size == 0 ? (Decimal){0} : shortest(size);
    for (; decimal.digits && decimal.digits % 10 == 0; decimal.digits /= 10) decimal.exponent++;
    /* The digits stand among zeros, so that any form of the number is two pieces of this text. */
    enum { PIECE = 24 };
    uint8_t text[4 * PIECE], *first = text + PIECE;
    memset(text, '0', sizeof text);
    Output digits = {first, first, text + sizeof text};
    print_unsigned(&digits, decimal.digits);
    memset(digits.cursor, '0', 8);
    int count = (int)written(&digits), power = count + decimal.exponent - 1;
    bool scientific = power >= 16 || power < (is_cell ? -5 : -4);
    int point = scientific ? 1 : power + 1, before = Py_MAX(point, 1),
        after = Py_MAX(count - point, !scientific);
    uint8_t *cursor = reserve(output, 2 * PIECE);
    memcpy(cursor, first + point - before, PIECE);
    cursor[before] = '.';
    memcpy(cursor + before + 1, first + point, PIECE);
    output->cursor = cursor + before + (after ? 1 + after : 0);
    if (scientific) {
        append(output, power < 0 ? "e-0" : "e+0", abs(power) < 10 && !is_cell ? 3 : 2);
        print_unsigned(output, (uint64_t)abs(power));
    }
}

/* Most doubles were once text with a few decimal places. With at most DBL_DIG digits, a text that reads
 * back is the only one, so it is the shortest once its last zeros are gone. */
INLINE bool print_everyday(Output *output, double size) {
    if (!(size >= 1e-4 && size < 1e7)) return false;
    int64_t scaled = (int64_t)(size * GROUP + 0.5);
    if ((double)scaled / GROUP != size) return false;
    uint8_t *cursor = put_group(reserve(output, 16), (uint32_t)(scaled / GROUP));
    *cursor++ = '.';
    uint64_t places = digits_of((uint32_t)(scaled % GROUP));
    output->cursor = put_digits(cursor, places, 8 - __builtin_clzll(places | 1) / 8);
    return true;
}

void print_finite(Output *output, double number) {
    if (signbit(number)) append_byte(output, '-');
    if (!print_everyday(output, fabs(number))) print_any(output, fabs(number), false);
}

void print_finite_cell(Output *output, double number) {
    if (signbit(number)) append_byte(output, '-');
    if (!print_everyday(output, fabs(number))) print_any(output, fabs(number), true);
}
