#include "call.h"

#include <setjmp.h>
#include <stdlib.h>

/* Taking the GIL back can cost a whole switch interval, which short work does not repay. */
#define BULK_SIZE (256 << 10)

/* One thing to let go of when the call ends: a borrowed buffer, an object, memory or a library's handle. */
typedef struct Resource {
    struct Resource *next;
    Py_buffer view;
    PyObject *object;
    Output output;
    void *handle;
    void (*release)(void *);
} Resource;

struct Call {
    PyObject *const *arguments;
    Resource *resources;
    PyThreadState *released;
    PyObject *error_type;
    const char *error_message;
    jmp_buf *escape;
};

static _Thread_local Call *current;

void fail(PyObject *type, const char *message) {
    current->error_type = type;
    current->error_message = message;
    longjmp(*current->escape, 1);
}

static _Noreturn void out_of_memory(void) { fail(PyExc_MemoryError, "out of memory"); }

/* A function of its own, so that nothing which changes before the jump is local to it. */
static __attribute__((noinline)) PyObject *attempt(Function *function, Call *call, jmp_buf *escape) {
    if (setjmp(*escape)) return NULL;
    return function(call);
}

PyObject *invoke(Function *function, Py_ssize_t arity, PyObject *const *arguments, Py_ssize_t count) {
    if (count != arity) return PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", arity, count);
    jmp_buf escape;
    Call call = {.arguments = arguments, .escape = &escape}, *outer = current;
    current = &call;
    PyObject *result = attempt(function, &call, &escape);
    current = outer;
    hold_gil(&call);
    for (Resource *resource = call.resources, *next; resource; resource = next) {
        next = resource->next;
        PyBuffer_Release(&resource->view);
        Py_XDECREF(resource->object);
        if (resource->release) resource->release(resource->handle);
        release_block(resource->output);
        free(resource);
    }
    if (call.error_type) PyErr_SetString(call.error_type, call.error_message);
    return result;
}

bool succeeds(Call *call, void (*work)(void *), void *context) {
    jmp_buf escape, *outer = call->escape;
    call->escape = &escape;
    if (!setjmp(escape)) work(context);
    call->escape = outer;
    PyObject *error = call->error_type;
    if (error == PyExc_MemoryError) out_of_memory();
    call->error_type = NULL;
    return !error;
}

void release_gil(Call *call, size_t size) {
    if (size > BULK_SIZE && !call->released) call->released = PyEval_SaveThread();
}

void hold_gil(Call *call) {
    if (call->released) PyEval_RestoreThread(call->released);
    call->released = NULL;
}

static Resource *new_resource(Call *call) {
    Resource *resource = malloc(sizeof *resource);
    if (!resource) out_of_memory();
    *resource = (Resource){.next = call->resources};
    return call->resources = resource;
}

void *owned(Call *call, void *handle, void (*release)(void *)) {
    if (!handle) out_of_memory();
    Resource *resource = new_resource(call);
    resource->release = release;
    return resource->handle = handle;
}

void drop_object(void *object) { Py_DecRef(object); }

PyObject *next_argument(Call *call) { return *call->arguments++; }

int64_t as_integer(PyObject *object) {
    long long value = PyLong_AsLongLong(object);
    if (value == -1 && PyErr_Occurred()) fail(NULL, NULL);
    return value;
}

Bytes as_bytes(Call *call, PyObject *object) {
    static const uint8_t nothing[1];
    Py_buffer *view = &new_resource(call)->view;
    if (PyObject_GetBuffer(object, view, PyBUF_SIMPLE) < 0) fail(NULL, NULL);
    const uint8_t *start = view->len ? view->buf : nothing; /* memcpy must not be given NULL */
    return (Bytes){start, start + view->len};
}

Column as_column(Bytes offsets, Bytes data) {
    require(size_of(offsets) && size_of(offsets) % 4 == 0, "the offsets do not fit their data");
    Column column = {offsets.start, size_of(offsets) / 4 - 1, data};
    int32_t descends = 0, bounds[2];
    for (size_t row = 0; row < column.count; row++) /* a loop that the compiler turns into SIMD */
        memcpy(&bounds[0], offsets.start + 4 * row, 4), memcpy(&bounds[1], offsets.start + 4 * row + 4, 4),
            descends |= bounds[0] > bounds[1];
    require(!descends, "the offsets do not fit their data");
    column_size(column); /* checks the first and the last */
    return column;
}

PyObject **as_items(Call *call, PyObject *sequence, size_t *count) {
    Resource *resource = new_resource(call);
    if (!(resource->object = PySequence_Tuple(sequence))) fail(NULL, NULL);
    *count = (size_t)PyTuple_Size(resource->object);
    PyObject **items = allocate_zeroed(call, *count, sizeof *items);
    for (size_t i = 0; i < *count; i++) items[i] = PyTuple_GetItem(resource->object, (Py_ssize_t)i);
    return items;
}

int64_t integer_argument(Call *call) { return as_integer(next_argument(call)); }

Bytes bytes_argument(Call *call) { return as_bytes(call, next_argument(call)); }

Column column_argument(Call *call) {
    Bytes offsets = bytes_argument(call);
    return as_column(offsets, bytes_argument(call));
}

void *allocate_zeroed(Call *call, size_t count, size_t size) {
    return owned(call, calloc(count + 1, size), free);
}

Output *new_output(Call *call, size_t expected_size) {
    Output *output = &new_resource(call)->output;
    if (!enlarge_block(output, expected_size + expected_size / 16 + 1)) out_of_memory();
    return output;
}

ColumnOutput new_column(Call *call, size_t expected_count, size_t expected_size) {
    if (expected_count > INT32_MAX) expected_count = INT32_MAX;
    if (expected_size > INT32_MAX) expected_size = INT32_MAX;
    ColumnOutput column = {new_output(call, 4 * expected_count + 4), new_output(call, expected_size)};
    end_slot(column);
    return column;
}

void grow(Output *output, size_t size) {
    size_t used = written(output);
    if (used > PY_SSIZE_T_MAX / 4 || size > PY_SSIZE_T_MAX / 4) out_of_memory();
    if (!enlarge_block(output, used + used / 2 + size)) out_of_memory();
}

PyObject *give(Call *call, Output *output) {
    hold_gil(call);
    return view_of_block(output);
}

PyObject *give_column(Call *call, ColumnOutput column) {
    return Py_BuildValue("NN", give(call, column.offsets), give(call, column.data));
}
