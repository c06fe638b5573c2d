/* Typed columns as lines of CSV. */
#include "digits.h"
#include "kernel.h"
#include "step.h"

#include <math.h>

#define BOM "\xef\xbb\xbf"
#define CELL_PLAIN (-1) /* strings of which none needs quotes for its bytes */
#define SHORT_CELL 64

typedef struct {
    Step delimiter, quote;
    Bytes null;
} Style;

/* For one or two bytes, a call of memcpy would take longer. */
INLINE void append_few(Output *output, Bytes bytes) {
    while (bytes.start < bytes.end) append_byte(output, *bytes.start++);
}

static void print_quoted(Output *output, Bytes text, uint8_t quote) {
    append_byte(output, quote);
    for (const uint8_t *found; (found = memchr(text.start, quote, size_of(text))); text.start = found + 1) {
        append_bytes(output, (Bytes){text.start, found + 1});
        append_byte(output, quote);
    }
    append_bytes(output, text);
    append_byte(output, quote);
}

/* Copies a Step at a time, also past the end of `text`. False, with nothing written, if it needs quotes. */
INLINE bool print_bare(Output *output, Bytes text, const uint8_t *readable, const Style *style) {
    size_t size = size_of(text);
    if (UNLIKELY(equal(text, style->null) || (size >= 3 && !memcmp(text.start, BOM, 3)))) return false;
    uint8_t *cursor = reserve(output, size + sizeof(Step));
    for (size_t done = 0;; done += sizeof(Step)) {
        Step bytes = first_step((Bytes){text.start + done, readable});
        memcpy(cursor + done, &bytes, sizeof bytes);
        size_t ordinary = count_ordinary(bytes, style->delimiter, style->quote);
        if (done + ordinary >= size) break;
        if (ordinary < sizeof(Step)) return false;
    }
    output->cursor = cursor + size;
    return true;
}

/* Whether no text has a byte that needs quotes, as in most columns. One look at all is quicker than many. */
static bool is_plain(Column texts, const Style *style) {
    if (!texts.count) return true;
    uint8_t found = 0, delimiter = (uint8_t)style->delimiter[0], quote = (uint8_t)style->quote[0];
    const uint8_t *end = slot(texts, texts.count - 1).end;
    for (const uint8_t *at = slot(texts, 0).start; at < end; at++) /* the compiler turns it into SIMD */
        found |= (*at == '\n') | (*at == '\r') | (*at == delimiter) | (*at == quote) | (*at == (uint8_t)*BOM);
    return !found;
}

INLINE void print_cell(Output *output, const Field *field, size_t row, const Style *style) {
    Bytes data = field->values.data;
    if (is_null(field, row)) {
        append_bytes(output, style->null);
    } else if (field->cell == CELL_PLAIN || field->cell == CELL_STRING) {
        Bytes text = slot(field->values, row);
        if (!print_bare(output, text, data.end, style)) print_quoted(output, text, (uint8_t)style->quote[0]);
    } else if (field->cell == CELL_INT64) {
        uint64_t bits = word_at(data, row);
        if (bits >> 63) append_byte(output, '-');
        print_unsigned(output, bits >> 63 ? -bits : bits);
    } else if (field->cell == CELL_DOUBLE) {
        double number;
        memcpy(&number, data.start + 8 * row, 8);
        require(isfinite(number), "a double is not finite");
        print_finite_cell(output, number);
    } else {
        append_bytes(output, slot(field->values, row));
    }
}

/* The usual cells, in at most SHORT_CELL bytes; NULL for any other. A cursor that stays in a register spares
 * each of them the wait for the store of the one before. */
INLINE uint8_t *put_short_cell(uint8_t *cursor, const Field *field, size_t row, const Style *style) {
    if (is_null(field, row)) return NULL;
    if (field->cell == CELL_INT64) {
        uint64_t bits = word_at(field->values.data, row);
        return bits < GROUP ? put_group(cursor, (uint32_t)bits) : NULL;
    }
    if (field->cell != CELL_PLAIN) return NULL;
    Bytes text = slot(field->values, row);
    if (size_of(text) > SHORT_CELL || field->values.data.end - text.start < SHORT_CELL) return NULL;
    if (UNLIKELY(equal(text, style->null))) return NULL;
    memcpy(cursor, text.start, SHORT_CELL / 2);
    if (size_of(text) > SHORT_CELL / 2)
        memcpy(cursor + SHORT_CELL / 2, text.start + SHORT_CELL / 2, SHORT_CELL / 2);
    return cursor + size_of(text);
}

PyObject *kernel_to_csv(Call *call) {
    int64_t rows = integer_argument(call);
    require_same_length(rows >= 0 && rows <= INT32_MAX);
    size_t count, size = 0;
    PyObject **items = as_items(call, next_argument(call), &count);
    Bytes marks = bytes_argument(call), newline = bytes_argument(call), null = bytes_argument(call);
    require(size_of(marks) >= 2, "expected a delimiter and a quote");
    Style style = {repeated(marks.start[0]), repeated(marks.end[-1]), null};
    Field *fields = allocate_zeroed(call, count, sizeof(Field));
    for (size_t i = 0; i < count; i++) {
        int64_t cell = (fields[i] = as_field(call, items[i], (size_t)rows)).cell;
        bool is_number = cell == CELL_INT64 || cell == CELL_DOUBLE;
        require(is_number || cell == CELL_STRING || cell == CELL_RAW, "a field's cell is unknown");
        size += (size_t)rows * (is_number ? 9 : 1) + column_size(fields[i].values);
    }
    Output *lines = new_output(call, size);
    release_gil(call, size);
    for (Field *field = fields; field < fields + count; field++)
        if (field->cell == CELL_STRING && is_plain(field->values, &style)) field->cell = CELL_PLAIN;
    Bytes delimiter = {marks.start, marks.end - 1};
    for (size_t row = 0; row < (size_t)rows; row++) {
        uint8_t *cursor = lines->cursor, *end;
        for (const Field *field = fields; field < fields + count; field++) {
            bool is_usual = size_of(delimiter) == 1 && lines->limit - cursor > SHORT_CELL;
            if (is_usual && (end = put_short_cell(cursor + (field > fields), field, row, &style))) {
                if (field > fields) *cursor = (uint8_t)style.delimiter[0];
                cursor = end;
                continue;
            }
            lines->cursor = cursor;
            if (field > fields) append_few(lines, delimiter);
            print_cell(lines, field, row, &style);
            cursor = lines->cursor;
        }
        lines->cursor = cursor;
        append_few(lines, newline);
    }
    return give(call, lines);
}
