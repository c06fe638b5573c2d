/* Numbers as decimal text, exactly as Python's repr gives them. Python's own routine needs the GIL. */
#include "kernel.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_DIGITS 20

/* digits * 10 ** exponent */
typedef struct {
    uint64_t digits;
    int exponent;
} Decimal;

/* Writes the digits so that they end at `end`, and returns where they start. */
INLINE uint8_t *write_digits(uint8_t *end, uint64_t number) {
    do *--end = (uint8_t)('0' + number % 10);
    while (number /= 10);
    return end;
}

void print_unsigned(Output *output, uint64_t number) {
    size_t count = 1;
    for (uint64_t power = 10; count < MAX_DIGITS && number >= power; power *= 10) count++;
    output->cursor = reserve(output, count) + count;
    write_digits(output->cursor, number);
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
     * scaled / 2 ** shift, and the gap between neighbouring doubles is gap / 2 ** shift. */
    if (number >= 1e-9 && number < 0x1p52 && (number >= 1e-4 || double_bits(number) << 12)) {
        unsigned __int128 scaled = (double_bits(number) & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52, gap = 1;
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

static void print_zeros(Output *output, int count) {
    for (; count > 0; count--) append_byte(output, '0');
}

void print_finite(Output *output, double number) {
    if (signbit(number)) append_byte(output, '-');
    Decimal decimal = number == 0 ? (Decimal){0} : shortest(fabs(number));
    for (; decimal.digits && decimal.digits % 10 == 0; decimal.digits /= 10) decimal.exponent++;
    uint8_t text[MAX_DIGITS];
    Bytes digits = {write_digits(text + MAX_DIGITS, decimal.digits), text + MAX_DIGITS};
    int point = (int)size_of(digits) + decimal.exponent; /* how many digits stand before it */
    if (point > 16 || point < -3) {
        append_byte(output, *digits.start++);
        if (size_of(digits)) append_byte(output, '.');
        append_bytes(output, digits);
        append(output, point > 0 ? "e+" : "e-", 2);
        print_zeros(output, abs(point - 1) < 10);
        print_unsigned(output, (uint64_t)abs(point - 1));
    } else if (point <= 0) {
        append_bytes(output, LITERAL("0."));
        print_zeros(output, -point);
        append_bytes(output, digits);
    } else if (decimal.exponent >= 0) {
        append_bytes(output, digits);
        print_zeros(output, decimal.exponent);
        append_bytes(output, LITERAL(".0"));
    } else {
        append(output, digits.start, (size_t)point);
        append_byte(output, '.');
        append_bytes(output, (Bytes){digits.start + point, digits.end});
    }
}
