/* What the files of the kernel share. The functions are documented in `../twin/`. */
#pragma once

#include "msgpack.h"

/* These repeat `../codes.py`. */
#define MAX_DEPTH 128
#define MAX_PRINTED_DEPTH 256
#define MAX_TAG_SIZE 1024
#define MAX_GATHERED_TAGS 256
#define TIME_END 0xFFFFFFFEu
enum {
    KIND_ABSENT,
    KIND_NIL,
    KIND_BOOLEAN,
    KIND_INTEGER,
    KIND_FLOAT,
    KIND_STRING,
    KIND_BINARY,
    KIND_CONTAINER,
    KIND_OTHER
};
enum { NO_FAULT, FAULT_SHAPE, FAULT_TIME, FAULT_RECORD };
enum {
    CELL_BOOLEAN,
    CELL_INT64,
    CELL_UINT64,
    CELL_DOUBLE,
    CELL_STRING,
    CELL_BINARY,
    CELL_JSON,
    CELL_RAW,
    CELL_ARRAY,
    CELL_MAP
};

#define SECOND INT64_C(1000000000)
#define QUOTED(number) #number
#define FAIL_TOO_DEEP(limit)                                                                                 \
    fail(PyExc_OverflowError, "arrays and maps are nested more than " QUOTED(limit) " deep")

/* Each function with its number of arguments. */
// clang-format off
#define FUNCTIONS(X)                                                                                         \
    X(scan, 3) X(scan_json, 4) X(gather, 3) X(check, 1) X(split, 6)              /* stream.c */              \
    X(lift, 3) X(numbers, 2) X(keys, 2) X(select, 4) X(rename, 4) X(put, 5)      /* records.c */             \
    X(to_json, 3) X(to_text, 2)                                                  /* printing.c */            \
    X(pack, 3) X(to_entries, 3)                                                  /* packing.c */             \
    X(from_json, 1)                                                              /* parsing.c */             \
    X(from_csv, 6)                                                               /* csv_reading.c */         \
    X(to_csv, 5)                                                                 /* csv_writing.c */
// clang-format on

#define DECLARE(name, arity) Function kernel_##name;
FUNCTIONS(DECLARE)

/* One typed column, as `../codes.py` describes it. */
typedef struct {
    Bytes prefix, valid;
    int64_t cell;
    Column values; /* for a cell of fixed width, only `data` is set */
} Field;

INLINE bool is_null(const Field *field, size_t row) {
    return size_of(field->valid) && !field->valid.start[row];
}

INLINE uint64_t word_at(Bytes words, size_t row) {
    uint64_t word;
    memcpy(&word, words.start + 8 * row, 8);
    return word;
}

/* packing.c */
Field as_field(Call *call, PyObject *object, size_t rows);

/* printing.c */
bool is_utf8(Bytes text);
void print_key_name(Output *output, Bytes key);

/* decimal.c */
void print_unsigned(Output *output, uint64_t number);
void print_finite(Output *output, double number);

/* parsing.c */
void pack_json(Output *output, Bytes text);
