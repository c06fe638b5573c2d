/* Choosing a column's rows a run at a time, and comparing neighbours. */
#include "kernel.h"

INLINE size_t end_of_run(Mask mask, size_t row, bool chosen) {
    while (row < mask.count && is_chosen(mask, row) == chosen) row++;
    return row;
}

INLINE void append_slots(ColumnOutput output, Column column, size_t first, size_t end) {
    if (first == end) return;
    require_same_length(end <= column.count);
    Bytes all = {slot(column, first).start, slot(column, end - 1).end};
    require(all.start <= all.end, "the offsets do not fit their data");
    uint32_t shift = (uint32_t)written(output.data) - (uint32_t)(all.start - column.data.start), offset;
    for (size_t row = first + 1; row < end; row++) {
        memcpy(&offset, column.offsets + 4 * row, 4), offset += shift;
        append(output.offsets, &offset, 4);
    }
    append_bytes(output.data, all);
    end_slot(output);
}

static ColumnOutput column_for_chosen(Call *call, Column column, Mask mask) {
    size_t size = 0;
    require_same_length(column.count == mask.count);
    for (size_t row = 0; row < mask.count; row++) size += is_chosen(mask, row) * size_of(slot(column, row));
    return new_column(call, mask.count, size);
}

PyObject *kernel_choose_events(Call *call) {
    Column tags = column_argument(call);
    Bytes times = bytes_argument(call), indexes = bytes_argument(call);
    Column records = column_argument(call);
    Mask mask = selection_argument(call, records.count);
    require_same_length(size_of(times) == 8 * mask.count && size_of(indexes) == 8 * mask.count);
    ColumnOutput new_tags = column_for_chosen(call, tags, mask);
    ColumnOutput new_records = column_for_chosen(call, records, mask);
    Output *new_times = new_output(call, size_of(times)), *new_indexes = new_output(call, size_of(indexes));
    release_gil(call, column_size(records));
    for (size_t end = 0, first; (first = end_of_run(mask, end, false)) < mask.count;) {
        end = end_of_run(mask, first, true);
        append_slots(new_tags, tags, first, end);
        append(new_times, times.start + 8 * first, 8 * (end - first));
        append(new_indexes, indexes.start + 8 * first, 8 * (end - first));
        append_slots(new_records, records, first, end);
    }
    return Py_BuildValue("NNNN", give_column(call, new_tags), give(call, new_times), give(call, new_indexes),
                         give_column(call, new_records));
}

PyObject *kernel_put_back(Call *call) {
    Column old = column_argument(call), new = column_argument(call);
    Mask mask = selection_argument(call, old.count);
    ColumnOutput both = new_column(call, mask.count, column_size(old) + column_size(new) / 4);
    release_gil(call, column_size(old));
    for (size_t end = 0, taken = 0; end < mask.count;) {
        size_t first = end_of_run(mask, end, false);
        append_slots(both, old, end, first);
        end = end_of_run(mask, first, true);
        append_slots(both, new, taken, taken + end - first);
        taken += end - first;
    }
    return give_column(call, both);
}

PyObject *kernel_runs(Call *call) {
    Column values = column_argument(call);
    int64_t most = integer_argument(call);
    PyObject *runs = owned(call, PyList_New(0), drop_object);
    for (size_t first = 0, end; first < values.count; first = end) {
        if (PyList_Size(runs) >= most) return Py_NewRef(Py_None);
        Bytes value = slot(values, first);
        for (end = first + 1; end < values.count && equal(slot(values, end), value);) end++;
        PyObject *run = Py_BuildValue("y#n", value.start, size_of(value), end - first);
        int result = run ? PyList_Append(runs, run) : -1;
        Py_XDECREF(run);
        if (result < 0) fail(NULL, NULL);
    }
    return Py_NewRef(runs);
}

INLINE uint8_t shape_of(uint8_t byte) { return (uint8_t)(byte - '0') < 10 ? '0' : byte; }

PyObject *kernel_have_one_shape(Call *call) {
    Column values = column_argument(call);
    if (!values.count) return Py_NewRef(Py_True);
    Bytes first = slot(values, 0);
    size_t width = size_of(first), size = column_size(values);
    uint8_t differs = 0;
    for (size_t row = 1; row < values.count; row++) differs |= size_of(slot(values, row)) != width;
    size = Py_MIN(size, (size_t)(values.data.end - first.start));
    for (size_t at = width; at < size; at++) /* a loop that the compiler turns into SIMD */
        differs |= shape_of(first.start[at]) ^ shape_of(first.start[at - width]);
    return PyBool_FromLong(!differs);
}
