/* What the files of the kernel share. `../_loops.pyi` documents the functions. */
#pragma once

#include "stream.h" /* of protocol/native/c */

/* These repeat `../codes.py`. */
#define MAX_PRINTED_DEPTH 256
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

/* One typed column, as `../codes.py` describes it. */
typedef struct {
    Bytes prefix, valid;
    int64_t cell;
    Column values; /* for a cell of fixed width, only `data` is set */
} Field;

INLINE bool is_null(const Field *field, size_t row) {
    return size_of(field->valid) && !field->valid.start[row];
}

/* A selection of rows, as Arrow's bits. With no bits, it is all rows. */
typedef struct {
    Bytes bits;
    size_t count;
} Mask;

INLINE bool is_chosen(Mask mask, size_t row) {
    return !size_of(mask.bits) || mask.bits.start[row / 8] >> row % 8 & 1;
}

INLINE Mask selection_argument(Call *call, size_t count) {
    Bytes bits = bytes_argument(call);
    require_same_length(!size_of(bits) || count <= 8 * size_of(bits));
    return (Mask){bits, count};
}

INLINE uint64_t word_at(Bytes words, size_t row) {
    uint64_t word;
    memcpy(&word, words.start + 8 * row, 8);
    return word;
}

/* Fills a struct of function pointers from the addresses in the next argument. */
INLINE PyObject *link_functions(Call *call, void *functions, size_t size) {
    Bytes addresses = bytes_argument(call);
    require(size_of(addresses) == size, "the number of functions is wrong");
    memcpy(functions, addresses.start, size);
    return Py_NewRef(Py_None);
}

/* packing.c */
Field as_field(Call *call, PyObject *object, size_t rows);

/* printing.c */
bool is_utf8(Bytes text);
/* Quicker for a short text, but it may say no to one that ends within a few bytes of `readable`. */
bool is_ascii(Bytes text, const uint8_t *readable);
/* Whether an ext is a number that `pack_json` kept as it was written. */
bool holds_digits(Bytes payload, Bytes *digits);
void print_hex(Output *output, Bytes bytes);
void print_key_name(Output *output, Bytes key);

/* decimal.c */
void print_unsigned(Output *output, uint64_t number);
void print_finite(Output *output, double number);
/* As files have it: 0.00001 and 1e-6 in place of 1e-05 and 1e-06. */
void print_finite_cell(Output *output, double number);
