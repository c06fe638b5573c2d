/* Writing to a file, if possible past the page cache.
 *
 * Filling the cache and emptying it again takes several times the CPU of a direct write. That needs whole
 * blocks from aligned memory, so the bytes are gathered in a stage, and those before the first whole block
 * and after the last go through the cache. The file is the same either way.
 */
#include "kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/vfs.h>
#endif

#define BLOCK 4096
#define STAGE_SIZE (2 << 20) /* a huge page */
#define STAGE_COUNT 4
#define WORTH_A_WRITE (64 << 10)

/* A virtual disk takes one piece of memory twice as fast as scattered pages. */
typedef struct {
    atomic_flag in_use;
    uint8_t *start;
} Stage;

typedef struct {
    Call *call;
    int descriptor;
    off_t offset;
    bool is_direct; /* until the file system refuses */
    uint8_t *stage; /* a byte's place in it is its offset in the file, modulo BLOCK */
    size_t staged;
} File;

static void leave_stage(void *stage) { atomic_flag_clear(&((Stage *)stage)->in_use); }

/* NULL if all are in use. */
static uint8_t *take_stage(Call *call) {
    static Stage stages[STAGE_COUNT];
    Stage *stage = stages;
    while (atomic_flag_test_and_set(&stage->in_use))
        if (++stage == stages + STAGE_COUNT) return NULL;
    owned(call, stage, leave_stage);
    if (!stage->start) {
        uint8_t *start =
            mmap(NULL, 2 * STAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) return NULL;
        stage->start = start + -(uintptr_t)start % STAGE_SIZE;
#ifdef __linux__
        madvise(stage->start, STAGE_SIZE, MADV_HUGEPAGE);
#endif
    }
    return stage->start;
}

/* Elsewhere a direct write is a round trip to a server, or only one more copy. */
static bool is_on_local_disk(int descriptor) {
#ifdef __linux__
    enum { EXT4 = 0xef53, XFS = 0x58465342 };
    struct statfs system;
    return !fstatfs(descriptor, &system) && (system.f_type == EXT4 || system.f_type == XFS);
#else
    return false;
#endif
}

static bool set_direct(const File *file, bool is_direct) {
#ifdef __linux__
    int flags = fcntl(file->descriptor, F_GETFL);
    return flags >= 0 && !fcntl(file->descriptor, F_SETFL, is_direct ? flags | O_DIRECT : flags & ~O_DIRECT);
#else
    return false;
#endif
}

static _Noreturn void fail_to_write(const File *file) {
    int error = errno;
    hold_gil(file->call);
    errno = error;
    PyErr_SetFromErrno(PyExc_OSError);
    fail(NULL, NULL);
}

static void write_cached(File *file, Bytes bytes) {
    while (size_of(bytes)) {
        ssize_t size = pwrite(file->descriptor, bytes.start, size_of(bytes), file->offset);
        if (size < 0 && errno != EINTR) fail_to_write(file);
        if (size > 0) bytes.start += size, file->offset += size;
    }
}

/* What it leaves is for the cache to take, which also tells why if the disk refuses it. */
static void write_blocks(File *file, Bytes *bytes) {
    size_t blocks = size_of(*bytes) / BLOCK;
    if (!blocks || !(file->is_direct = set_direct(file, true))) return;
    ssize_t size = pwrite(file->descriptor, bytes->start, blocks * BLOCK, file->offset);
    bool is_lost = size < 0 && errno == EIO;
    if (!set_direct(file, false) || is_lost) fail_to_write(file);
    if (size > 0) bytes->start += size, file->offset += size;
    file->is_direct = size > 0;
}

static void write_staged(File *file) {
    size_t skew = (size_t)(file->offset % BLOCK), head = Py_MIN(file->staged, (BLOCK - skew) % BLOCK);
    Bytes rest = {file->stage + skew, file->stage + skew + file->staged};
    if (file->is_direct) {
        write_cached(file, (Bytes){rest.start, rest.start + head});
        rest.start += head;
        write_blocks(file, &rest);
    }
    write_cached(file, rest);
    file->staged = 0;
}

PyObject *kernel_write_at(Call *call) {
    File file = {call, (int)integer_argument(call)};
    size_t count, size = 0;
    PyObject **items = as_items(call, next_argument(call), &count);
    require((file.offset = integer_argument(call)) >= 0, "the offset is negative");
    bool skips_cache = integer_argument(call);
    Bytes *parts = allocate_zeroed(call, count, sizeof(Bytes));
    for (size_t i = 0; i < count; i++) size += size_of(parts[i] = as_bytes(call, items[i]));
    size_t room = Py_MIN(size + BLOCK, STAGE_SIZE);
    release_gil(call, SIZE_MAX);
    file.is_direct = skips_cache && is_on_local_disk(file.descriptor) && (file.stage = take_stage(call));
    if (!file.is_direct) file.stage = new_output(call, room = Py_MIN(room, 4 * WORTH_A_WRITE))->start;
    for (Bytes *part = parts; part < parts + count; part++) {
        if (!file.is_direct && size_of(*part) >= WORTH_A_WRITE) {
            write_staged(&file), write_cached(&file, *part);
            continue;
        }
        while (size_of(*part)) {
            size_t place = (size_t)(file.offset % BLOCK) + file.staged;
            size_t taken = Py_MIN(size_of(*part), room - place);
            memcpy(file.stage + place, part->start, taken);
            part->start += taken, file.staged += taken;
            if (place + taken == room) write_staged(&file);
        }
    }
    write_staged(&file);
    hold_gil(call);
    return PyBool_FromLong(file.is_direct);
}
