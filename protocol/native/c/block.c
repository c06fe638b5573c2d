/* The memory of outputs, and outputs once Python has them.
 *
 * Large blocks are mapped: in malloc's heap, small ones would settle in the holes that they leave, and it
 * would grow to twice what is used. Faulting a block's pages in costs as much as filling them, so the last
 * few are kept for the next outputs. The newest goes first, as it may be in the cache.
 */
#include "call.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#define FIRST_MODULE "protocol.native.kernel"
#define MAPPED_SIZE (256 << 10)
#define SPARE_COUNT 32
#define MAX_SPARES_SIZE (40 << 20)

typedef struct {
    PyObject ob_base;
    Output memory;
} Block;

static PyTypeObject *block_type;

/* Both modules use those of the FIRST_MODULE. */
static struct {
    atomic_flag in_use; /* nobody waits for it, so a fork cannot leave one stuck */
    size_t count, size;
    Output blocks[SPARE_COUNT]; /* the oldest first */
} own_spares = {ATOMIC_FLAG_INIT}, *spares = &own_spares;

static size_t capacity(Output memory) { return (size_t)(memory.limit - memory.start); }

static Output take_spare(size_t place) {
    Output spare = spares->blocks[place];
    memmove(spares->blocks + place, spares->blocks + place + 1, (--spares->count - place) * sizeof spare);
    spares->size -= capacity(spare);
    return spare;
}

/* Its start is NULL if memory has run out. */
static Output large_block(size_t size) {
    Output block = {0};
    if (!atomic_flag_test_and_set(&spares->in_use)) {
        for (size_t place = spares->count; !block.start && place--;)
            if (size <= capacity(spares->blocks[place]) && size >= capacity(spares->blocks[place]) / 2)
                block = take_spare(place);
        atomic_flag_clear(&spares->in_use);
    }
    if (block.start) return block;
    size = (size | SIZE_MAX >> (__builtin_clzl(size) + 3)) + 1; /* few sizes, so that spares fit */
    uint8_t *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? block : (Output){start, start, start + size};
}

void release_block(Output block) {
    if (capacity(block) < MAPPED_SIZE) return free(block.start);
    Output unwanted[SPARE_COUNT];
    size_t count = 0;
    if (capacity(block) > MAX_SPARES_SIZE / 2 || atomic_flag_test_and_set(&spares->in_use)) {
        unwanted[count++] = block;
    } else {
        while (spares->count == SPARE_COUNT || spares->size + capacity(block) > MAX_SPARES_SIZE)
            unwanted[count++] = take_spare(0);
        spares->blocks[spares->count++] = block;
        spares->size += capacity(block);
        atomic_flag_clear(&spares->in_use);
    }
    while (count--) munmap(unwanted[count].start, capacity(unwanted[count]));
}

void release_spares(void) {
    if (atomic_flag_test_and_set(&spares->in_use)) return;
    while (spares->count) {
        Output spare = take_spare(spares->count - 1);
        munmap(spare.start, capacity(spare));
    }
    atomic_flag_clear(&spares->in_use);
}

bool enlarge_block(Output *output, size_t size) {
    size_t used = written(output);
    Output block = size < MAPPED_SIZE ? (Output){realloc(output->start, size)} : large_block(size);
    if (!block.start) return false;
    if (size < MAPPED_SIZE) {
        block.limit = block.start + size;
    } else if (output->start) {
        memcpy(block.start, output->start, used);
        release_block(*output);
    }
    return *output = (Output){block.start, block.start + used, block.limit}, true;
}

static void block_free(PyObject *self) {
    release_block(((Block *)self)->memory);
    PyObject_Free(self);
    Py_DECREF((PyObject *)block_type);
}

static int block_buffer(PyObject *self, Py_buffer *view, int flags) {
    Output *memory = &((Block *)self)->memory;
    return PyBuffer_FillInfo(view, self, memory->start, (Py_ssize_t)written(memory), 1, flags);
}

static bool share_spares(void) {
    PyObject *first = PyImport_ImportModule(FIRST_MODULE), *capsule = NULL;
    if (first) capsule = PyObject_GetAttrString(first, "_spares");
    void *found = capsule ? PyCapsule_GetPointer(capsule, FIRST_MODULE) : NULL;
    Py_XDECREF(first);
    Py_XDECREF(capsule);
    return found && (spares = found);
}

static bool offer_spares(PyObject *module) {
    PyObject *capsule = PyCapsule_New(spares, FIRST_MODULE, NULL);
    int result = PyModule_AddObjectRef(module, "_spares", capsule);
    Py_XDECREF(capsule);
    return !result;
}

bool prepare_blocks(PyObject *module) {
    static PyType_Slot slots[] = {{Py_tp_dealloc, block_free}, {Py_bf_getbuffer, block_buffer}, {0}};
    static PyType_Spec spec = {"kernel.Block", sizeof(Block), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    if (!(block_type = (PyTypeObject *)PyType_FromSpec(&spec))) return false;
    return strcmp(PyModule_GetName(module), FIRST_MODULE) ? share_spares() : offer_spares(module);
}

PyObject *view_of_block(Output *output) {
    Block *block = PyObject_New(Block, block_type);
    if (!block) return NULL;
    block->memory = *output;
    *output = (Output){0};
    PyObject *view = PyMemoryView_FromObject((PyObject *)block);
    Py_DECREF((PyObject *)block);
    return view;
}
