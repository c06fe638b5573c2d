/* Reading and writing msgpack. Every read is checked against the end of its bytes. */
#pragma once

#include "call.h"

typedef enum { NIL, BOOLEAN, INTEGER, FLOAT, STR, BIN, EXT, ARRAY, MAP } Type;

typedef struct {
    Type type;
    uint8_t code;      /* the first byte */
    uint8_t length;    /* of the head itself */
    uint64_t size;     /* of the payload; an ext's starts with its code, and a container's is empty */
    uint64_t children; /* values that follow: a map's keys count too */
} Head;

/* A head whose payload is known to be there. */
typedef struct {
    Head head;
    Bytes payload;
} Value;

INLINE uint64_t big_endian(const uint8_t *bytes, size_t width) {
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++) number = number << 8 | bytes[i];
    return number;
}

/* False if the head is cut short, or starts with the unused byte 0xc1. */
INLINE bool read_head(const uint8_t *at, const uint8_t *end, Head *head) {
    if (UNLIKELY(at >= end)) return false;
    uint8_t code = *at;
    // clang-format off
#define FIXED(type, size, children) return *head = (Head){type, code, 1, size, children}, true
#define SIZED(type, width, size, children)                                                                   \
    {                                                                                                        \
        if (end - at <= width) return false;                                                                 \
        uint64_t n = big_endian(at + 1, width);                                                              \
        return *head = (Head){type, code, 1 + width, size, children}, true;                                  \
    }
    if (__builtin_expect((code & 0xe0) == 0xa0, 1)) FIXED(STR, code - 0xa0u, 0);
    if (code < 0x80 || code >= 0xe0) FIXED(INTEGER, 0, 0);
    if (code < 0x90) FIXED(MAP, 0, 2u * (code & 15));
    if (code < 0xa0) FIXED(ARRAY, 0, code & 15u);
    switch (code) {
    case 0xc0: FIXED(NIL, 0, 0);
    case 0xc2: case 0xc3: FIXED(BOOLEAN, 0, 0);
    case 0xc4: SIZED(BIN, 1, n, 0)
    case 0xc5: SIZED(BIN, 2, n, 0)
    case 0xc6: SIZED(BIN, 4, n, 0)
    case 0xc7: SIZED(EXT, 1, n + 1, 0)
    case 0xc8: SIZED(EXT, 2, n + 1, 0)
    case 0xc9: SIZED(EXT, 4, n + 1, 0)
    case 0xca: FIXED(FLOAT, 4, 0);
    case 0xcb: FIXED(FLOAT, 8, 0);
    case 0xcc ... 0xd3: FIXED(INTEGER, 1u << (code & 3), 0);
    case 0xd4 ... 0xd8: FIXED(EXT, 1 + (1u << (code - 0xd4)), 0);
    case 0xd9: SIZED(STR, 1, n, 0)
    case 0xda: SIZED(STR, 2, n, 0)
    case 0xdb: SIZED(STR, 4, n, 0)
    case 0xdc: SIZED(ARRAY, 2, 0, n)
    case 0xdd: SIZED(ARRAY, 4, 0, n)
    case 0xde: SIZED(MAP, 2, 0, 2 * n)
    case 0xdf: SIZED(MAP, 4, 0, 2 * n)
    default: return false;
    }
#undef FIXED
#undef SIZED
    // clang-format on
}

INLINE bool is_text(Head head) { return head.type == STR || head.type == BIN; }

INLINE bool is_container(Head head) { return head.type == ARRAY || head.type == MAP; }

/* Takes a head and its payload off the front of `rest`, which is left alone if they are not there. */
INLINE bool try_read(Bytes *rest, Value *value) {
    if (!read_head(rest->start, rest->end, &value->head)) return false;
    const uint8_t *start = rest->start + value->head.length;
    if (UNLIKELY(value->head.size > (size_t)(rest->end - start))) return false;
    rest->start = start + value->head.size;
    value->payload = (Bytes){start, rest->start};
    return true;
}

/* Passes over a short string or a number, which most values are. A table has no branch to mispredict
 * when a key's integers vary in width. */
INLINE bool skip_short(Bytes *rest) {
    // clang-format off
    static const uint8_t SIZES[256] = {
        [0 ... 0x7f] = 1, [0xe0 ... 0xff] = 1, [0xc0] = 1, [0xc2] = 1, 1, /* fixint, nil, boolean */
        [0xca] = 5, 9, [0xcc] = 2, 3, 5, 9, [0xd0] = 2, 3, 5, 9,          /* float, uint, int */
        [0xd4] = 3, 4, 6, 10, 18,                                         /* fixext */
    };
    // clang-format on
    if (UNLIKELY(rest->start >= rest->end)) return false;
    size_t code = *rest->start, size = code - 0xa0 + 1; /* if it is a fixstr */
    if (size - 1 >= 32 && !(size = SIZES[code])) return false;
    if (UNLIKELY(size > size_of(*rest))) return false;
    rest->start += size;
    return true;
}

/* Passes over `count` whole values, and adds the arrays and maps in them to `containers`. */
INLINE bool try_skip(Bytes *rest, uint64_t count, size_t *containers) {
    for (; count; count--) {
        if (__builtin_expect(skip_short(rest), 1)) continue;
        Value value;
        if (!try_read(rest, &value)) return false;
        count += value.head.children;
        *containers += is_container(value.head);
    }
    return true;
}

/* The heads that the keys of the last map had, by their places.
 *
 * Where a value starts depends on the head before it, and a walk mostly waits for that to be loaded. With a
 * size from here the processor goes on at once, and compares the head meanwhile. */
typedef struct {
    uint8_t codes[32], sizes[32];
} Shape;

/* The size of a fixstr with its head; or 0 for any other `code`. */
INLINE size_t short_key_size(Shape *shape, uint64_t place, uint8_t code) {
    place %= sizeof shape->codes;
    if (UNLIKELY(shape->codes[place] != code)) {
        shape->codes[place] = code;
        shape->sizes[place] = (code & 0xe0) == 0xa0 ? code - 0xa0 + 1 : 0;
    }
    return shape->sizes[place];
}

#define REMEMBERED 4 /* of a record's maps and arrays */

/* Passes over one value. Neighbouring records mostly repeat their metadata, and comparing it with the
 * `previous` is quicker than walking it. A repeat adds nothing to `containers`. */
INLINE bool try_skip_repeated(Bytes *rest, Bytes *previous, size_t *containers) {
    Bytes whole = *rest;
    Value value;
    if (!try_read(rest, &value)) return false;
    if (!is_container(value.head)) return true;
    size_t size = size_of(*previous);
    if (size && size <= size_of(whole) && !memcmp(whole.start, previous->start, size)) {
        rest->start = whole.start + size;
    } else {
        ++*containers;
        if (!try_skip(rest, value.head.children, containers)) return false;
    }
    return *previous = (Bytes){whole.start, rest->start}, true;
}

/* Says why nothing could be read from `rest`. */
static inline _Noreturn void fail_to_read(Bytes rest) {
    fail(PyExc_ValueError, size_of(rest) && *rest.start == 0xc1 ? "the byte 0xc1 starts no msgpack value"
                                                                : "a msgpack value is cut short");
}

INLINE Value read_value(Bytes *rest) {
    Value value;
    if (UNLIKELY(!try_read(rest, &value))) fail_to_read(*rest);
    return value;
}

INLINE Value peek(Bytes rest) { return read_value(&rest); }

/* Takes `count` whole values off the front of `rest`. */
INLINE Bytes skip(Bytes *rest, uint64_t count) {
    const uint8_t *start = rest->start;
    size_t containers = 0;
    if (UNLIKELY(!try_skip(rest, count, &containers))) fail_to_read(*rest);
    return (Bytes){start, rest->start};
}

INLINE void expect_end(Bytes rest) { require(rest.start == rest.end, "bytes follow a msgpack value"); }

/* The slot, which must hold exactly one value. */
INLINE Bytes whole(Bytes rest) {
    Bytes value = skip(&rest, 1);
    expect_end(rest);
    return value;
}

/* An integer's 64 bits; `is_negative` says how to take them. */
INLINE uint64_t integer_bits(Value value) {
    const uint8_t *bytes = value.payload.start;
    switch (value.head.code) {
    case 0xcc: return bytes[0];
    case 0xcd: return big_endian(bytes, 2);
    case 0xce: return big_endian(bytes, 4);
    case 0xcf:
    case 0xd3: return big_endian(bytes, 8);
    case 0xd0: return (uint64_t)(int8_t)bytes[0];
    case 0xd1: return (uint64_t)(int16_t)big_endian(bytes, 2);
    case 0xd2: return (uint64_t)(int32_t)big_endian(bytes, 4);
    default: return (uint64_t)(int8_t)value.head.code;
    }
}

INLINE bool is_negative(Value value) { return value.head.code != 0xcf && integer_bits(value) >> 63; }

typedef union {
    uint32_t bits;
    float number;
} Float32;

typedef union {
    uint64_t bits;
    double number;
} Float64;

INLINE double float_value(Value value) {
    if (value.head.code == 0xca) return (Float32){(uint32_t)big_endian(value.payload.start, 4)}.number;
    return (Float64){big_endian(value.payload.start, 8)}.number;
}

INLINE uint64_t double_bits(double number) { return (Float64){.number = number}.bits; }

INLINE void write_coded(Output *output, uint8_t code, uint64_t number, size_t width) {
    uint8_t *cursor = reserve(output, 1 + width);
    cursor[0] = code;
    for (size_t i = 0; i < width; i++) cursor[width - i] = (uint8_t)(number >> 8 * i);
    output->cursor = cursor + 1 + width;
}

INLINE void write_unsigned(Output *output, uint64_t number) {
    if (number < 0x80) append_byte(output, (uint8_t)number);
    else if (number <= UINT8_MAX) write_coded(output, 0xcc, number, 1);
    else if (number <= UINT16_MAX) write_coded(output, 0xcd, number, 2);
    else if (number <= UINT32_MAX) write_coded(output, 0xce, number, 4);
    else write_coded(output, 0xcf, number, 8);
}

INLINE void write_signed(Output *output, int64_t number) {
    if (number >= 0) write_unsigned(output, (uint64_t)number);
    else if (number >= -32) append_byte(output, (uint8_t)number);
    else if (number >= INT8_MIN) write_coded(output, 0xd0, (uint64_t)number, 1);
    else if (number >= INT16_MIN) write_coded(output, 0xd1, (uint64_t)number, 2);
    else if (number >= INT32_MIN) write_coded(output, 0xd2, (uint64_t)number, 4);
    else write_coded(output, 0xd3, (uint64_t)number, 8);
}

/* The shortest head of a str or bin of `n` bytes, an array of `n` items or a map of `n` pairs. */
INLINE void write_head(Output *output, Type type, uint64_t n) {
    uint8_t code16 = type == STR ? 0xda : type == BIN ? 0xc5 : type == ARRAY ? 0xdc : 0xde;
    if (type == STR && n < 32) append_byte(output, (uint8_t)(0xa0 + n));
    else if (type == ARRAY && n < 16) append_byte(output, (uint8_t)(0x90 + n));
    else if (type == MAP && n < 16) append_byte(output, (uint8_t)(0x80 + n));
    else if ((type == STR || type == BIN) && n <= UINT8_MAX) write_coded(output, code16 - 1, n, 1);
    else if (n <= UINT16_MAX) write_coded(output, code16, n, 2);
    else if (n <= UINT32_MAX) write_coded(output, code16 + 1, n, 4);
    else fail(PyExc_OverflowError, "a value is too large for msgpack");
}

INLINE void write_text(Output *output, Type type, Bytes text) {
    write_head(output, type, size_of(text));
    append_bytes(output, text);
}

/* For a value whose size is known only once it is written: leaves a byte for `close_head` to fill. */
INLINE size_t open_head(Output *output) {
    append_byte(output, 0);
    return written(output) - 1;
}

INLINE void close_head(Output *output, size_t opened, Type type, uint64_t n) {
    uint8_t bytes[5];
    Output head = {bytes, bytes, bytes + sizeof bytes};
    write_head(&head, type, n);
    size_t extra = written(&head) - 1;
    if (!extra) {
        output->start[opened] = bytes[0];
        return;
    }
    reserve(output, extra);
    memmove(output->start + opened + extra, output->start + opened, written(output) - opened);
    memcpy(output->start + opened, bytes, extra + 1);
    output->cursor += extra;
}
