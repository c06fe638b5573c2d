/* msgpack values as JSON and as text, by the rules of docs/records.md; and typed columns as JSON. */
#include "kernel.h"
#include "step.h"

#include <math.h>

#define REPLACEMENT "\xef\xbf\xbd"
#define TOP_BITS UINT64_C(0x8080808080808080)

static const char HEX_DIGITS[] = "0123456789abcdef";

/* Takes one character off `rest`, or else the longest start of one, as Python's decoder does. */
INLINE bool read_character(Bytes *rest) {
    uint8_t first = *rest->start++;
    if (first < 0x80) return true;
    if (first < 0xc2 || first > 0xf4) return false;
    uint8_t low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    uint8_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    for (int left = first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3; left; left--, low = 0x80, high = 0xbf) {
        if (rest->start == rest->end || *rest->start < low || *rest->start > high) return false;
        rest->start++;
    }
    return true;
}

/* Passes over valid UTF-8, and returns the size of the invalid bytes that it stopped at. */
static size_t skip_valid(Bytes *rest) {
    while (rest->start < rest->end) {
        uint64_t word;
        if (size_of(*rest) >= 8 && (memcpy(&word, rest->start, 8), !(word & TOP_BITS))) {
            rest->start += 8;
            continue;
        }
        Bytes after = *rest;
        if (!read_character(&after)) return (size_t)(after.start - rest->start);
        *rest = after;
    }
    return 0;
}

bool is_ascii(Bytes text, const uint8_t *readable) {
    for (; (size_t)(readable - text.start) >= sizeof(Step); text.start += sizeof(Step)) {
        Step bytes;
        memcpy(&bytes, text.start, sizeof bytes);
        size_t ascii = count_unmarked((Step)(bytes < 0));
        if (ascii >= size_of(text) || ascii < sizeof(Step)) return ascii >= size_of(text);
    }
    return !size_of(text);
}

bool is_utf8(Bytes text) {
    uint8_t all = 0; /* a loop that the compiler turns into SIMD */
    for (const uint8_t *byte = text.start; byte < text.end; byte++) all |= *byte;
    return all < 0x80 || !skip_valid(&text);
}

static void print_repaired(Output *output, Bytes text) {
    while (text.start < text.end) {
        const uint8_t *start = text.start;
        size_t invalid = skip_valid(&text);
        append_bytes(output, (Bytes){start, text.start});
        if (invalid) append_bytes(output, LITERAL(REPLACEMENT));
        text.start += invalid;
    }
}

/* How many bytes, from the first, are ASCII that JSON does not escape. Bytes beyond ASCII are negative. */
INLINE size_t count_plain(Step bytes) {
    return count_unmarked((Step)((bytes < 0x20) | (bytes == '"') | (bytes == '\\')));
}

/* Prints the first character of `text`, and any others beyond ASCII that follow. Returns where it stopped. */
static const uint8_t *print_with_care(Output *output, Bytes text) {
    static const char SHORT_ESCAPES[0x80] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                             ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
    const uint8_t *start = text.start, first = *text.start++;
    if (first >= 0x80) {
        while (text.start < text.end && *text.start >= 0x80) text.start++;
        print_repaired(output, (Bytes){start, text.start});
    } else if (SHORT_ESCAPES[first]) {
        append(output, (char[]){'\\', SHORT_ESCAPES[first]}, 2);
    } else if (first < 0x20) {
        append(output, (char[]){'\\', 'u', '0', '0', HEX_DIGITS[first >> 4], HEX_DIGITS[first & 15]}, 6);
    } else {
        append_byte(output, first);
    }
    return text.start;
}

/* Copies a Step at a time, also past the end of `text`, but never past `readable`. */
INLINE void print_string(Output *output, Bytes text, const uint8_t *readable) {
    uint8_t *cursor = reserve(output, size_of(text) + sizeof(Step) + 2);
    *cursor++ = '"';
    for (;;) {
        size_t plain = 0;
        if (!UNLIKELY((size_t)(readable - text.start) < sizeof(Step))) {
            Step bytes;
            memcpy(&bytes, text.start, sizeof bytes);
            memcpy(cursor, &bytes, sizeof bytes);
            plain = count_plain(bytes);
        }
        if (plain >= size_of(text)) break;
        if (UNLIKELY(plain < sizeof(Step))) {
            output->cursor = cursor + plain;
            text.start += plain;
            if (*text.start == '"')
                append_bytes(output, LITERAL("\\\"")), text.start++; /* as in a line of JSON */
            else text.start = print_with_care(output, text);
            cursor = reserve(output, size_of(text) + sizeof(Step) + 2);
        } else {
            cursor += sizeof(Step);
            text.start += sizeof(Step);
        }
    }
    cursor += size_of(text);
    *cursor = '"';
    output->cursor = cursor + 1;
}

void print_hex(Output *output, Bytes bytes) {
    uint8_t *cursor = reserve(output, 2 * size_of(bytes));
    for (const uint8_t *byte = bytes.start; byte < bytes.end; byte++)
        *cursor++ = (uint8_t)HEX_DIGITS[*byte >> 4], *cursor++ = (uint8_t)HEX_DIGITS[*byte & 15];
    output->cursor = cursor;
}

INLINE void print_integer(Output *output, uint64_t bits, bool negative) {
    if (negative) append_byte(output, '-');
    print_unsigned(output, negative ? -bits : bits);
}

INLINE bool take_one_of(Bytes *rest, char one, char other) {
    return size_of(*rest) && (*rest->start == one || *rest->start == other) && rest->start++;
}

INLINE bool take_digits(Bytes *rest) {
    const uint8_t *start = rest->start;
    while (size_of(*rest) && *rest->start >= '0' && *rest->start <= '9') rest->start++;
    return rest->start > start;
}

/* An agent could send the mark too, so what follows it must be a number as JSON writes them. */
bool holds_digits(Bytes payload, Bytes *digits) {
    Bytes mark = LITERAL(DIGITS_MARK);
    if (size_of(payload) < size_of(mark) || memcmp(payload.start, mark.start, size_of(mark))) return false;
    Bytes rest = *digits = (Bytes){payload.start + size_of(mark), payload.end};
    take_one_of(&rest, '-', '-');
    if (!take_one_of(&rest, '0', '0') && !take_digits(&rest)) return false;
    if (take_one_of(&rest, '.', '.') && !take_digits(&rest)) return false;
    if (take_one_of(&rest, 'e', 'E') && (take_one_of(&rest, '+', '-'), !take_digits(&rest))) return false;
    return !size_of(rest);
}

static void print_ext(Output *output, Bytes payload) {
    Bytes digits;
    if (holds_digits(payload, &digits)) return append_bytes(output, digits);
    int8_t code = (int8_t)*payload.start++;
    append_bytes(output, LITERAL("{\"ext\":"));
    print_integer(output, (uint64_t)code, code < 0);
    append_bytes(output, LITERAL(",\"hex\":\""));
    print_hex(output, payload);
    append_bytes(output, LITERAL("\"}"));
}

/* A map or array that an earlier record had at its top, and where its text is in the output. */
typedef struct {
    Bytes raw;
    size_t start, size;
} Printed;

static const uint8_t *print_container(Output *, Head, Bytes rest, const uint8_t *readable, int depth,
                                      Printed *earlier);

INLINE void print_json(Output *output, Bytes *rest, const uint8_t *readable, int depth) {
    Value value = read_value(rest);
    if (is_text(value.head)) print_string(output, value.payload, readable);
    else if (value.head.type == INTEGER) print_integer(output, integer_bits(value), is_negative(value));
    else if (is_container(value.head))
        rest->start = print_container(output, value.head, *rest, readable, depth, NULL);
    else if (value.head.type == FLOAT && isfinite(float_value(value)))
        print_finite(output, float_value(value));
    else if (value.head.type == EXT) print_ext(output, value.payload);
    else if (value.head.code == 0xc3) append_bytes(output, LITERAL("true"));
    else if (value.head.code == 0xc2) append_bytes(output, LITERAL("false"));
    else append_bytes(output, LITERAL("null"));
}

INLINE void print_key(Output *output, Bytes *rest, const uint8_t *readable) {
    const uint8_t *start = rest->start;
    Value key = read_value(rest);
    if (UNLIKELY(!is_text(key.head))) { /* its name has nothing to escape */
        append_byte(output, '"');
        print_key_name(output, (Bytes){start, skip(rest, key.head.children).end});
        append_byte(output, '"');
    } else {
        print_string(output, key.payload, readable);
    }
    append_byte(output, ':');
}

/* Neighbouring records mostly repeat their metadata, whose text is then copied. */
static const uint8_t *print_again(Output *output, Bytes rest, const uint8_t *readable, Printed *earlier) {
    size_t size = size_of(earlier->raw), start = written(output);
    const uint8_t *raw = rest.start;
    if (size && size <= size_of(rest) && !memcmp(raw, earlier->raw.start, size)) {
        reserve(output, earlier->size);
        append(output, output->start + earlier->start, earlier->size);
        rest.start += size;
    } else {
        print_json(output, &rest, readable, 1);
    }
    if (rest.start) *earlier = (Printed){{raw, rest.start}, start, written(output) - start};
    return rest.start;
}

/* Returns where its items end, or NULL if they are nested too deep. */
static const uint8_t *print_container(Output *output, Head head, Bytes rest, const uint8_t *readable,
                                      int depth, Printed *earlier) {
    if (depth >= MAX_PRINTED_DEPTH) return NULL;
    bool is_map = head.type == MAP;
    append_byte(output, is_map ? '{' : '[');
    for (uint64_t left = head.children >> is_map; left; left--) {
        if (is_map) print_key(output, &rest, readable);
        if (earlier && size_of(rest) && (*rest.start & 0xe0) == 0x80) /* a short map or array */
            rest.start = print_again(output, rest, readable, &earlier[left % REMEMBERED]);
        else print_json(output, &rest, readable, depth + 1);
        if (UNLIKELY(!rest.start)) return NULL;
        if (left > 1) append_byte(output, ',');
    }
    append_byte(output, is_map ? '}' : ']');
    return rest.start;
}

static void print_slot(Output *output, Bytes raw, const uint8_t *readable, Printed *earlier) {
    Bytes rest = raw;
    if (peek(raw).head.type != MAP) print_json(output, &rest, readable, 0);
    else {
        Head head = read_value(&rest).head;
        rest.start = print_container(output, head, rest, readable, 0, earlier);
    }
    if (!rest.start) {
        whole(raw); /* broken framing is the graver fault */
        FAIL_TOO_DEEP(MAX_PRINTED_DEPTH);
    }
    expect_end(rest);
}

static void print_text(Output *output, Bytes raw) {
    Value value = peek(raw);
    double number = value.head.type == FLOAT ? float_value(value) : 0;
    if (is_text(value.head)) print_repaired(output, value.payload);
    else if (isnan(number)) append_bytes(output, LITERAL("NaN"));
    else if (isinf(number)) append_bytes(output, number < 0 ? LITERAL("-Infinity") : LITERAL("Infinity"));
    else print_slot(output, raw, raw.end, NULL);
}

void print_key_name(Output *output, Bytes key) {
    Head head = peek(key).head;
    if (is_container(head) || head.type == EXT) print_hex(output, key);
    else print_text(output, key);
}

PyObject *kernel_to_json(Call *call) {
    Column values = column_argument(call);
    bool newline = integer_argument(call);
    ColumnOutput texts = new_column(call, values.count, column_size(values) + column_size(values) / 2);
    Printed earlier[REMEMBERED] = {0};
    release_gil(call, column_size(values));
    for (size_t row = 0; row < values.count; row++) {
        Bytes raw = slot(values, row);
        if (size_of(raw)) {
            print_slot(texts.data, raw, values.data.end, earlier);
            if (newline) append_byte(texts.data, '\n');
        }
        end_slot(texts);
    }
    return give_column(call, texts);
}

INLINE void print_cell(Output *output, const Field *field, size_t row) {
    Column values = field->values;
    if (field->cell == CELL_STRING) {
        print_string(output, slot(values, row), values.data.end);
    } else if (field->cell == CELL_INT64 || field->cell == CELL_UINT64) {
        uint64_t bits = word_at(values.data, row);
        print_integer(output, bits, field->cell == CELL_INT64 && bits >> 63);
    } else if (field->cell == CELL_DOUBLE) {
        double number;
        memcpy(&number, values.data.start + 8 * row, 8);
        require(isfinite(number), "a double is not finite");
        print_finite_cell(output, number);
    } else if (field->cell == CELL_BOOLEAN) {
        append_bytes(output, values.data.start[row] ? LITERAL("true") : LITERAL("false"));
    } else {
        append_bytes(output, slot(values, row));
    }
}

PyObject *kernel_join_json(Call *call) {
    int64_t rows = integer_argument(call);
    require_same_length(rows >= 0 && rows <= INT32_MAX);
    size_t count;
    PyObject **items = as_items(call, next_argument(call), &count);
    Bytes ending = bytes_argument(call);
    size_t size = (size_t)rows * size_of(ending);
    Field *fields = allocate_zeroed(call, count, sizeof(Field));
    for (size_t i = 0; i < count; i++) {
        int64_t cell = (fields[i] = as_field(call, items[i], (size_t)rows)).cell;
        require(cell <= CELL_STRING || cell == CELL_RAW, "a field's cell is unknown");
        size += (size_t)rows * (size_of(fields[i].prefix) + 8) + column_size(fields[i].values);
    }
    ColumnOutput texts = new_column(call, (size_t)rows, size);
    release_gil(call, size);
    for (size_t row = 0; row < (size_t)rows; row++) {
        for (const Field *field = fields; field < fields + count; field++) {
            append_bytes(texts.data, field->prefix);
            if (is_null(field, row)) append_bytes(texts.data, LITERAL("null"));
            else print_cell(texts.data, field, row);
        }
        append_bytes(texts.data, ending);
        end_slot(texts);
    }
    return give_column(call, texts);
}

PyObject *kernel_to_text(Call *call) {
    Column values = column_argument(call);
    ColumnOutput texts = new_column(call, values.count, column_size(values));
    release_gil(call, column_size(values));
    for (size_t row = 0; row < values.count; row++) {
        Bytes raw = slot(values, row);
        Value value = size_of(raw) ? peek(whole(raw)) : (Value){0};
        if (is_text(value.head) && is_ascii(value.payload, values.data.end))
            append_short(texts.data, value.payload, values.data.end);
        else if (size_of(raw)) print_text(texts.data, raw);
        end_slot(texts);
    }
    return give_column(call, texts);
}
