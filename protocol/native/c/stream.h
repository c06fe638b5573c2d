/* What the files here share. `../kernel.pyi` documents the functions. */
#pragma once

#include "msgpack.h"

/* These repeat `../codes.py`. */
#define MAX_DEPTH 128
#define MAX_TAG_SIZE 1024
#define MAX_GATHERED_TAGS 256
#define TIME_END 0xFFFFFFFEu
enum { NO_FAULT, FAULT_SHAPE, FAULT_TIME, FAULT_RECORD };

#define SECOND INT64_C(1000000000)
#define QUOTED(number) #number
#define FAIL_TOO_DEEP(limit)                                                                                 \
    fail(PyExc_OverflowError, "arrays and maps are nested more than " QUOTED(limit) " deep")

/* entries.c */
bool nests_within(Bytes *rest, int levels);

/* Nearly every value has too few arrays and maps for its depth to need measuring. */
INLINE bool is_too_deep(Bytes value, size_t containers) {
    return UNLIKELY(containers > MAX_DEPTH) && !nests_within(&value, MAX_DEPTH);
}

/* parsing.c */
/* With `keeps_digits`, a number that is no 64-bit integer becomes an ext: DIGITS_MARK, then its text. */
void pack_json(Output *output, Bytes text, bool keeps_digits);
#define DIGITS_MARK "Ndigits:" /* the first byte is the ext's code */
