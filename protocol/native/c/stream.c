/* Finding messages in a stream. */
#include "stream.h"

#define MAX_PENDING (INT64_C(1) << 60)
#define HEADS_UNDER_GIL (1 << 16)
#define USUAL_READ_SIZE (256u << 10)

typedef struct {
    Bytes tag;
    Output *entries;
} Run;

/* The data from the position in the next argument on. */
static Bytes rest_argument(Call *call, Bytes data) {
    int64_t position = integer_argument(call);
    require(position >= 0 && (uint64_t)position <= size_of(data), "the position is outside the data");
    return (Bytes){data.start + position, data.end};
}

PyObject *kernel_scan(Call *call) {
    Bytes data = bytes_argument(call);
    uint64_t position = (uint64_t)(rest_argument(call, data).start - data.start);
    int64_t pending = integer_argument(call);
    for (size_t heads = 0; pending > 0 && pending < MAX_PENDING && position < size_of(data); heads++) {
        /* The size says little here: a packed message of any size has a dozen heads. */
        if (UNLIKELY(heads == HEADS_UNDER_GIL)) release_gil(call, size_of(data) - position);
        Head head;
        if (!read_head(data.start + position, data.end, &head)) {
            if (data.start[position] == 0xc1) fail_to_read((Bytes){data.start + position, data.end});
            break;
        }
        position += head.length + head.size;
        pending += (int64_t)head.children - 1;
    }
    hold_gil(call);
    return Py_BuildValue("KL", (unsigned long long)position, (long long)pending);
}

PyObject *kernel_children(Call *call) {
    Bytes data = bytes_argument(call), rest = data;
    size_t count = (size_t)read_value(&rest).head.children;
    require(count <= size_of(rest), "a msgpack value is cut short");
    const uint8_t **bounds = allocate_zeroed(call, count + 1, sizeof *bounds);
    bounds[0] = rest.start;
    for (size_t i = 0; i < count; i++) {
        if (is_container(peek(rest).head)) release_gil(call, size_of(rest));
        bounds[i + 1] = skip(&rest, 1).end;
    }
    expect_end(rest);
    hold_gil(call);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        Head head = {0};
        read_head(bounds[i], bounds[i + 1], &head);
        Py_ssize_t start = bounds[i] - data.start, end = bounds[i + 1] - data.start;
        PyObject *item = Py_BuildValue("innn", head.type, start, start + head.length, end);
        if (item) PyList_SetItem(list, i, item);
        else Py_CLEAR(list);
    }
    return list;
}

PyObject *kernel_scan_json(Call *call) {
    enum { OUTSIDE, IN_STRING, ESCAPED };
    Bytes data = bytes_argument(call), rest = rest_argument(call, data);
    long long depth = integer_argument(call), state = integer_argument(call);
    while (rest.start < rest.end) {
        uint8_t byte = *rest.start++;
        if (state == ESCAPED) state = IN_STRING;
        else if (state == IN_STRING) state = byte == '"' ? OUTSIDE : byte == '\\' ? ESCAPED : IN_STRING;
        else if (byte == '"') state = IN_STRING;
        else if (byte == '[' || byte == '{') depth++;
        else if ((byte == ']' || byte == '}') && --depth <= 0) {
            depth = 0;
            break;
        }
    }
    return Py_BuildValue("nLL", rest.start - data.start, depth, state);
}

static bool asks_nothing(Bytes options) {
    Head head = read_value(&options).head;
    if (head.type != MAP) return head.type == NIL;
    for (uint64_t i = 0; i < head.children; i += 2) {
        Value key = read_value(&options);
        if (!is_text(key.head)) return false;
        Bytes value = skip(&options, 1);
        if (!equal(key.payload, LITERAL("size")) && !equal(key.payload, LITERAL("metadata")) &&
            !(equal(key.payload, LITERAL("fluent_signal")) && equal(value, LITERAL("\0"))))
            return false;
    }
    return true;
}

/* Takes `[tag, time, record, options?]` off `rest`, if it is whole and asks for nothing. */
INLINE bool read_single(Bytes *rest, Bytes *tag, Bytes *event) {
    const uint8_t *start = rest->start;
    if (start == rest->end || (*start != 0x93 && *start != 0x94)) return false;
    bool has_options = *rest->start++ == 0x94;
    Value name;
    if (!try_read(rest, &name) || !is_text(name.head) || name.head.size > MAX_TAG_SIZE) return false;
    Head time;
    if (!read_head(rest->start, rest->end, &time) || is_text(time) || time.type == ARRAY) return false;
    size_t containers = 1;
    if (!try_skip(rest, 2, &containers)) return false;
    *tag = name.payload;
    *event = (Bytes){tag->end, rest->start};
    if (has_options && !(try_skip(rest, 1, &containers) && asks_nothing((Bytes){event->end, rest->start})))
        return false;
    return !is_too_deep((Bytes){start, rest->start}, containers);
}

PyObject *kernel_gather(Call *call) {
    Bytes data = bytes_argument(call), rest = rest_argument(call, data), after = rest, tag, event;
    int64_t max_size = integer_argument(call);
    const uint8_t *first = rest.start;
    Run runs[MAX_GATHERED_TAGS];
    size_t count = 0, run = 0;
    while (read_single(&after, &tag, &event) && after.start - rest.start <= max_size) {
        if (!count || !equal(runs[run].tag, tag)) {
            for (run = 0; run < count && !equal(runs[run].tag, tag);) run++;
            if (run == MAX_GATHERED_TAGS) break;
            /* Most connections carry one tag, so the first gets room for a whole read. */
            size_t room = count ? 0 : Py_MIN(size_of(rest), USUAL_READ_SIZE);
            if (run == count) runs[count++] = (Run){tag, new_output(call, room)};
        }
        append_byte(runs[run].entries, 0x92);
        append_bytes(runs[run].entries, event);
        rest = after;
        release_gil(call, (size_t)(rest.start - first)); /* by work done: a run may end at any message */
    }
    hold_gil(call);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        tag = runs[i].tag;
        PyObject *item = Py_BuildValue("y#N", tag.start, tag.end - tag.start, give(call, runs[i].entries));
        if (item) PyList_SetItem(list, i, item);
        else Py_CLEAR(list);
    }
    return Py_BuildValue("nN", rest.start - data.start, list);
}

/* The options of agents' chunks. */
typedef struct {
    Bytes chunk, id;
    int64_t size;
    bool has_signal, says_text;
} Options;

/* False for any other option or value. */
static bool read_usual_options(Bytes *rest, Options *options) {
    Value map, key, value;
    if (!try_read(rest, &map) || map.head.type != MAP) return false;
    for (uint64_t left = map.head.children / 2; left; left--) {
        if (!try_read(rest, &key) || key.head.type != STR || !try_read(rest, &value)) return false;
        Bytes raw = {key.payload.end, rest->start};
        if (equal(key.payload, LITERAL("chunk")) && value.head.type == STR && value.head.size <= UINT8_MAX)
            options->chunk = raw, options->id = value.payload;
        else if (equal(key.payload, LITERAL("size")) && value.head.type == INTEGER &&
                 integer_bits(value) >> 63 == 0)
            options->size = (int64_t)integer_bits(value);
        else if (equal(key.payload, LITERAL("fluent_signal")) && value.head.code == 0)
            options->has_signal = true;
        else if (equal(key.payload, LITERAL("compressed")) && equal(raw, LITERAL("\xa4text")))
            options->says_text = true;
        else return false;
    }
    return true;
}

static PyObject *as_text(Bytes text) {
    return PyUnicode_DecodeUTF8((const char *)text.start, (Py_ssize_t)size_of(text), "replace");
}

static void set_option(PyObject *options, const char *name, PyObject *value) {
    int result = value ? PyDict_SetItemString(options, name, value) : -1;
    Py_XDECREF(value);
    if (result < 0) fail(NULL, NULL);
}

PyObject *kernel_usual_chunk(Call *call) {
    Bytes data = bytes_argument(call), rest = rest_argument(call, data);
    const uint8_t *start = rest.start;
    int64_t max_size = integer_argument(call);
    Value outer, tag, events;
    Options options = {.size = -1};
    bool is_usual = try_read(&rest, &outer) && (outer.head.code | 1) == 0x93 && try_read(&rest, &tag) &&
                    is_text(tag.head) && tag.head.size <= MAX_TAG_SIZE && try_read(&rest, &events);
    if (!is_usual) return Py_NewRef(Py_None);
    if (events.head.type == ARRAY) {
        release_gil(call, Py_MIN(size_of(rest), 256 * events.head.children));
        is_usual = try_skip(&rest, events.head.children, &(size_t){0});
        events.payload.end = rest.start;
        hold_gil(call);
    }
    /* What starts as an entry is neither compressed nor a single event's time. */
    is_usual &= (is_text(events.head) || events.head.type == ARRAY) && size_of(events.payload) &&
                *events.payload.start == 0x92 &&
                (outer.head.code == 0x92 || read_usual_options(&rest, &options));
    if (!is_usual || rest.start - start > max_size) return Py_NewRef(Py_None);
    PyObject *found = owned(call, PyDict_New(), drop_object);
    if (options.chunk.start) set_option(found, "chunk", as_text(options.id));
    if (options.size >= 0) set_option(found, "size", PyLong_FromLongLong(options.size));
    if (options.has_signal) set_option(found, "fluent_signal", PyLong_FromLong(0));
    if (options.says_text) set_option(found, "compressed", as_text(LITERAL("text")));
    return Py_BuildValue("nNnny#O", rest.start - data.start, as_text(tag.payload),
                         events.payload.start - data.start, events.payload.end - data.start,
                         options.chunk.start, size_of(options.chunk), found);
}
