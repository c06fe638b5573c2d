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

#define MAPPED_SIZE (256 << 10)
#define SPARE_COUNT 24
#define MAX_SPARES_SIZE (40 << 20)

typedef struct {
    PyObject ob_base;
    Output memory;
} Block;

static PyTypeObject *block_type;
static Output spares[SPARE_COUNT]; /* the oldest first */
static size_t spare_count, spares_size;
static atomic_flag in_use = ATOMIC_FLAG_INIT; /* nobody waits for it, so a fork cannot leave one stuck */

static size_t capacity(Output memory) { return (size_t)(memory.limit - memory.start); }

static Output take_spare(size_t place) {
    Output spare = spares[place];
    memmove(spares + place, spares + place + 1, (--spare_count - place) * sizeof spare);
    spares_size -= capacity(spare);
    return spare;
}

/* Its start is NULL if memory has run out. */
static Output large_block(size_t size) {
    Output block = {0};
    if (!atomic_flag_test_and_set(&in_use)) {
        for (size_t place = spare_count; !block.start && place--;)
            if (size <= capacity(spares[place]) && size >= capacity(spares[place]) / 2) block = take_spare(place);
        atomic_flag_clear(&in_use);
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
    if (capacity(block) > MAX_SPARES_SIZE / 2 || atomic_flag_test_and_set(&in_use)) {
        unwanted[count++] = block;
    } else {
        while (spare_count == SPARE_COUNT || spares_size + capacity(block) > MAX_SPARES_SIZE)
            unwanted[count++] = take_spare(0);
        spares[spare_count++] = block;
        spares_size += capacity(block);
        atomic_flag_clear(&in_use);
    }
    while (count--) munmap(unwanted[count].start, capacity(unwanted[count]));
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

bool make_block_type(void) {
    static PyType_Slot slots[] = {{Py_tp_dealloc, block_free}, {Py_bf_getbuffer, block_buffer}, {0}};
    static PyType_Spec spec = {"kernel.Block", sizeof(Block), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return (block_type = (PyTypeObject *)PyType_FromSpec(&spec));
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
