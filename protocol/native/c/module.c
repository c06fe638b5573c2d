#include "kernel.h"

#define WRAP(name, arity)                                                                                    \
    static PyObject *call_##name(PyObject *Py_UNUSED(module), PyObject *const *arguments,                    \
                                 Py_ssize_t count) {                                                         \
        return invoke(kernel_##name, arity, arguments, count);                                               \
    }
FUNCTIONS(WRAP)

#define LIST(name, arity) {#name, (PyCFunction)(void (*)(void))call_##name, METH_FASTCALL, NULL},
static PyMethodDef methods[] = {FUNCTIONS(LIST){0}};

static PyModuleDef module = {
    PyModuleDef_HEAD_INIT,
    .m_name = "protocol.native._compiled",
    .m_doc = "The kernel in C. See protocol.native.twin.",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__compiled(void) {
    return PyType_Ready(&BlockType) < 0 ? NULL : PyModule_Create(&module);
}
