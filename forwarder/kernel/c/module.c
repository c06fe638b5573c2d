#include "module.h"

// clang-format off
#define FUNCTIONS(X)                                                                                         \
    X(read, 6) X(rewrite, 6)                                                     /* paths.c */               \
    X(kinds, 2) X(numbers, 2) X(keys, 2) X(members, 3)                           /* records.c */             \
    X(contains, 3) X(between, 3) X(filled, 2) X(hashes, 2) X(first_bytes, 2)                                 \
    X(choose_events, 7) X(put_back, 5) X(runs, 3) X(have_one_shape, 2)           /* rows.c */                \
    X(rename, 4) X(rekey, 6) X(flatten, 5)                                       /* renaming.c */            \
    X(parse_json, 3) X(parse_logfmt, 2) X(parse_ltsv, 4) X(parse_csv, 4)         /* lines.c */               \
    X(link_pcre2, 1) X(compile_pattern, 3) X(extract, 5) X(replace, 6)           /* patterns.c */            \
    X(link_openssl, 1) X(digest, 5)                                              /* digests.c */             \
    X(to_json, 3) X(to_text, 2) X(join_json, 3)                                  /* printing.c */            \
    X(pack, 3) X(to_entries, 3)                                                  /* packing.c */             \
    X(join_lines, 9)                                                             /* joining.c */             \
    X(from_json, 1)                                                              /* parsing.c */             \
    X(from_csv, 7)                                                               /* csv_reading.c */         \
    X(to_csv, 5)                                                                 /* csv_writing.c */         \
    X(write_at, 4)                                                               /* writing.c */
// clang-format on

MODULE("forwarder.kernel", _loops)
