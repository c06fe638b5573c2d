/* JSON text as msgpack. */
#include "step.h"
#include "stream.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define HUGE_EXPONENT INT64_C(1000000000000000)

INLINE void expect(bool valid) { require(valid, "the text is not valid JSON"); }

INLINE bool accept(Bytes *rest, uint8_t byte) {
    bool found = rest->start < rest->end && *rest->start == byte;
    rest->start += found;
    return found;
}

INLINE bool accept_word(Bytes *rest, Bytes word) {
    bool found = size_of(*rest) >= size_of(word) && !memcmp(rest->start, word.start, size_of(word));
    if (found) rest->start += size_of(word);
    return found;
}

INLINE void skip_space(Bytes *rest) {
    if (rest->start < rest->end && *rest->start > ' ') return;
    while (accept(rest, ' ') || accept(rest, '\n') || accept(rest, '\t') || accept(rest, '\r')) {
    }
}

static Bytes read_digits(Bytes *rest) {
    const uint8_t *start = rest->start;
    while (rest->start < rest->end && *rest->start >= '0' && *rest->start <= '9') rest->start++;
    expect(rest->start > start);
    return (Bytes){start, rest->start};
}

/* Appends the digits to `number`; false if it overflows. */
static bool add_digits(uint64_t *number, Bytes digits) {
    for (const uint8_t *digit = digits.start; digit < digits.end; digit++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, *digit - '0', number))
            return false;
    return true;
}

static int64_t read_exponent(Bytes *rest) {
    bool negative = !accept(rest, '+') && accept(rest, '-');
    uint64_t size = 0;
    if (!add_digits(&size, read_digits(rest)) || size > HUGE_EXPONENT) size = HUGE_EXPONENT;
    return negative ? -(int64_t)size : (int64_t)size;
}

/* The digits of both parts times 10 ** exponent. Uses the room after the cursor of `scratch`. */
static double to_double(Output *scratch, Bytes integral, Bytes fraction, int64_t exponent) {
    static const double POWERS[] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    uint64_t digits = 0;
    if (exponent <= 0 && exponent >= -15 && add_digits(&digits, integral) && add_digits(&digits, fraction) &&
        digits >> 53 == 0)
        return (double)digits / POWERS[-exponent]; /* both are exact, so the quotient is rightly rounded */
    /* With no decimal point in the text, the locale has no say. */
    char *text = (char *)reserve(scratch, size_of(integral) + size_of(fraction) + 24);
    memcpy(text, integral.start, size_of(integral));
    memcpy(text + size_of(integral), fraction.start, size_of(fraction));
    snprintf(text + size_of(integral) + size_of(fraction), 24, "e%lld", (long long)exponent);
    return strtod(text, NULL);
}

static void write_digits(Output *output, Bytes digits) {
    write_coded(output, 0xc9, size_of(LITERAL(DIGITS_MARK)) - 1 + size_of(digits), 4);
    append_bytes(output, LITERAL(DIGITS_MARK));
    append_bytes(output, digits);
}

static void pack_number(Output *output, Bytes *rest, bool keeps_digits) {
    const uint8_t *start = rest->start;
    bool negative = accept(rest, '-');
    Bytes integral = read_digits(rest), fraction = {rest->start, rest->start};
    expect(*integral.start != '0' || size_of(integral) == 1);
    if (accept(rest, '.')) fraction = read_digits(rest);
    int64_t exponent = accept(rest, 'e') || accept(rest, 'E') ? read_exponent(rest) : 0;
    uint64_t size = 0;
    if (rest->start != integral.end) {
        if (keeps_digits) return write_digits(output, (Bytes){start, rest->start});
        double number = to_double(output, integral, fraction, exponent - (int64_t)size_of(fraction));
        if (isfinite(number)) {
            write_coded(output, 0xcb, double_bits(negative ? -number : number), 8);
            return;
        }
    } else if (add_digits(&size, integral) && (!negative || size <= UINT64_C(1) << 63)) {
        if (negative) write_signed(output, (int64_t)-size);
        else write_unsigned(output, size);
        return;
    }
    if (keeps_digits) write_digits(output, (Bytes){start, rest->start});
    else write_text(output, STR, (Bytes){start, rest->start});
}

static uint32_t read_code_unit(Bytes *rest) {
    expect(size_of(*rest) >= 4);
    uint32_t unit = 0;
    for (int i = 0; i < 4; i++) {
        uint32_t byte = *rest->start++, digit = byte - '0', letter = (byte | 0x20) - 'a';
        expect(digit < 10 || letter < 6);
        unit = unit << 4 | (digit < 10 ? digit : letter + 10);
    }
    return unit;
}

/* What follows a `\u`. Half of a surrogate pair becomes U+FFFD. */
static uint32_t read_code_point(Bytes *rest) {
    uint32_t first = read_code_unit(rest), second;
    if (first < 0xd800 || first > 0xdfff) return first;
    Bytes after = *rest;
    if (first >= 0xdc00 || !accept_word(&after, LITERAL("\\u"))) return 0xfffd;
    if ((second = read_code_unit(&after)) < 0xdc00 || second > 0xdfff) return 0xfffd;
    *rest = after;
    return 0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00);
}

static void write_utf8(Output *output, uint32_t point) {
    static const uint8_t LEADS[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    append_byte(output, (uint8_t)(LEADS[following] | point >> 6 * following));
    while (following--) append_byte(output, 0x80 | (point >> 6 * following & 0x3f));
}

/* Where the first control character, quote or backslash is. */
INLINE const uint8_t *end_of_plain(Bytes text) {
    for (; text.start < text.end; text.start += sizeof(Step)) {
        Step bytes = first_step(text);
        size_t plain =
            count_unmarked((Step)(((bytes & (int8_t)0xe0) == 0) | (bytes == '"') | (bytes == '\\')));
        if (plain < sizeof(Step) || size_of(text) == sizeof(Step)) return text.start + plain;
    }
    return text.end;
}

/* What follows an opening quote, if it has escapes. */
static void pack_escaped(Output *output, Bytes *rest) {
    static const char ESCAPED[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                      ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    size_t head = open_head(output);
    for (;;) {
        Bytes plain = {rest->start, end_of_plain(*rest)};
        append_bytes(output, plain);
        rest->start = plain.end;
        if (accept(rest, '"')) break;
        expect(accept(rest, '\\'));
        if (accept(rest, 'u')) {
            write_utf8(output, read_code_point(rest));
        } else {
            expect(rest->start < rest->end && ESCAPED[*rest->start]);
            append_byte(output, (uint8_t)ESCAPED[*rest->start++]);
        }
    }
    close_head(output, head, STR, written(output) - head - 1);
}

INLINE void pack_string(Output *output, Bytes *rest) {
    Bytes plain = {rest->start, end_of_plain(*rest)};
    if (UNLIKELY(plain.end == rest->end || *plain.end != '"')) return pack_escaped(output, rest);
    write_head(output, STR, size_of(plain));
    append_short(output, plain, rest->end);
    rest->start = plain.end + 1;
}

static void pack_value(Output *output, Bytes *rest, int depth, bool keeps_digits);

/* What follows an opening bracket or brace. */
static void pack_container(Output *output, Bytes *rest, Type type, int depth, bool keeps_digits) {
    if (depth >= MAX_DEPTH) FAIL_TOO_DEEP(MAX_DEPTH);
    size_t head = open_head(output);
    uint64_t count = 0;
    for (skip_space(rest); !accept(rest, type == MAP ? '}' : ']'); count++) {
        expect(!count || accept(rest, ','));
        if (type == MAP) {
            skip_space(rest);
            expect(accept(rest, '"'));
            pack_string(output, rest);
            skip_space(rest);
            expect(accept(rest, ':'));
        }
        pack_value(output, rest, depth + 1, keeps_digits);
    }
    close_head(output, head, type, count);
}

static void pack_value(Output *output, Bytes *rest, int depth, bool keeps_digits) {
    skip_space(rest);
    if (accept(rest, '"')) pack_string(output, rest);
    else if (accept(rest, '{')) pack_container(output, rest, MAP, depth, keeps_digits);
    else if (accept(rest, '[')) pack_container(output, rest, ARRAY, depth, keeps_digits);
    else if (accept_word(rest, LITERAL("null"))) append_byte(output, 0xc0);
    else if (accept_word(rest, LITERAL("false"))) append_byte(output, 0xc2);
    else if (accept_word(rest, LITERAL("true"))) append_byte(output, 0xc3);
    else pack_number(output, rest, keeps_digits);
    skip_space(rest);
}

void pack_json(Output *output, Bytes text, bool keeps_digits) {
    pack_value(output, &text, 0, keeps_digits);
    expect(text.start == text.end);
}

PyObject *kernel_from_json(Call *call) {
    Bytes text = bytes_argument(call);
    Output *output = new_output(call, size_of(text));
    release_gil(call, size_of(text));
    pack_json(output, text, false);
    return give(call, output);
}
