#include "module.h"

PyObject *kernel_trim(Call *call) {
    release_gil(call, SIZE_MAX);
    release_spares();
    hold_gil(call);
    return Py_NewRef(Py_None);
}

#define FUNCTIONS(X)                                                                                         \
    X(scan, 3)                                                                                               \
    X(children, 1)                                                                                           \
    X(scan_json, 4) X(gather, 3) X(usual_chunk, 3) X(check, 2) X(split, 5) X(from_json, 1) X(trim, 0)

MODULE("protocol.native", kernel)
