/* Finding events in entries. */
#include "repeats.h"
#include "stream.h"

/* What stands in for an entry's nanoseconds when it has none. */
enum { TIME_NONE = -1, TIME_MARKER = -2, TIME_BAD = -3 };

typedef struct {
    int fault;
    int64_t time;
    Bytes record;
} Entry;

bool nests_within(Bytes *rest, int levels) {
    Head head = read_value(rest).head;
    if (is_container(head) && !levels) return false;
    for (uint64_t i = 0; i < head.children; i++)
        if (!nests_within(rest, levels - 1)) return false;
    return true;
}

INLINE int64_t read_time(Bytes raw) {
    Value value = read_value(&raw);
    if (value.head.type == ARRAY) { /* Fluent Bit's [time, metadata] */
        if (value.head.children != 2) return TIME_BAD;
        value = read_value(&raw);
    }
    if (value.head.type == EXT && value.head.size == 9 && value.payload.start[0] == 0) {
        int64_t seconds = (int64_t)big_endian(value.payload.start + 1, 4);
        int64_t nanoseconds = (int64_t)big_endian(value.payload.start + 5, 4);
        if (seconds >= TIME_END) return nanoseconds ? TIME_BAD : TIME_MARKER;
        return nanoseconds < SECOND ? seconds * SECOND + nanoseconds : TIME_BAD;
    }
    if (value.head.type == INTEGER) {
        uint64_t seconds = integer_bits(value);
        if (!seconds) return TIME_NONE; /* Fluentd's way to say "now". An EventTime of 0 is 1970. */
        return seconds < TIME_END ? (int64_t)seconds * SECOND : TIME_BAD;
    }
    if (value.head.type == FLOAT) {
        double time = float_value(value);
        if (!(time >= 0 && time < TIME_END)) return TIME_BAD;
        int64_t seconds = (int64_t)time, microseconds = (int64_t)((time - (double)seconds) * 1e6 + 0.5);
        int64_t nanoseconds = seconds * SECOND + microseconds * 1000;
        return nanoseconds < TIME_END * SECOND ? nanoseconds : TIME_BAD;
    }
    return value.head.type == NIL ? TIME_NONE : TIME_BAD;
}

/* What the entry before had. */
typedef struct {
    Bytes containers[REMEMBERED];
    Shape shape;
} Earlier;

/* As `try_skip` of one entry, but it compares a record's maps with those of the entry before. */
INLINE bool skip_entry(Bytes *rest, Earlier *earlier, size_t *containers, Repeats *repeats) {
    Value record;
    if (*rest->start != 0x92) return try_skip(rest, 1, containers);
    rest->start++, *containers += 2;
    if (!try_skip(rest, 1, containers) || !try_read(rest, &record)) return false;
    for (uint64_t left = record.head.children; left; left--) {
        if (left % 2 == 0 && rest->start < rest->end) {
            size_t size = short_key_size(&earlier->shape, left / 2, *rest->start);
            if (size && size < size_of(*rest)) rest->start += size, left--;
        }
        if (skip_short(rest)) continue;
        Bytes *previous = &earlier->containers[left / 2 % REMEMBERED];
        const uint8_t *before = previous->start;
        size_t walked = *containers;
        if (!try_skip_repeated(rest, previous, containers)) return false;
        if (repeats && previous->start != before && *containers == walked)
            write_repeat(repeats, *previous, before);
    }
    return true;
}

INLINE Entry read_entry(Bytes *rest, Earlier *earlier, Repeats *repeats) {
    Bytes entry = *rest;
    size_t containers = 0;
    if (!skip_entry(rest, earlier, &containers, repeats)) fail_to_read(*rest);
    entry.end = rest->start;
    if (is_too_deep(entry, containers)) FAIL_TOO_DEEP(MAX_DEPTH);
    Head head = read_value(&entry).head;
    if (head.type != ARRAY || head.children != 2) return (Entry){FAULT_SHAPE, TIME_BAD, entry};
    int64_t time = read_time(skip(&entry, 1));
    int fault = time == TIME_BAD ? FAULT_TIME : peek(entry).head.type != MAP ? FAULT_RECORD : NO_FAULT;
    return (Entry){fault, time, entry};
}

PyObject *kernel_check(Call *call) {
    Bytes rest = bytes_argument(call);
    Earlier earlier = {0};
    bool packs = integer_argument(call), whole_seconds = true;
    Repeats repeats = {new_output(call, 0), rest};
    Py_ssize_t count = 0;
    release_gil(call, size_of(rest));
    while (rest.start < rest.end) {
        int64_t time = read_entry(&rest, &earlier, packs ? &repeats : NULL).time;
        count += time != TIME_MARKER;
        if (whole_seconds && time > 0 && time % SECOND) whole_seconds = false;
    }
    end_repeats(&repeats);
    hold_gil(call);
    return Py_BuildValue("nNN", count, PyBool_FromLong(whole_seconds), give(call, repeats.block));
}

typedef long long BadEntry[4];

static PyObject *list_bad_entries(const Output *bad) {
    const BadEntry *entries = (const BadEntry *)bad->start;
    size_t count = written(bad) / sizeof(BadEntry);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = Py_BuildValue("LLLL", entries[i][0], entries[i][1], entries[i][2], entries[i][3]);
        if (item) PyList_SetItem(list, i, item);
        else Py_CLEAR(list);
    }
    return list;
}

typedef struct {
    Bytes entries, tag;
    int64_t arrived, index;
} Chunk;

static Chunk as_chunk(Call *call, PyObject *object) {
    size_t count;
    PyObject **parts = as_items(call, object, &count);
    require(count == 4, "a chunk has four parts");
    return (Chunk){as_bytes(call, parts[0]), as_bytes(call, parts[1]), as_integer(parts[2]),
                   as_integer(parts[3])};
}

PyObject *kernel_split(Call *call) {
    size_t chunk_count;
    PyObject **items = as_items(call, next_argument(call), &chunk_count);
    Chunk *chunk = allocate_zeroed(call, chunk_count, sizeof(Chunk));
    int64_t total = 0;
    for (size_t i = 0; i < chunk_count; i++)
        total += (int64_t)size_of((chunk[i] = as_chunk(call, items[i])).entries);
    int64_t first = integer_argument(call), position = first;
    require(first >= 0 && first <= total, "the position is outside the data");
    int64_t index = integer_argument(call);
    int64_t max_count = integer_argument(call), max_size = integer_argument(call);
    size_t size = (size_t)Py_MAX(0, Py_MIN(max_size, total - first)), guess = size / 128;
    Output *times = new_output(call, 8 * guess), *indexes = new_output(call, 8 * guess);
    Output *bad = new_output(call, 0);
    ColumnOutput tags = new_column(call, guess, size / 6), records = new_column(call, guess, size);
    release_gil(call, size);
    Earlier earlier = {0};
    int64_t chunk_end = (int64_t)size_of(chunk->entries);
    for (int64_t count = 0; position < total && count < max_count && position - first < max_size;) {
        while (position >= chunk_end) chunk_end += (int64_t)size_of((++chunk)->entries);
        Bytes rest = {chunk->entries.end - (chunk_end - position), chunk->entries.end};
        if (rest.start == chunk->entries.start) index = chunk->index;
        Entry entry = read_entry(&rest, &earlier, NULL);
        int64_t start = position;
        position = chunk_end - (int64_t)size_of(rest);
        if (entry.time == TIME_MARKER) continue;
        if (entry.fault) {
            BadEntry found = {index, start, position, entry.fault};
            append(bad, found, sizeof found);
        } else {
            append(times, entry.time == TIME_NONE ? &chunk->arrived : &entry.time, sizeof(int64_t));
            append(indexes, &index, sizeof index);
            append_bytes(tags.data, chunk->tag), end_slot(tags);
            append_bytes(records.data, entry.record), end_slot(records);
        }
        if (index == INT64_MAX) fail(PyExc_OverflowError, "the index is too large");
        index++;
        count++;
    }
    hold_gil(call);
    return Py_BuildValue("LLNNNNN", (long long)position, (long long)index, give_column(call, tags),
                         give(call, times), give(call, indexes), give_column(call, records),
                         list_bad_entries(bad));
}
