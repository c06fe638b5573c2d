/* Reading and rewriting a set of paths in one walk over each value.
 *
 * The paths come as a tree, and the walk enters only the maps and arrays that the tree names. All else is
 * passed over, and in a rewrite is copied a run at a time.
 */
#include "keys.h"

#define REMOVAL 0xc1 /* starts no msgpack value */

typedef struct Node {
    Bytes name;
    int64_t index;
    bool is_index, prunes;
    int64_t slot, merge; /* numbers of columns, or -1 */
    struct Node *children, *end, *others;
    size_t count;
    Names names;
    Bytes skipped[REMEMBERED];
    Shape shape;
    /* The state of the walk. A node is never entered from within itself. */
    uint64_t found_in; /* the last visit of a map that had this key */
    Bytes last;
    bool placed;
    Output *matches, *merged;
    Names merged_names;
    size_t distinct_merged; /* how many keys that table has, if none came twice */
} Node;

static int64_t read_integer(Bytes *rest) {
    Value value = read_value(rest);
    require(value.head.type == INTEGER, "the tree of paths is malformed");
    return (int64_t)integer_bits(value);
}

static void read_node(Call *call, Node *node, Bytes *rest, int64_t columns, int depth) {
    require(read_value(rest).head.code == 0x95 && depth <= MAX_PRINTED_DEPTH,
            "the tree of paths is malformed");
    node->slot = read_integer(rest);
    node->merge = read_integer(rest);
    require(node->slot < columns && node->merge < columns, "the tree of paths is malformed");
    node->prunes = read_integer(rest);
    if (peek(*rest).head.type == NIL) skip(rest, 1);
    else read_node(call, node->others = allocate_zeroed(call, 1, sizeof(Node)), rest, columns, depth + 1);
    node->count = open_record(rest);
    require(node->count <= size_of(*rest), "the tree of paths is malformed");
    if (!node->count && !node->others && node->merge < 0 && !node->prunes) return;
    node->children = allocate_zeroed(call, node->count, sizeof(Node));
    node->end = node->children + node->count;
    node->names = new_names(call);
    node->matches = new_output(call, 0);
    if (node->merge >= 0) node->merged = new_output(call, 0), node->merged_names = new_names(call);
    reset_names(&node->names, node->count);
    for (Node *child = node->children; child < node->end; child++) {
        if ((child->is_index = !is_text(peek(*rest).head))) child->index = read_integer(rest);
        else add_given_name(&node->names, child->name = read_value(rest).payload, child);
        read_node(call, child, rest, columns, depth + 1);
    }
}

static Node *as_tree(Call *call, Bytes encoded, size_t columns) {
    Node *root = allocate_zeroed(call, 1, sizeof(Node));
    read_node(call, root, &encoded, (int64_t)columns, 0);
    return root;
}

INLINE bool stands_at(const Node *node, uint64_t position, uint64_t count) {
    return node->is_index && position == (uint64_t)node->index + (node->index < 0 ? count : 0);
}

INLINE void pass_over(Bytes *rest, Bytes *previous) {
    if (!skip_short(rest) && !try_skip_repeated(rest, previous, &(size_t){0})) fail_to_read(*rest);
}

/* The hottest loop: passes over up to `count` pairs of a short key with none of the `marks` and a plain
 * value. Returns how many it passed. */
INLINE uint64_t pass_unnamed(Bytes *rest, uint64_t count, uint64_t marks, Shape *shape) {
    const uint8_t *at = rest->start, *end = rest->end;
    uint64_t passed = 0;
    for (; passed < count && at < end; passed++) {
        size_t size = short_key_size(shape, count - passed, *at);
        if (!size || size + 1 >= (size_t)(end - at)) break;
        Bytes value = {at + size, end};
        if (marks & mark_of((Bytes){at + 1, value.start})) break;
        if (!skip_short(&value)) {
            if (*value.start != 0xd9 || value.start[1] + 2u > size_of(value)) break;
            value.start += value.start[1] + 2;
        }
        at = value.start;
    }
    rest->start = at;
    return passed;
}

INLINE uint64_t marks_of(const Node *node) {
    return node->others || node->names.repairs ? UINT64_MAX : node->names.marks;
}

typedef struct {
    uint32_t start, size;
} Span;

typedef struct {
    const uint8_t *data;
    Span *spans; /* this row's, of the first slot */
    size_t rows;
    uint64_t visits;
} Reading;

static void forget(Reading *reading, const Node *node) {
    if (node->slot >= 0) reading->spans[(size_t)node->slot * reading->rows] = (Span){0};
    for (Node *child = node->children; child < node->end; child++) forget(reading, child);
}

static void read_members(Reading *reading, Node *node, Bytes *rest);

INLINE void read_at(Reading *reading, Node *node, Bytes *rest) {
    const uint8_t *start = rest->start;
    if (node->count) read_members(reading, node, rest);
    else pass_over(rest, node->skipped);
    if (node->slot >= 0)
        reading->spans[(size_t)node->slot * reading->rows] =
            (Span){(uint32_t)(start - reading->data), (uint32_t)(rest->start - start)};
}

static void read_members(Reading *reading, Node *node, Bytes *rest) {
    Head head = read_value(rest).head;
    uint64_t visit = ++reading->visits;
    uint64_t pairs = head.type == MAP ? head.children / 2 : 0, marks = marks_of(node);
    for (uint64_t i = 0; (i += pass_unnamed(rest, pairs - i, marks, &node->shape)) < pairs; i++) {
        Node *child = find_key(&node->names, read_key(rest));
        if (!child) {
            pass_over(rest, &node->skipped[i % REMEMBERED]);
            continue;
        }
        if (UNLIKELY(child->found_in == visit))
            forget(reading, child); /* of repeated keys, the last counts */
        child->found_in = visit;
        read_at(reading, child, rest);
    }
    for (uint64_t i = 0; head.type == ARRAY && i < head.children; i++) {
        Bytes item = skip(rest, 1);
        for (Node *child = node->children; child < node->end; child++)
            if (stands_at(child, i, head.children)) read_at(reading, child, &(Bytes){item.start, item.end});
    }
}

PyObject *kernel_read(Call *call) {
    Column values = column_argument(call);
    bool are_records = integer_argument(call);
    Bytes encoded = bytes_argument(call);
    size_t count, size = 0;
    PyObject **items = as_items(call, next_argument(call), &count);
    Mask rows = selection_argument(call, values.count);
    size_t *slots = allocate_zeroed(call, count, sizeof(size_t));
    for (size_t i = 0; i < count; i++)
        require((slots[i] = (size_t)as_integer(items[i])) < count, "no such slot");
    Node *root = as_tree(call, encoded, count);
    Span *spans = allocate_zeroed(call, count * values.count, sizeof(Span));
    release_gil(call, column_size(values));
    Reading reading = {values.data.start, spans, values.count, 0};
    for (size_t row = 0; row < values.count; row++, reading.spans++) {
        if (!is_chosen(rows, row)) continue;
        Bytes rest = slot(values, row);
        if (are_records) open_record(&(Bytes){rest.start, rest.end});
        if (size_of(rest)) read_at(&reading, root, &rest);
        expect_end(rest);
    }
    for (size_t i = 0; i < count * values.count; i++) size += spans[i].size;
    ColumnOutput found = new_column(call, count * values.count, size);
    for (size_t i = 0; i < count; i++) {
        for (Span *span = spans + slots[i] * values.count, *end = span + values.count; span < end; span++) {
            const uint8_t *start = values.data.start + span->start;
            append_short(found.data, (Bytes){start, start + span->size}, values.data.end);
            end_slot(found);
        }
    }
    return give_column(call, found);
}

typedef struct {
    Output *output;
    const Column *columns;
    size_t row;
    uint64_t visits;
    bool blocked;
} Rewrite;

/* A pair of a map that is merged in. */
typedef struct {
    Pair pair;
    bool placed;
} Merged;

/* A pair that may change. */
typedef struct {
    Pair pair;
    Node *node;
    Merged *merged;
} Match;

INLINE Bytes cell(const Rewrite *rewrite, int64_t number) {
    if (number < 0) return LITERAL("");
    Column column = rewrite->columns[number];
    return slot(column, column.count == 1 ? 0 : rewrite->row);
}

INLINE bool is_value(Bytes given) { return size_of(given) && *given.start != REMOVAL; }

static bool adds_within(const Rewrite *rewrite, const Node *node);

static bool adds(const Rewrite *rewrite, const Node *node) {
    return is_value(cell(rewrite, node->slot)) || adds_within(rewrite, node);
}

static bool adds_within(const Rewrite *rewrite, const Node *node) {
    for (Node *child = node->children; child < node->end; child++)
        if (adds(rewrite, child)) return true;
    return size_of(cell(rewrite, node->merge));
}

static bool rewrite_value(Rewrite *rewrite, Node *node, Bytes value);

/* Neighbouring maps mostly have the same keys, and then the table of those serves again. */
static bool refill_merged(Node *node, Bytes map) {
    Merged *pairs = (Merged *)node->merged->start;
    for (Merged *merged = pairs; merged < pairs + node->distinct_merged; merged++) {
        Pair pair = read_pair(&map);
        if (!equal(pair.key, merged->pair.key)) return false;
        *merged = (Merged){pair, false};
    }
    return expect_end(map), true;
}

/* Returns how many pairs there are. Of repeated keys the first gets the last value, and the rest are placed.
 */
static size_t collect_merged(Node *node, Bytes map) {
    if (!size_of(map)) return 0;
    size_t count = open_record(&map);
    if (count == node->distinct_merged && refill_merged(node, map)) return count;
    require(count <= size_of(map), "a msgpack value is cut short");
    Merged *pairs = (Merged *)reserve(node->merged, count * sizeof(Merged));
    reset_names(&node->merged_names, node->distinct_merged = count);
    for (Merged *merged = pairs; merged < pairs + count; merged++) {
        merged->pair = read_pair(&map);
        Merged *first = add_name(&node->merged_names, key_bytes(merged->pair), merged);
        first->pair.value = merged->pair.value;
        if ((merged->placed = first != merged)) node->distinct_merged = 0;
    }
    expect_end(map);
    return count;
}

static void find_matches(Node *node, Bytes rest, uint64_t pairs, uint64_t visit, bool merges) {
    node->matches->cursor = node->matches->start;
    uint64_t marks = marks_of(node) | (merges ? node->merged_names.marks : 0);
    for (uint64_t i = 0; (i += pass_unnamed(&rest, pairs - i, marks, &node->shape)) < pairs; i++) {
        Pair pair = read_key(&rest);
        pass_over(&rest, &node->skipped[i % REMEMBERED]);
        pair.value.end = rest.start;
        Match match = {pair, find_key(&node->names, pair),
                       merges ? find_text(&node->merged_names, key_bytes(pair)) : NULL};
        if (match.node)
            match.node->found_in = visit, match.node->last = pair.value, match.node->placed = false;
        if (match.node || match.merged || node->others) append(node->matches, &match, sizeof match);
    }
    expect_end(rest);
}

/* A key keeps the place where it first stands. Its repeats go, so that no value escapes a change. */
static bool rewrite_match(Rewrite *rewrite, Node *node, const Match *match) {
    if (match->merged) {
        if (match->merged->placed) return false;
        append_bytes(rewrite->output, match->merged->pair.value);
        return match->merged->placed = true;
    }
    if (!match->node) return rewrite_value(rewrite, node->others, match->pair.value);
    /* A key that is only selected does not change, so it keeps its repeats. */
    if (node->prunes && match->node->slot < 0 && !match->node->children)
        return rewrite_value(rewrite, match->node, match->pair.value);
    if (match->node->placed) return false;
    match->node->placed = true;
    return rewrite_value(rewrite, match->node, match->node->last);
}

/* `run` is yet to be written. It takes in what follows it directly. */
INLINE void extend_run(Output *output, Bytes *run, Bytes next) {
    if (next.start != run->end) append_bytes(output, *run), run->start = next.start;
    run->end = next.end;
}

static void rewrite_map(Rewrite *rewrite, Node *node, Bytes rest) {
    Output *output = rewrite->output;
    uint64_t pairs = open_record(&rest), visit = ++rewrite->visits;
    size_t merged_count = collect_merged(node, cell(rewrite, node->merge)), head = open_head(output);
    find_matches(node, rest, pairs, visit, merged_count);
    for (Match *match = (Match *)node->matches->start; match < (Match *)node->matches->cursor; match++) {
        append_bytes(output, (Bytes){rest.start, match->pair.key.end});
        rest.start = match->pair.value.end;
        if (!rewrite_match(rewrite, node, match)) output->cursor -= size_of(match->pair.key), pairs--;
    }
    for (size_t i = 0; i < merged_count; i++) {
        const Merged *merged = (Merged *)node->merged->start + i;
        if (merged->placed) continue;
        pairs++;
        extend_run(output, &rest, merged->pair.key);
        extend_run(output, &rest, merged->pair.value);
    }
    append_bytes(output, rest);
    for (Node *child = node->children; child < node->end; child++) {
        if (child->found_in == visit || !adds(rewrite, child)) continue;
        rewrite->blocked |= child->is_index;
        if (child->is_index || (merged_count && find_text(&node->merged_names, child->name))) continue;
        size_t before = written(output);
        write_text(output, STR, child->name);
        if (rewrite_value(rewrite, child, LITERAL(""))) pairs++;
        else output->cursor = output->start + before;
    }
    close_head(output, head, MAP, pairs);
}

static void rewrite_array(Rewrite *rewrite, Node *node, Bytes rest) {
    uint64_t count = read_value(&rest).head.children, kept = 0, visit = ++rewrite->visits;
    size_t head = open_head(rewrite->output);
    for (uint64_t i = 0; i < count; i++) {
        Node *chosen = node->others;
        for (Node *child = node->children; child < node->end; child++)
            if (stands_at(child, i, count)) (chosen = child)->found_in = visit;
        Bytes item = skip(&rest, 1);
        if (chosen) kept += rewrite_value(rewrite, chosen, item);
        else append_bytes(rewrite->output, item), kept++;
    }
    expect_end(rest);
    for (Node *child = node->children; child < node->end; child++)
        rewrite->blocked |= child->found_in != visit && adds(rewrite, child);
    rewrite->blocked |= size_of(cell(rewrite, node->merge)) > 0;
    close_head(rewrite->output, head, ARRAY, kept);
}

/* Writes what becomes of `value`, which is empty if absent. False if that is nothing. */
static bool rewrite_value(Rewrite *rewrite, Node *node, Bytes value) {
    Bytes given = cell(rewrite, node->slot);
    if (size_of(given)) value = is_value(given) ? whole(given) : LITERAL("");
    if (node->children) {
        Type type = size_of(value) ? peek(value).head.type : NIL;
        if (type == MAP) return rewrite_map(rewrite, node, value), true;
        if (type == ARRAY) return rewrite_array(rewrite, node, value), true;
        if (adds_within(rewrite, node)) {
            if (type == NIL) return rewrite_map(rewrite, node, LITERAL("\x80")), true;
            rewrite->blocked = true;
        }
        if (node->prunes) return false;
    }
    append_bytes(rewrite->output, value);
    return size_of(value);
}

PyObject *kernel_rewrite(Call *call) {
    Column values = column_argument(call);
    bool are_records = integer_argument(call);
    Bytes encoded = bytes_argument(call);
    size_t count, size = column_size(values);
    PyObject **items = as_items(call, next_argument(call), &count);
    Mask rows = selection_argument(call, values.count);
    Column *columns = allocate_zeroed(call, count / 2, sizeof(Column));
    for (size_t i = 0; i < count / 2; i++) {
        columns[i] = as_column(as_bytes(call, items[2 * i]), as_bytes(call, items[2 * i + 1]));
        require_same_length(columns[i].count == 1 || columns[i].count == values.count);
        size += column_size(columns[i]) * (columns[i].count == 1 ? values.count : 1);
    }
    Node *root = as_tree(call, encoded, count / 2);
    Output *blocked = new_output(call, values.count);
    ColumnOutput rewritten = new_column(call, values.count, size + 8 * (count / 2) * values.count);
    release_gil(call, size);
    Rewrite rewrite = {rewritten.data, columns, 0, 0, false};
    for (; rewrite.row < values.count; rewrite.row++, rewrite.blocked = false) {
        Bytes value = slot(values, rewrite.row);
        if (are_records) open_record(&(Bytes){value.start, value.end});
        if (is_chosen(rows, rewrite.row)) rewrite_value(&rewrite, root, value);
        else append_bytes(rewritten.data, value);
        append_byte(blocked, rewrite.blocked);
        end_slot(rewritten);
    }
    return Py_BuildValue("NN", give(call, blocked), give_column(call, rewritten));
}
