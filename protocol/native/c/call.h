/* One call from Python: its arguments, its outputs, the GIL, and failure.
 *
 * Whatever a call borrows or allocates is freed when it ends, so `fail` may jump out from anywhere.
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000 /* one build serves Python 3.11 and later */
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

typedef struct Call Call;
typedef PyObject *Function(Call *);

typedef struct {
    const uint8_t *start, *end;
} Bytes;

/* Arrow's binary layout: `count` + 1 int32 offsets, perhaps unaligned, into `data`. */
typedef struct {
    const uint8_t *offsets;
    size_t count;
    Bytes data;
} Column;

/* Memory that grows. Bytes from `start` to `cursor` are written. */
typedef struct {
    uint8_t *start, *cursor, *limit;
} Output;

typedef struct {
    Output *offsets, *data;
} ColumnOutput;

/* block.c */
bool prepare_blocks(PyObject *module);
PyObject *view_of_block(Output *output); /* takes its memory */
bool enlarge_block(Output *output, size_t size);
void release_block(Output block);
void release_spares(void);

PyObject *invoke(Function *function, Py_ssize_t arity, PyObject *const *arguments, Py_ssize_t count);

/* Ends the call with that exception; with NULL, with the one that Python has already set. */
_Noreturn void fail(PyObject *type, const char *message);

/* False if `work`, which touches no object, fails for its input. The call goes on. */
bool succeeds(Call *call, void (*work)(void *), void *context);

/* Lets other threads run if `size` bytes of work are worth it. Until `hold_gil`, touch no object. */
void release_gil(Call *call, size_t size);
void hold_gil(Call *call);

PyObject *next_argument(Call *call);
int64_t as_integer(PyObject *object);
Bytes as_bytes(Call *call, PyObject *object);
Column as_column(Bytes offsets, Bytes data);
/* The items of a sequence, which live as long as the call. */
PyObject **as_items(Call *call, PyObject *sequence, size_t *count);
int64_t integer_argument(Call *call);
Bytes bytes_argument(Call *call);
Column column_argument(Call *call);

/* Returns `handle`, which is released when the call ends. NULL means that memory ran out. */
void *owned(Call *call, void *handle, void (*release)(void *));
void drop_object(void *object);
void *allocate_zeroed(Call *call, size_t count, size_t size);
Output *new_output(Call *call, size_t expected_size);
ColumnOutput new_column(Call *call, size_t expected_count, size_t expected_size);
void grow(Output *output, size_t size);
/* These hand the memory over to Python, uncopied. They take the GIL back first. */
PyObject *give(Call *call, Output *output);
PyObject *give_column(Call *call, ColumnOutput column);

INLINE size_t size_of(Bytes bytes) { return (size_t)(bytes.end - bytes.start); }

INLINE bool equal(Bytes a, Bytes b) {
    size_t size = size_of(a);
    if (size != size_of(b)) return false;
    if (size < 4 || size > 16) return !memcmp(a.start, b.start, size);
    /* Most keys are this short, and a call would take longer. */
    if (size < 8) return !memcmp(a.start, b.start, 4) && !memcmp(a.end - 4, b.end - 4, 4);
    return !memcmp(a.start, b.start, 8) && !memcmp(a.end - 8, b.end - 8, 8);
}

#define LITERAL(text) ((Bytes){(const uint8_t *)(text), (const uint8_t *)(text) + sizeof(text) - 1})

INLINE void require(bool condition, const char *message) {
    if (UNLIKELY(!condition)) fail(PyExc_ValueError, message);
}

INLINE void require_same_length(bool same) { require(same, "the columns differ in length"); }

/* Checked at each use, because another thread could change the offsets while the GIL is released. */
INLINE Bytes slot(Column column, size_t row) {
    int32_t bounds[2];
    memcpy(bounds, column.offsets + 4 * row, sizeof bounds);
    require(0 <= bounds[0] && bounds[0] <= bounds[1] && (size_t)bounds[1] <= size_of(column.data),
            "the offsets do not fit their data");
    return (Bytes){column.data.start + bounds[0], column.data.start + bounds[1]};
}

/* The bytes of all slots: less than `data` for a slice of an array. */
INLINE size_t column_size(Column column) {
    return column.count ? size_of((Bytes){slot(column, 0).start, slot(column, column.count - 1).end}) : 0;
}

INLINE size_t written(const Output *output) { return (size_t)(output->cursor - output->start); }

INLINE Bytes contents(const Output *output) { return (Bytes){output->start, output->cursor}; }

/* The cursor, with room for `size` bytes after it. */
INLINE uint8_t *reserve(Output *output, size_t size) {
    if (UNLIKELY((size_t)(output->limit - output->cursor) < size)) grow(output, size);
    return output->cursor;
}

INLINE void append(Output *output, const void *data, size_t size) {
    uint8_t *cursor = reserve(output, size);
    memcpy(cursor, data, size);
    output->cursor = cursor + size;
}

INLINE void append_bytes(Output *output, Bytes bytes) { append(output, bytes.start, size_of(bytes)); }

/* For bytes that are mostly few. A copy of a fixed size needs no call, but reads on, up to `readable`. */
INLINE void append_short(Output *output, Bytes bytes, const uint8_t *readable) {
    enum { SHORT = 32 };
    if (size_of(bytes) > SHORT || readable - bytes.start < SHORT) return append_bytes(output, bytes);
    uint8_t *cursor = reserve(output, SHORT);
    memcpy(cursor, bytes.start, SHORT);
    output->cursor = cursor + size_of(bytes);
}

INLINE void append_byte(Output *output, uint8_t byte) { append(output, &byte, 1); }

INLINE void end_slot(ColumnOutput column) {
    if (UNLIKELY(written(column.data) > INT32_MAX)) fail(PyExc_OverflowError, "a column passes 2 GiB");
    int32_t offset = (int32_t)written(column.data);
    append(column.offsets, &offset, sizeof offset);
}
