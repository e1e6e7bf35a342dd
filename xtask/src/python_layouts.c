/* Prints a `name value` line for each row of the profiler's table of Python's offsets. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>

#define MINOR PY_MINOR_VERSION
#if MINOR >= 14
#include <internal/pycore_interpframe_structs.h>
#elif MINOR >= 11
#include <internal/pycore_frame.h>
#endif

#define AT(type, field) offsetof(type, field)
#define ROW(name, value) printf(#name " %zu\n", (size_t)(value))
#define ASSUME(fact) _Static_assert(fact, #fact)

/* From 3.13 a build says where these are, and they may move from one patch release to the next. */
#if MINOR >= 13
#define STATED(name, value, field) printf(#name " @%zu\n", AT(_Py_DebugOffsets, field))
#else
#define STATED(name, value, field) ROW(name, value)
#endif

ASSUME(AT(PyThreadState, prev) == 0 && AT(PyThreadState, next) == 8 && AT(PyThreadState, interp) == 16);
ASSUME(AT(PyObject, ob_type) == 8 && AT(PyVarObject, ob_size) == 16 && AT(PyTypeObject, tp_basicsize) == 32);
ASSUME(AT(PyASCIIObject, length) == 16 && AT(PyASCIIObject, hash) == 24 && AT(PyASCIIObject, state) == 32);
ASSUME(AT(PyBytesObject, ob_sval) == 32 && sizeof(PyCodeObject) <= 256);
#if MINOR >= 13
ASSUME(AT(_Py_DebugOffsets, version) == 8 && AT(_Py_DebugOffsets, free_threaded) == 16);
#endif

int main(void) {
    PyASCIIObject string = {.state = {.kind = 4, .compact = 1, .ascii = 1}};
    if (*(unsigned char *)&string.state != 0x70) return 1;

    ROW(minor, MINOR);
    STATED(runtime_interpreters, AT(_PyRuntimeState, interpreters.head), runtime_state.interpreters_head);
    STATED(interpreter_next, AT(PyInterpreterState, next), interpreter_state.next);
    STATED(thread_id, AT(PyThreadState, thread_id), thread_state.thread_id);
    ROW(code_file, AT(PyCodeObject, co_filename));
    ROW(code_first_line, AT(PyCodeObject, co_firstlineno));
    ROW(ascii_size, sizeof(PyASCIIObject));
    ROW(compact_size, sizeof(PyCompactUnicodeObject));
#if MINOR == 9
    ROW(code_lines, AT(PyCodeObject, co_lnotab));
#else
    ROW(code_lines, AT(PyCodeObject, co_linetable));
#endif
#if MINOR >= 10 && MINOR <= 12
    ROW(thread_cframe, AT(PyThreadState, cframe));
    ROW(cframe_previous, AT(typeof(*((PyThreadState *)0)->cframe), previous));
#endif

#if MINOR < 11
    ASSUME(AT(PyTupleObject, ob_item) == 24 && AT(PyDictObject, ma_keys) == 32);
    ROW(interpreter_threads, AT(PyInterpreterState, tstate_head));
    ROW(thread_frame, AT(PyThreadState, frame));
    ROW(frame_size, AT(PyFrameObject, f_lasti) + 8);
    ROW(frame_previous, AT(PyFrameObject, f_back));
    ROW(frame_code, AT(PyFrameObject, f_code));
    ROW(frame_position, AT(PyFrameObject, f_lasti));
    ROW(code_size, sizeof(PyCodeObject));
    ROW(code_name, AT(PyCodeObject, co_name));
    ROW(frame_generator, AT(PyFrameObject, f_gen));
    ROW(frame_locals, AT(PyFrameObject, f_localsplus));
    ROW(generator_name, AT(PyGenObject, gi_qualname));
    ROW(function_code, AT(PyFunctionObject, func_code));
    ROW(function_name, AT(PyFunctionObject, func_qualname));
    ROW(type_dict, AT(PyTypeObject, tp_dict));
    ROW(type_mro, AT(PyTypeObject, tp_mro));
#else
    typedef struct _PyInterpreterFrame Frame;
    ASSUME(FRAME_OWNED_BY_GENERATOR == 1 && FRAME_OWNED_BY_FRAME_OBJECT == 2 && AT(Frame, localsplus) <= 128);
    STATED(interpreter_threads, AT(PyInterpreterState, threads.head), interpreter_state.threads_head);
    STATED(thread_frame, AT(_PyCFrame, current_frame), thread_state.current_frame);
    ROW(frame_size, AT(Frame, localsplus));
    ROW(frame_previous, AT(Frame, previous));
    ROW(frame_owner, AT(Frame, owner));
    ROW(code_size, AT(PyCodeObject, co_code_adaptive));
    ROW(code_name, AT(PyCodeObject, co_qualname));
    ROW(code_first_traceable, AT(PyCodeObject, _co_firsttraceable));
#endif
#if MINOR == 11
    ASSUME(AT(Frame, is_entry) + 1 == AT(Frame, owner));
#endif
#if MINOR >= 13
    ROW(frame_code, AT(Frame, f_executable));
    ROW(frame_position, AT(Frame, instr_ptr));
#elif MINOR >= 11
    ROW(frame_code, AT(Frame, f_code));
    ROW(frame_position, AT(Frame, prev_instr));
#endif
}
