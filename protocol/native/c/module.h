/* Makes a Python module of FUNCTIONS, a list of each function with its number of arguments. */
#pragma once

#include "call.h"

#define WRAP(name, arity)                                                                                    \
    Function kernel_##name;                                                                                  \
    static PyObject *call_##name(PyObject *Py_UNUSED(module), PyObject *const *arguments,                    \
                                 Py_ssize_t count) {                                                         \
        return invoke(kernel_##name, arity, arguments, count);                                               \
    }

#define LIST(name, arity) {#name, (PyCFunction)(void (*)(void))call_##name, METH_FASTCALL, NULL},

#define MODULE(package, name)                                                                                \
    FUNCTIONS(WRAP)                                                                                          \
    static PyMethodDef methods[] = {FUNCTIONS(LIST){0}};                                                     \
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = package "." #name, .m_size = -1,           \
                                 .m_methods = methods};                                                      \
    PyMODINIT_FUNC PyInit_##name(void) {                                                                     \
        PyObject *made = PyModule_Create(&module);                                                           \
        if (made && !prepare_blocks(made)) Py_CLEAR(made);                                                   \
        return made;                                                                                         \
    }
