/* An LZ4 block whose only matches are the maps and arrays that a walk over entries finds repeated.
 *
 * It searches for nothing, so it costs little more than a copy of what is left. On container logs that is a
 * third, where LZ4's own search leaves an eighth and takes ten times as long.
 */
#pragma once

#include "call.h"

#define SHORTEST_REPEAT 32
#define FURTHEST_MATCH 0xffff
#define LAST_LITERALS 5 /* The format wants that many bytes after the last match. */

typedef struct {
    Output *block;
    Bytes unwritten;
} Repeats;

/* A length of 15 or more goes on after its token. */
INLINE void write_length(Output *block, size_t length) {
    if (length < 15) return;
    for (length -= 15; length >= 255; length -= 255) append_byte(block, 255);
    append_byte(block, (uint8_t)length);
}

INLINE void write_literals(Repeats *repeats, const uint8_t *end, size_t match_length) {
    Bytes literals = {repeats->unwritten.start, end};
    append_byte(repeats->block, (uint8_t)(Py_MIN(size_of(literals), 15) << 4 | Py_MIN(match_length, 15)));
    write_length(repeats->block, size_of(literals));
    append_bytes(repeats->block, literals);
}

/* `value` has the same bytes as those at `earlier`. */
INLINE void write_repeat(Repeats *repeats, Bytes value, const uint8_t *earlier) {
    size_t distance = (size_t)(value.start - earlier);
    if (size_of(value) < SHORTEST_REPEAT || distance > FURTHEST_MATCH) return;
    if (!written(repeats->block)) reserve(repeats->block, size_of(repeats->unwritten) / 3);
    value.end = Py_MIN(value.end, repeats->unwritten.end - LAST_LITERALS);
    write_literals(repeats, value.start, size_of(value) - 4);
    append(repeats->block, (uint8_t[]){(uint8_t)distance, (uint8_t)(distance >> 8)}, 2);
    write_length(repeats->block, size_of(value) - 4);
    repeats->unwritten.start = value.end;
}

/* With no match the block stays empty. */
INLINE void end_repeats(Repeats *repeats) {
    if (written(repeats->block)) write_literals(repeats, repeats->unwritten.end, 0);
}
