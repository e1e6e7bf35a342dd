/* A C extension that uses the CPU, and then calls back. */
#include <Python.h>

__attribute__((noipa)) void native_spin(void) {
    for (int i = 0; i < 1000000; i++) __asm__ volatile("");
}

PyObject *native_call(PyObject *module, PyObject *callback) {
    native_spin();
    return PyObject_CallNoArgs(callback);
}

static PyMethodDef methods[] = {{"call", native_call, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
