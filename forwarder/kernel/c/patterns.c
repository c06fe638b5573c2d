/* Regular expressions, by the system's PCRE2, which `../libraries.py` finds.
 *
 * PCRE2's match limit holds for each position where a match may start, so by itself it does not bound the
 * work on a text. A pattern is therefore compiled twice. The plain form is quick, and gets a low limit and
 * short texts only. Behind it stands a form that walks to the start itself, so that one limit covers all.
 */
#include "kernel.h"

/* From pcre2.h. */
#define OPTION_ANCHORED 0x80000000u
#define OPTION_NO_UTF_CHECK 0x40000000u
#define OPTION_NEVER_BACKSLASH_C 0x00100000u
#define OPTION_UTF 0x00080000u
#define OPTION_NO_AUTO_POSSESS 0x00004000u
#define JIT_COMPLETE 1
#define ERROR_NOMATCH (-1)
#define UNSET SIZE_MAX

#define QUICK_SIZE 4096
#define QUICK_STEPS 1000
#define STEPS 500000
#define STEPS_A_BYTE 50
#define MAX_STACK_SIZE (64 << 20)
#define CAPSULE "forwarder.kernel.pattern"

enum { UNMATCHED, MATCHED, TOO_COSTLY };
enum { REPLACE_NOTHING, REPLACE_TEXT, REPLACE_FIRST, REPLACE_ALL };

/* In the order of `../libraries.py`. */
static struct {
    void *(*compile)(const uint8_t *, size_t, uint32_t, int *, size_t *, void *);
    int (*jit_compile)(void *, uint32_t);
    void (*code_free)(void *);
    int (*get_error_message)(int, uint8_t *, size_t);
    int (*substring_number_from_name)(const void *, const uint8_t *);
    void *(*match_data_create_from_pattern)(const void *, void *);
    void (*match_data_free)(void *);
    size_t *(*get_ovector_pointer)(void *);
    uint32_t (*get_ovector_count)(void *);
    void *(*match_context_create)(void *);
    void (*match_context_free)(void *);
    int (*set_match_limit)(void *, uint32_t);
    void *(*jit_stack_create)(size_t, size_t, void *);
    void (*jit_stack_assign)(void *, void *, void *);
    void (*jit_stack_free)(void *);
    int (*match)(const void *, const uint8_t *, size_t, size_t, uint32_t, void *, void *);
} pcre2;

PyObject *kernel_link_pcre2(Call *call) { return link_functions(call, &pcre2, sizeof pcre2); }

typedef struct {
    void *quick, *bounded;
} Pattern;

static void free_pattern(PyObject *capsule) {
    Pattern *pattern = PyCapsule_GetPointer(capsule, CAPSULE);
    pcre2.code_free(pattern->quick);
    pcre2.code_free(pattern->bounded);
    PyMem_Free(pattern);
}

static void *compile(Bytes source, uint32_t options) {
    int error;
    size_t offset;
    void *code = pcre2.compile(source.start, size_of(source), options | OPTION_UTF | OPTION_NEVER_BACKSLASH_C,
                               &error, &offset, NULL);
    if (!code) {
        uint8_t message[256] = {0};
        pcre2.get_error_message(error, message, sizeof message - 1);
        PyErr_SetString(PyExc_ValueError, (char *)message);
        fail(NULL, NULL);
    }
    pcre2.jit_compile(code, JIT_COMPLETE); /* where the system forbids that, PCRE2 interprets */
    return code;
}

PyObject *kernel_compile_pattern(Call *call) {
    require(pcre2.compile, "PCRE2 is not linked");
    Bytes source = bytes_argument(call);
    uint32_t options = (uint32_t)integer_argument(call) & 0xffff;
    size_t count;
    PyObject **names = as_items(call, next_argument(call), &count);
    Pattern *pattern = PyMem_Calloc(1, sizeof(Pattern));
    PyObject *capsule = pattern ? PyCapsule_New(pattern, CAPSULE, free_pattern) : PyErr_NoMemory();
    if (!capsule) fail(NULL, NULL);
    owned(call, capsule, drop_object);
    pattern->quick = compile(source, options);
    Output *text = new_output(call, 0);
    append_bytes(text, LITERAL("(?s:.*?)\\K(?:"));
    append_bytes(text, source);
    append_bytes(text, LITERAL("\\E(?x)\n)")); /* ends a quotation or a comment that is still open */
    pattern->bounded = compile(contents(text), options | OPTION_ANCHORED | OPTION_NO_AUTO_POSSESS);
    Output *numbers = new_output(call, 0);
    for (size_t i = 0; i < count; i++) {
        text->cursor = text->start;
        append_bytes(text, as_bytes(call, names[i]));
        append_byte(text, 0);
        int32_t number = pcre2.substring_number_from_name(pattern->quick, text->start);
        append(numbers, &number, sizeof number);
    }
    void *match =
        owned(call, pcre2.match_data_create_from_pattern(pattern->quick, NULL), pcre2.match_data_free);
    return Py_BuildValue("OIN", capsule, pcre2.get_ovector_count(match) - 1, give(call, numbers));
}

/* Text, and then what the last of these groups that took part has matched. */
typedef struct {
    Bytes text;
    size_t *groups, count;
} Piece;

typedef struct {
    Call *call;
    const Pattern *pattern;
    void *match, *quick, *bounded;
    const size_t *bounds;
    Piece *pieces;
    size_t count;
} Search;

static Search search_arguments(Call *call) {
    Search search = {.call = call, .pattern = PyCapsule_GetPointer(next_argument(call), CAPSULE)};
    if (!search.pattern) fail(NULL, NULL);
    search.match =
        owned(call, pcre2.match_data_create_from_pattern(search.pattern->quick, NULL), pcre2.match_data_free);
    search.bounds = pcre2.get_ovector_pointer(search.match);
    search.quick = owned(call, pcre2.match_context_create(NULL), pcre2.match_context_free);
    pcre2.set_match_limit(search.quick, QUICK_STEPS);
    PyObject **items = as_items(call, next_argument(call), &search.count);
    search.pieces = allocate_zeroed(call, search.count, sizeof(Piece));
    for (Piece *piece = search.pieces; piece < search.pieces + search.count; piece++) {
        PyObject **parts = as_items(call, *items++, &piece->count);
        require(piece->count--, "a piece has no text");
        piece->text = as_bytes(call, *parts++);
        piece->groups = allocate_zeroed(call, piece->count, sizeof(size_t));
        for (size_t i = 0; i < piece->count; i++)
            require((piece->groups[i] = (size_t)as_integer(parts[i])) < pcre2.get_ovector_count(search.match),
                    "the pattern has no such group");
    }
    return search;
}

/* `text` is valid UTF-8, and `from` is where a character starts. */
static int find(Search *search, Bytes text, size_t from) {
    size_t size = size_of(text);
    int result = ERROR_NOMATCH - 1;
    if (size <= QUICK_SIZE)
        result = pcre2.match(search->pattern->quick, text.start, size, from, OPTION_NO_UTF_CHECK,
                             search->match, search->quick);
    if (UNLIKELY(result < ERROR_NOMATCH)) {
        if (!search->bounded) {
            search->bounded = owned(search->call, pcre2.match_context_create(NULL), pcre2.match_context_free);
            void *stack =
                pcre2.jit_stack_create(32 << 10, MAX_STACK_SIZE, NULL); /* NULL if there is no JIT */
            if (stack)
                pcre2.jit_stack_assign(search->bounded, NULL,
                                       owned(search->call, stack, pcre2.jit_stack_free));
        }
        pcre2.set_match_limit(search->bounded, (uint32_t)Py_MIN(STEPS + STEPS_A_BYTE * size, INT32_MAX));
        result = pcre2.match(search->pattern->bounded, text.start, size, from, OPTION_NO_UTF_CHECK,
                             search->match, search->bounded);
    }
    if (result < 0) return result == ERROR_NOMATCH ? UNMATCHED : TOO_COSTLY;
    /* With \K in a lookaround, a match could start before the search or after its own end. */
    return from <= search->bounds[0] && search->bounds[0] <= search->bounds[1] ? MATCHED : UNMATCHED;
}

INLINE bool captured(const Search *search, const Piece *piece, Bytes text, Bytes *found) {
    for (size_t i = piece->count; i--;) {
        const size_t *bounds = search->bounds + 2 * piece->groups[i];
        if (bounds[0] != UNSET && bounds[0] <= bounds[1] && bounds[1] <= size_of(text))
            return *found = (Bytes){text.start + bounds[0], text.start + bounds[1]}, true;
    }
    return false;
}

static int write_groups(Search *search, Output *output, Bytes text, int64_t Py_UNUSED(mode)) {
    int outcome = find(search, text, 0);
    if (outcome != MATCHED) return outcome;
    size_t pairs = 0;
    Bytes found;
    for (size_t i = 0; i < search->count; i++) pairs += captured(search, &search->pieces[i], text, &found);
    write_head(output, MAP, pairs);
    for (const Piece *piece = search->pieces; piece < search->pieces + search->count; piece++)
        if (captured(search, piece, text, &found))
            write_text(output, STR, piece->text), write_text(output, STR, found);
    return MATCHED;
}

static int write_replaced(Search *search, Output *output, Bytes text, int64_t mode) {
    size_t copied = 0, from = 0, before = written(output);
    int outcome = UNMATCHED, next;
    while (from <= size_of(text) && (next = find(search, text, from)) != UNMATCHED) {
        if ((outcome = next) == TOO_COSTLY || mode == REPLACE_NOTHING) break;
        if (mode != REPLACE_TEXT) append(output, text.start + copied, search->bounds[0] - copied);
        for (const Piece *piece = search->pieces; piece < search->pieces + search->count; piece++) {
            Bytes found;
            append_bytes(output, piece->text);
            if (captured(search, piece, text, &found)) append_bytes(output, found);
        }
        if (UNLIKELY(written(output) > INT32_MAX)) fail(PyExc_OverflowError, "a column passes 2 GiB");
        from = copied = search->bounds[1];
        if (mode != REPLACE_ALL) break;
        if (search->bounds[0] == from) /* after an empty match, go on from the next character */
            for (from++; from < size_of(text) && (text.start[from] & 0xc0) == 0x80;) from++;
    }
    if (outcome == TOO_COSTLY) output->cursor = output->start + before;
    else if (mode >= REPLACE_FIRST) append_bytes(output, (Bytes){text.start + copied, text.end});
    return outcome;
}

static PyObject *search_all(Call *call, int (*write)(Search *, Output *, Bytes, int64_t), bool has_mode) {
    Column texts = column_argument(call);
    Bytes valid = bytes_argument(call);
    require_same_length(!size_of(valid) || size_of(valid) == texts.count);
    Search search = search_arguments(call);
    int64_t mode = has_mode ? integer_argument(call) : REPLACE_ALL;
    Output *outcomes = new_output(call, texts.count);
    ColumnOutput results =
        new_column(call, texts.count, mode == REPLACE_NOTHING ? 0 : column_size(texts) * 3 / 2);
    /* A bad pattern takes long even on little text, and other threads must not wait for that. */
    release_gil(call, texts.count > 1 ? SIZE_MAX : column_size(texts));
    for (size_t row = 0; row < texts.count; row++) {
        Bytes text = slot(texts, row);
        bool searched =
            (!size_of(valid) || valid.start[row]) && (is_ascii(text, texts.data.end) || is_utf8(text));
        append_byte(outcomes, (uint8_t)(searched ? write(&search, results.data, text, mode) : UNMATCHED));
        end_slot(results);
    }
    return Py_BuildValue("NN", give(call, outcomes), give_column(call, results));
}

PyObject *kernel_extract(Call *call) { return search_all(call, write_groups, false); }

PyObject *kernel_replace(Call *call) { return search_all(call, write_replaced, true); }
