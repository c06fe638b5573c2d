/* What msgpack values are, and what they hold. */
#include "keys.h"
#include "step.h"

/* The value of a number that is kept as it was written: a FLOAT, or a STR if no double is meant. */
static Value parse_digits(Output *scratch, Bytes digits) {
    scratch->cursor = scratch->start;
    pack_json(scratch, digits, false);
    return peek(contents(scratch));
}

INLINE uint8_t kind_of(Bytes raw, Output *scratch) {
    if (!size_of(raw)) return KIND_ABSENT;
    Value value = peek(raw);
    Bytes digits;
    switch (value.head.type) {
    case NIL: return KIND_NIL;
    case BOOLEAN: return KIND_BOOLEAN;
    case INTEGER: return value.head.code == 0xcf && integer_bits(value) >> 63 ? KIND_OTHER : KIND_INTEGER;
    case FLOAT: return KIND_FLOAT;
    case STR: return KIND_STRING;
    case BIN: return is_utf8(value.payload) ? KIND_STRING : KIND_BINARY;
    case EXT:
        return holds_digits(value.payload, &digits) && parse_digits(scratch, digits).head.type == FLOAT
                   ? KIND_FLOAT
                   : KIND_OTHER;
    default: return KIND_CONTAINER;
    }
}

PyObject *kernel_kinds(Call *call) {
    Column values = column_argument(call);
    Output *kinds = new_output(call, values.count), *scratch = new_output(call, 0);
    release_gil(call, 8 * values.count);
    for (size_t row = 0; row < values.count; row++) append_byte(kinds, kind_of(slot(values, row), scratch));
    return give(call, kinds);
}

PyObject *kernel_first_bytes(Call *call) {
    Column values = column_argument(call);
    Output *bytes = new_output(call, values.count);
    for (size_t row = 0; row < values.count; row++) {
        Bytes raw = slot(values, row);
        append_byte(bytes, size_of(raw) ? *raw.start : 0);
    }
    return give(call, bytes);
}

PyObject *kernel_numbers(Call *call) {
    Column values = column_argument(call);
    Output *integers = new_output(call, 8 * values.count), *floats = new_output(call, 8 * values.count);
    Output *scratch = new_output(call, 0);
    release_gil(call, column_size(values));
    for (size_t row = 0; row < values.count; row++) {
        Bytes raw = slot(values, row), digits;
        int64_t integer = 0;
        double real = 0;
        if (size_of(raw)) {
            Value value = peek(whole(raw));
            if (value.head.type == EXT && holds_digits(value.payload, &digits))
                value = parse_digits(scratch, digits);
            if (value.head.type == FLOAT) real = float_value(value);
            else if (value.head.type != INTEGER) integer = value.head.code == 0xc3;
            else if (value.head.code != 0xcf || !(integer_bits(value) >> 63))
                real = (double)(integer = (int64_t)integer_bits(value));
        }
        append(integers, &integer, sizeof integer);
        append(floats, &real, sizeof real);
    }
    return Py_BuildValue("NN", give(call, integers), give(call, floats));
}

PyObject *kernel_keys(Call *call) {
    Column records = column_argument(call);
    ColumnOutput names = new_column(call, 8 * records.count, column_size(records) / 2);
    release_gil(call, column_size(records));
    for (size_t row = 0; row < records.count; row++) {
        Bytes record = slot(records, row);
        for (uint64_t left = open_record(&record); left; left--) {
            print_key_name(names.data, read_pair(&record).key);
            end_slot(names);
        }
        expect_end(record);
    }
    return give_column(call, names);
}

PyObject *kernel_members(Call *call) {
    Column values = column_argument(call);
    Type wanted = integer_argument(call) ? MAP : ARRAY;
    Output *sizes = new_output(call, 8 * values.count);
    ColumnOutput keys = new_column(call, 0, 0), items = new_column(call, values.count, column_size(values));
    release_gil(call, column_size(values));
    for (size_t row = 0; row < values.count; row++) {
        Bytes rest = slot(values, row);
        Head head = size_of(rest) ? read_value(&rest).head : (Head){0};
        uint64_t size = head.type == wanted ? head.children >> (wanted == MAP) : 0;
        for (uint64_t left = size; left; left--) {
            if (wanted == MAP) append_bytes(keys.data, skip(&rest, 1)), end_slot(keys);
            append_bytes(items.data, skip(&rest, 1));
            end_slot(items);
        }
        append(sizes, &size, sizeof size);
    }
    return Py_BuildValue("NNN", give(call, sizes), give_column(call, keys), give_column(call, items));
}

/* memmem takes longer to get ready than a short text takes to search. So it starts only where the part's
 * first and last bytes are both in place, and thus still bounds the time. */
INLINE bool has_part(Bytes text, Bytes part, const uint8_t *readable) {
    size_t last = size_of(part) - 1;
    for (; size_of(text) > last && (size_t)(readable - text.start) >= last + sizeof(Step);) {
        Step firsts, lasts;
        memcpy(&firsts, text.start, sizeof firsts), memcpy(&lasts, text.start + last, sizeof lasts);
        size_t misses =
            count_unmarked((Step)((firsts == (int8_t)*part.start) & (lasts == (int8_t)part.end[-1])));
        if (misses >= size_of(text) - last) return false;
        text.start += misses;
        if (misses < sizeof(Step)) break;
    }
    if (size_of(text) > last && !memcmp(text.start, part.start, last + 1)) return true;
    return memmem(text.start, size_of(text), part.start, size_of(part));
}

PyObject *kernel_contains(Call *call) {
    Column texts = column_argument(call);
    Bytes part = bytes_argument(call);
    Output *found = new_output(call, texts.count);
    release_gil(call, column_size(texts));
    for (size_t row = 0; row < texts.count; row++)
        append_byte(found, !size_of(part) || has_part(slot(texts, row), part, texts.data.end));
    return give(call, found);
}

/* Takes a row's bit, and writes each byte once it is complete. */
INLINE void add_bit(Output *bits, unsigned *byte, bool bit, size_t row, size_t count) {
    *byte |= (unsigned)bit << row % 8;
    if (row % 8 == 7 || row + 1 == count) append_byte(bits, (uint8_t)*byte), *byte = 0;
}

/* Arrow could do these two, but each call of it gives up the GIL, which costs more than the work. */
PyObject *kernel_between(Call *call) {
    Bytes codes = bytes_argument(call);
    int64_t low = integer_argument(call), high = integer_argument(call);
    Output *bits = new_output(call, size_of(codes) / 8);
    unsigned byte = 0;
    for (size_t row = 0; row < size_of(codes); row++)
        add_bit(bits, &byte, (low <= codes.start[row]) & (codes.start[row] <= high), row, size_of(codes));
    return give(call, bits);
}

PyObject *kernel_filled(Call *call) {
    Column values = column_argument(call);
    Output *bits = new_output(call, values.count / 8);
    unsigned byte = 0;
    for (size_t row = 0; row < values.count; row++)
        add_bit(bits, &byte, memcmp(values.offsets + 4 * row, values.offsets + 4 * row + 4, 4), row,
                values.count);
    return give(call, bits);
}

/* FNV-1a, then a multiplication between two shifts, because its low bits alone are poorly mixed. */
PyObject *kernel_hashes(Call *call) {
    Column texts = column_argument(call);
    Output *hashes = new_output(call, 8 * texts.count);
    release_gil(call, column_size(texts));
    for (size_t row = 0; row < texts.count; row++) {
        Bytes text = slot(texts, row);
        uint64_t hash = 0xcbf29ce484222325;
        for (const uint8_t *byte = text.start; byte < text.end; byte++) hash = (hash ^ *byte) * 0x100000001b3;
        hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
        hash = (hash ^ hash >> 32) >> 1;
        append(hashes, &hash, sizeof hash);
    }
    return give(call, hashes);
}
