/* Records of CSV as typed columns, by the grammar of `formats/csv/tokenizer.py`.
 *
 * A record that is no row, or has an unusual number, is only delimited here and left to the caller.
 */
#include "kernel.h"
#include "step.h"

#include <float.h>

#define SAMPLE_ROWS 128
#define FEWEST_PLACES 0
#define STRETCH 64 /* bytes, with a bit for each in one word */

/* An empty `text` is a mark that the dialect lacks. */
typedef struct {
    Step first;
    Bytes text;
} Mark;

typedef struct {
    Mark delimiter, quote, escape, comment;
    Bytes only_break, newline, null;
    bool has_null, trims, takes_strays, fills_short, cuts_long;
    int64_t quoted_limit, reach;
} Dialect;

typedef struct {
    Bytes rest;
    const uint8_t *first; /* of all the data */
    int64_t line;
    bool final;
} Input;

typedef enum { GOOD, UNUSUAL_NUMBER, BAD, INCOMPLETE } Outcome;

typedef struct {
    int64_t cell;
    int places; /* in a double's fraction: that many, FEWEST_PLACES, or -1 for any */
    Output *valid;
    ColumnOutput values; /* numbers leave `offsets` at its first */
} Target;

INLINE bool is_at(Bytes rest, const Mark *mark) {
    size_t size = size_of(mark->text);
    if (rest.start == rest.end || *rest.start != (uint8_t)mark->first[0]) return false;
    if (!UNLIKELY(size != 1)) return true;
    return size && size <= size_of(rest) && !memcmp(rest.start, mark->text.start, size);
}

/* The size of the line break that comes next, or 0. */
INLINE size_t break_at(const Input *input, const Dialect *dialect) {
    const uint8_t *at = input->rest.start;
    if (at == input->rest.end || (*at != '\n' && *at != '\r')) return 0;
    size_t size = *at == '\r' && at + 1 < input->rest.end && at[1] == '\n' ? 2 : 1;
    if (!UNLIKELY(size_of(dialect->only_break))) return size;
    bool half_of_pair = *at == '\n' && at > input->first && at[-1] == '\r';
    return !half_of_pair && equal((Bytes){at, at + size}, dialect->only_break) ? size : 0;
}

INLINE bool at_line_end(const Input *input, const Dialect *dialect) {
    return !size_of(input->rest) || break_at(input, dialect);
}

INLINE bool at_field_end(const Input *input, const Dialect *dialect) {
    return is_at(input->rest, &dialect->delimiter) || at_line_end(input, dialect);
}

INLINE bool ends_field_after(Input input, size_t size, const Dialect *dialect) {
    input.rest.start += size;
    return at_field_end(&input, dialect);
}

INLINE void skip_spaces(Bytes *rest, const Dialect *dialect) {
    while (rest->start < rest->end && *rest->start == ' ' && !is_at(*rest, &dialect->delimiter))
        rest->start++;
}

INLINE void skip_line(Input *input, const Dialect *dialect) {
    while (!at_line_end(input, dialect)) input->rest.start++;
}

/* Moves the bytes before the next line break or mark from `rest` to `output`. */
INLINE void copy_ordinary(Output *output, Bytes *rest, Step one, Step other) {
    size_t count;
    do {
        Step bytes = first_step(*rest);
        count = count_ordinary(bytes, one, other);
        uint8_t *cursor = reserve(output, sizeof bytes);
        memcpy(cursor, &bytes, sizeof bytes);
        output->cursor = cursor + count;
        rest->start += count;
    } while (count == sizeof(Step));
}

INLINE void copy_unquoted(Output *output, Input *input, const Dialect *dialect) {
    for (;;) {
        copy_ordinary(output, &input->rest, dialect->delimiter.first, dialect->delimiter.first);
        if (at_field_end(input, dialect)) return;
        append_byte(output, *input->rest.start++);
    }
}

static int64_t count_characters(Bytes text) {
    if (!is_utf8(text)) return (int64_t)size_of(text);
    int64_t count = 0;
    for (; text.start < text.end; text.start++) count += (*text.start & 0xc0) != 0x80;
    return count;
}

/* From after the opening quote to the field's end. */
static __attribute__((noinline)) Outcome copy_quoted(Output *output, Input *input, const Dialect *dialect) {
    Bytes *rest = &input->rest;
    const Mark *quote = &dialect->quote, *escape = &dialect->escape;
    const uint8_t *start = rest->start;
    size_t before = written(output), quote_size = size_of(quote->text), size;
    int64_t added = 0; /* by `newline` */
    for (;;) {
        copy_ordinary(output, rest, quote->first, escape->first);
        if (rest->start - start > dialect->reach) return BAD;
        if (!size_of(*rest)) return input->final ? BAD : INCOMPLETE;
        Bytes taken = {rest->start, rest->start + 1};
        if (is_at(*rest, quote)) {
            bool doubled = is_at((Bytes){rest->start + quote_size, rest->end}, quote);
            if (UNLIKELY(dialect->takes_strays)) {
                doubled = doubled && !ends_field_after(*input, 2 * quote_size, dialect);
                if (!doubled && ends_field_after(*input, quote_size, dialect)) break;
            } else if (!doubled) {
                break;
            }
            taken.start += doubled ? quote_size : 0;
            taken.end = taken.start + quote_size;
        } else if (is_at(*rest, escape)) {
            Bytes after = {rest->start + size_of(escape->text), rest->end};
            const Mark *escaped = is_at(after, quote) ? quote : is_at(after, escape) ? escape : NULL;
            if (escaped) taken = (Bytes){after.start, after.start + size_of(escaped->text)};
        } else if ((size = break_at(input, dialect))) {
            taken = size_of(dialect->newline) ? dialect->newline : (Bytes){rest->start, rest->start + size};
            append_bytes(output, taken);
            added += (int64_t)size_of(taken) - (int64_t)size;
            rest->start += size;
            input->line++;
            continue;
        }
        append_bytes(output, taken);
        rest->start = taken.end;
    }
    Bytes text = {output->start + before, output->cursor};
    if (UNLIKELY((int64_t)size_of(text) - added > dialect->quoted_limit))
        if (count_characters(text) - added > dialect->quoted_limit) return BAD;
    rest->start += quote_size;
    skip_spaces(rest, dialect);
    return at_field_end(input, dialect) ? GOOD : BAD;
}

/* Adds to `number`, which may wrap, and returns how many digits there were. */
INLINE size_t take_digits(Bytes *text, uint64_t *number) {
    const uint8_t *start = text->start;
    for (; text->start < text->end && (uint8_t)(*text->start - '0') < 10; text->start++)
        *number = 10 * *number + (uint64_t)(*text->start - '0');
    return (size_t)(text->start - start);
}

INLINE bool parse_number(Bytes text, const Target *target, uint64_t *bits) {
    static const double POWERS[DBL_DIG] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                           1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    bool negative = size_of(text) && *text.start == '-';
    text.start += negative;
    const uint8_t *first = text.start;
    uint64_t digits = 0;
    size_t count = take_digits(&text, &digits), places = 0;
    if (!count || (count > 1 && *first == '0')) return false;
    if (target->cell == CELL_INT64) {
        *bits = negative ? -digits : digits;
        return !size_of(text) && count <= 19 && digits <= INT64_MAX;
    }
    if (size_of(text) && *text.start == '.') {
        text.start++;
        places = take_digits(&text, &digits);
    }
    if (size_of(text) || count + places > DBL_DIG) return false;
    if (target->places == FEWEST_PLACES && places > 1 && text.end[-1] == '0') return false;
    if (target->places > FEWEST_PLACES && places && (int)places != target->places) return false;
    double number = (double)(int64_t)digits / POWERS[places]; /* both are exact, so it rounds only once */
    *bits = double_bits(negative ? -number : number);
    return true;
}

INLINE Outcome add_number(const Target *target, Bytes text, bool null) {
    uint64_t bits = 0;
    bool usual = null || parse_number(text, target, &bits);
    append_byte(target->valid, !null);
    append(target->values.data, &bits, sizeof bits);
    return usual ? GOOD : UNUSUAL_NUMBER;
}

/* Ends the cell whose text begins at `before`. */
INLINE Outcome end_cell(const Target *target, size_t before, bool null) {
    Output *data = target->values.data;
    Bytes text = {data->start + before, data->cursor};
    if (null || target->cell != CELL_STRING) data->cursor = data->start + before;
    if (target->cell != CELL_STRING) return add_number(target, text, null);
    append_byte(target->valid, !null);
    end_slot(target->values);
    return GOOD;
}

/* The same for text that is still in the input. */
INLINE Outcome add_cell(const Target *target, Bytes text, const uint8_t *readable, bool null) {
    if (target->cell != CELL_STRING) return add_number(target, text, null);
    if (!null) append_short(target->values.data, text, readable);
    append_byte(target->valid, !null);
    end_slot(target->values);
    return GOOD;
}

INLINE bool is_null_text(Bytes text, bool quoted, const Dialect *dialect) {
    return equal(text, dialect->null) && (dialect->has_null || !quoted);
}

/* Adds a field's text to `data`. A broken field ends with the line on which it began. */
INLINE Outcome read_field(Output *data, Input *input, const Dialect *dialect, bool *null) {
    size_t before = written(data);
    if (UNLIKELY(dialect->trims)) skip_spaces(&input->rest, dialect);
    bool quoted = is_at(input->rest, &dialect->quote);
    if (quoted) {
        Input opening = *input;
        input->rest.start += size_of(dialect->quote.text);
        Outcome outcome = copy_quoted(data, input, dialect);
        if (UNLIKELY(outcome != GOOD)) {
            *input = opening;
            skip_line(input, dialect);
            return outcome;
        }
    } else {
        copy_unquoted(data, input, dialect);
        if (UNLIKELY(dialect->trims))
            while (written(data) > before && data->cursor[-1] == ' ') data->cursor--;
    }
    *null = is_null_text((Bytes){data->start + before, data->cursor}, quoted, dialect);
    return GOOD;
}

static bool is_usual(const Dialect *dialect) {
    return size_of(dialect->delimiter.text) == 1 && size_of(dialect->quote.text) == 1 &&
           !size_of(dialect->only_break) && !dialect->trims;
}

/* The delimiters and line breaks still to come in a stretch. Finding them together spares each field the
 * wait for the search of the one before. The end of the data counts as one. */
typedef struct {
    Bytes stretch;
    uint64_t bits;
} Stops;

INLINE Stops find_stops(Bytes rest, Step delimiter) {
    Stops stops = {rest, 0};
    for (size_t at = 0; at < STRETCH; at += sizeof(Step)) {
        Step bytes = first_step((Bytes){rest.start + Py_MIN(at, size_of(rest)), rest.end});
        stops.bits |= bits_of((Step)((bytes == '\n') | (bytes == '\r') | (bytes == delimiter))) << at;
    }
    return stops;
}

INLINE const uint8_t *next_stop(Stops *stops, Step delimiter) {
    while (!stops->bits)
        *stops = find_stops((Bytes){stops->stretch.start + STRETCH, stops->stretch.end}, delimiter);
    const uint8_t *stop = stops->stretch.start + __builtin_ctzll(stops->bits);
    stops->bits &= stops->bits - 1;
    return stop;
}

/* A short cut through the fields of a usual dialect that have no escape or line break within them.
 * Returns how many it read. It stops at the end of the last of those, or at the start if there are none. */
INLINE size_t read_simple_fields(const Target *targets, size_t width, Bytes *input, const Dialect *dialect,
                                 Outcome *outcome) {
    Bytes rest = *input;
    const uint8_t *done = rest.start, delimiter = *dialect->delimiter.text.start;
    const uint8_t quote = *dialect->quote.text.start;
    const Target *target = targets;
    Stops stops = find_stops(rest, dialect->delimiter.first);
    for (;; rest.start++) {
        bool quoted = size_of(rest) && *rest.start == quote;
        Bytes text = {rest.start + quoted, rest.start + quoted};
        if (quoted) {
            for (size_t count = sizeof(Step); count == sizeof(Step); text.end += count)
                count = count_ordinary(first_step((Bytes){text.end, rest.end}), dialect->quote.first,
                                       dialect->escape.first);
            rest.start = text.end;
            if (UNLIKELY(size_of(rest) < 2 || *rest.start != quote ||
                         (rest.start[1] != delimiter && rest.start[1] != '\n' && rest.start[1] != '\r') ||
                         (int64_t)size_of(text) > dialect->quoted_limit))
                break;
            rest.start++;
            while (next_stop(&stops, dialect->delimiter.first) < rest.start) continue;
        } else {
            rest.start = text.end = next_stop(&stops, dialect->delimiter.first);
        }
        if (UNLIKELY(add_cell(target, text, rest.end, is_null_text(text, quoted, dialect)) != GOOD))
            *outcome = UNUSUAL_NUMBER;
        done = rest.start;
        if (++target == targets + width || !size_of(rest) || *rest.start != delimiter) break;
    }
    input->start = done;
    return (size_t)(target - targets);
}

/* Stops at the record's end, and counts its fields. Those past the last column go to `spare`. */
static Outcome read_record(const Target *targets, size_t width, Output *spare, Input *input,
                           const Dialect *dialect, size_t *count) {
    Outcome outcome = GOOD;
    size_t at = is_usual(dialect) ? read_simple_fields(targets, width, &input->rest, dialect, &outcome) : 0;
    while (!at || !at_line_end(input, dialect)) {
        if (at) input->rest.start += size_of(dialect->delimiter.text);
        bool wanted = at < width, null;
        Output *data = wanted ? targets[at].values.data : spare;
        size_t before = written(data);
        Outcome field = read_field(data, input, dialect, &null);
        *count = ++at;
        if (field != GOOD) return field;
        if (!wanted) spare->cursor = spare->start;
        else if (end_cell(&targets[at - 1], before, null) != GOOD) outcome = UNUSUAL_NUMBER;
    }
    *count = at;
    if (UNLIKELY(at != width) && !(at < width ? dialect->fills_short : dialect->cuts_long)) return BAD;
    for (; at < width; at++) end_cell(&targets[at], written(targets[at].values.data), true);
    return outcome;
}

static void keep_rows(const Target *target, size_t rows) {
    Output *offsets = target->values.offsets, *data = target->values.data;
    target->valid->cursor = target->valid->start + rows;
    data->cursor = data->start + (target->cell == CELL_STRING ? 0 : 8 * rows);
    if (target->cell != CELL_STRING) return;
    int32_t end;
    memcpy(&end, offsets->start + 4 * rows, sizeof end);
    offsets->cursor = offsets->start + 4 * (rows + 1);
    data->cursor += end;
}

/* Growing once, by what the first rows suggest, spares copying. */
static void make_room(const Target *target, size_t times) {
    Output *outputs[] = {target->valid, target->values.offsets, target->values.data};
    for (size_t i = 0; i < 3; i++) reserve(outputs[i], written(outputs[i]) * (times + times / 16));
}

static Mark as_mark(Call *call, PyObject *object) {
    Bytes text = as_bytes(call, object);
    for (const uint8_t *byte = text.start; byte < text.end; byte++)
        require(*byte != '\n' && *byte != '\r', "a mark holds a line break");
    return (Mark){repeated(size_of(text) ? *text.start : '\n'), text};
}

static Dialect dialect_arguments(Call *call) {
    size_t mark_count, setting_count;
    PyObject **marks = as_items(call, next_argument(call), &mark_count), *null = next_argument(call);
    PyObject **settings = as_items(call, next_argument(call), &setting_count);
    require(mark_count == 6 && setting_count == 6, "expected six marks and six settings");
    Dialect dialect = {.has_null = null != Py_None};
    dialect.delimiter = as_mark(call, marks[0]);
    dialect.quote = as_mark(call, marks[1]);
    dialect.escape = as_mark(call, marks[2]);
    dialect.comment = as_mark(call, marks[3]);
    dialect.only_break = as_bytes(call, marks[4]);
    dialect.newline = as_bytes(call, marks[5]);
    dialect.null = dialect.has_null ? as_bytes(call, null) : LITERAL("");
    dialect.quoted_limit = as_integer(settings[0]);
    dialect.reach = as_integer(settings[1]);
    dialect.trims = as_integer(settings[2]);
    dialect.takes_strays = as_integer(settings[3]);
    dialect.fills_short = as_integer(settings[4]);
    dialect.cuts_long = as_integer(settings[5]);
    require(size_of(dialect.delimiter.text), "the delimiter is empty");
    return dialect;
}

static PyObject *give_fields(Call *call, const Target *targets, size_t count) {
    hold_gil(call);
    PyObject *fields = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; fields && i < count; i++) {
        Output *valid = targets[i].valid;
        if (!memchr(valid->start, 0, written(valid))) valid->cursor = valid->start;
        PyObject *field = Py_BuildValue("NN", give(call, valid), give_column(call, targets[i].values));
        if (field) PyList_SetItem(fields, (Py_ssize_t)i, field);
        else Py_CLEAR(fields);
    }
    return fields;
}

PyObject *kernel_from_csv(Call *call) {
    Bytes data = bytes_argument(call), cells = bytes_argument(call);
    const Dialect dialect = dialect_arguments(call);
    Input input = {data, data.start, 0, integer_argument(call)};
    int64_t patience = integer_argument(call);
    size_t count = size_of(cells), rows = 0;
    require(count, "there are no columns");
    Target *targets = allocate_zeroed(call, count, sizeof(Target));
    for (size_t i = 0; i < count; i++) {
        int64_t cell = cells.start[i] & 15;
        require(cell == CELL_INT64 || cell == CELL_DOUBLE || cell == CELL_STRING,
                "a field's cell is unknown");
        targets[i] = (Target){cell, (cells.start[i] >> 4) - 1, new_output(call, 0), new_column(call, 0, 0)};
    }
    Output *lines = new_output(call, 0), *left_out = new_output(call, 0), *spare = new_output(call, 0);
    release_gil(call, size_of(data));
    bool all_utf8 = is_utf8(data);
    for (; size_of(input.rest); input.rest.start += break_at(&input, &dialect), input.line++) {
        if (at_line_end(&input, &dialect) || is_at(input.rest, &dialect.comment)) {
            skip_line(&input, &dialect);
            continue;
        }
        Input before = input;
        size_t found;
        Outcome outcome = read_record(targets, count, spare, &input, &dialect, &found);
        Bytes text = {before.rest.start, input.rest.start};
        if (outcome == GOOD && (all_utf8 || is_utf8(text))) {
            append(lines, &before.line, sizeof before.line);
            if (++rows == SAMPLE_ROWS)
                for (size_t i = 0; i < count; i++)
                    make_room(&targets[i], size_of(data) / size_of((Bytes){data.start, text.end}));
            continue;
        }
        for (size_t i = 0; i < count; i++) keep_rows(&targets[i], rows);
        if (outcome == INCOMPLETE) {
            input = before;
            break;
        }
        if (outcome == UNUSUAL_NUMBER && patience-- <= 0) {
            hold_gil(call);
            return Py_NewRef(Py_None);
        }
        int64_t entry[] = {before.line, text.start - data.start, text.end - data.start, (int64_t)found};
        append(left_out, entry, sizeof entry);
    }
    PyObject *fields = give_fields(call, targets, count);
    if (!fields) return NULL;
    return Py_BuildValue("NNNLn", fields, give(call, lines), give(call, left_out), (long long)input.line,
                         (Py_ssize_t)(input.rest.start - data.start));
}
