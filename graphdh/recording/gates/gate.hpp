// A method that defers a call which it has seen before, without running any Python. See __init__.py.

#include <Python.h>
#include <structmember.h>

#include <cstdint>
#include <cstring>

namespace {

// The fields of a `Shortcut`.
enum { METHOD, FRAMES, OWNER, ARGUMENTS, KEYWORDS, ATTRIBUTES, CONTENTS, CALLS, SWAPS };

// The `ExpectedCalls` that were loaded last.
PyObject *expected, *shortcuts;
PyObject *waiting;  // The threads that wait for the recorder's lock. No call may overtake them.
std::int64_t *left;
unsigned long thread;

PyObject *learn;

// Owns a reference, or holds null.
struct Reference {
    PyObject *object;
    template <class T>
    Reference(T *owned) : object(reinterpret_cast<PyObject *>(owned)) {}
    Reference(const Reference &) = delete;
    ~Reference() { Py_XDECREF(object); }
    operator PyObject *() const { return object; }
};

PyObject *item(PyObject *tuple, Py_ssize_t index) { return PyTuple_GET_ITEM(tuple, index); }
Py_ssize_t size(PyObject *tuple) { return PyTuple_GET_SIZE(tuple); }

bool is_same(PyObject *a, PyObject *b) {
    if (a == b) return true;
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    if (PyFloat_Check(a)) {  // By bits: -0.0 is not 0.0.
        const double values[]{PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b)};
        return std::memcmp(values, values + 1, sizeof(double)) == 0;
    }
    const bool plain = PyLong_CheckExact(a) || PyUnicode_CheckExact(a);
    return plain && PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

bool are_same(PyObject *tuple, PyObject *const *values, Py_ssize_t count) {
    if (size(tuple) != count) return false;
    for (Py_ssize_t n = 0; n < count; ++n)
        if (!is_same(item(tuple, n), values[n])) return false;
    return true;
}

bool is_called_from(PyFrameObject *frame, PyObject *frames, Py_ssize_t depth = 0) {
    if (!frame || Reference(PyFrame_GetCode(frame)) != item(item(frames, depth), 0)) return false;
    if (PyFrame_GetLasti(frame) != PyLong_AsLong(item(item(frames, depth), 1))) return false;
    if (depth + 1 == size(frames)) return true;
    const Reference back = PyFrame_GetBack(frame);
    return is_called_from(reinterpret_cast<PyFrameObject *>(back.object), frames, depth + 1);
}

bool applies(PyObject *shortcut, PyObject *function, PyObject *const *values, Py_ssize_t count,
             PyObject *names) {
    const Py_ssize_t named = names ? size(names) : 0;
    if (item(shortcut, METHOD) != function || count == 0 ||
        !are_same(item(shortcut, ARGUMENTS), values + 1, count + named - 1) ||
        !are_same(item(shortcut, KEYWORDS), named ? &PyTuple_GET_ITEM(names, 0) : nullptr, named) ||
        reinterpret_cast<PyWeakReference *>(item(shortcut, OWNER))->wr_object != values[0] ||
        !is_called_from(PyEval_GetFrame(), item(shortcut, FRAMES)))
        return false;
    for (Py_ssize_t n = 0; n < size(item(shortcut, ATTRIBUTES)); ++n) {
        PyObject *check = item(item(shortcut, ATTRIBUTES), n);
        PyObject *object = item(check, 0) == Py_None ? values[0] : item(check, 0);
        const Reference value = PyObject_GetAttr(object, item(check, 1));
        if (!value || !is_same(value, item(check, 2))) return false;
    }
    for (Py_ssize_t n = 0; n < size(item(shortcut, CONTENTS)); ++n) {
        PyObject *check = item(item(shortcut, CONTENTS), n);
        const Py_buffer *now = PyMemoryView_GET_BUFFER(item(check, 0));
        if (std::memcmp(now->buf, PyBytes_AS_STRING(item(check, 1)), now->len) != 0) return false;
    }
    return true;
}

// Of a `Call.swaps`.
bool make_swap(PyObject *swap) {
    PyObject *table = item(swap, 0);
    const Reference first = PyObject_GetItem(table, item(swap, 1));
    const Reference second = first ? PyObject_GetItem(table, item(swap, 2)) : nullptr;
    return second && PyObject_SetItem(table, item(swap, 1), second) == 0 &&
           PyObject_SetItem(table, item(swap, 2), first) == 0;
}

PyObject *as_tuple(PyObject *const *values, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t n = 0; tuple && n < count; ++n)
        PyTuple_SET_ITEM(tuple, n, Py_NewRef(values[n]));
    return tuple;
}

struct Gate {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *function, *weak_references;
};

PyObject *call(PyObject *self, PyObject *const *values, size_t flags, PyObject *names) {
    PyObject *function = reinterpret_cast<Gate *>(self)->function;
    if (!expected || !*left || PyList_GET_SIZE(waiting) || thread != PyThread_get_thread_ident())
        return PyObject_Vectorcall(function, values, flags, names);

    // Any Python that runs from here on may unload the expected calls, or load others.
    const Reference own_expected = Py_NewRef(expected), load = Py_NewRef(shortcuts);
    const Py_ssize_t period = PyList_GET_SIZE(shortcuts), count = PyVectorcall_NARGS(flags);
    const std::int64_t before = *left;
    if (period == 0) return PyObject_Vectorcall(function, values, flags, names);
    const Py_ssize_t place = period - 1 - (before - 1) % period;
    const Reference shortcut = Py_NewRef(PyList_GET_ITEM(shortcuts, place));
    const auto is_loaded = [&] { return load == shortcuts && PyList_GET_SIZE(shortcuts); };

    if (PyTuple_Check(shortcut.object) && applies(shortcut, function, values, count, names)) {
        const long calls = PyLong_AsLong(item(shortcut, CALLS));
        if (is_loaded() && *left == before && calls <= before) {
            *left -= calls;
            for (Py_ssize_t n = 0; n < size(item(shortcut, SWAPS)); ++n)
                if (!make_swap(item(item(shortcut, SWAPS), n))) return nullptr;
            Py_RETURN_NONE;
        }
    }
    if (PyErr_Occurred()) return nullptr;

    const Reference result = PyObject_Vectorcall(function, values, flags, names);
    if (result == Py_None && shortcut == Py_None && is_loaded() && *left < before) {
        const Reference given = as_tuple(values, count + (names ? size(names) : 0));
        return given ? PyObject_CallFunction(learn, "OOLOOO", own_expected.object, load.object,
                                             static_cast<long long>(before), function,
                                             given.object, names ? names : Py_None)
                     : nullptr;
    }
    return Py_XNewRef(result.object);
}

PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *) {
    PyObject *function;
    if (!PyArg_ParseTuple(arguments, "O", &function)) return nullptr;
    Gate *gate = PyObject_New(Gate, type);
    if (gate)
        gate->call = call, gate->function = Py_NewRef(function), gate->weak_references = nullptr;
    return reinterpret_cast<PyObject *>(gate);
}

void destroy(PyObject *self) {
    const Reference type = Py_TYPE(self), function = reinterpret_cast<Gate *>(self)->function;
    PyObject_ClearWeakRefs(self);
    PyObject_Free(self);
}

PyObject *bind(PyObject *self, PyObject *instance, PyObject *) {
    if (instance && instance != Py_None) return PyMethod_New(self, instance);
    return Py_NewRef(reinterpret_cast<Gate *>(self)->function);
}

// To whoever inspects it, it is its function.
PyObject *attribute(PyObject *self, PyObject *name) {
    PyObject *function = reinterpret_cast<Gate *>(self)->function;
    if (PyUnicode_CompareWithASCIIString(name, "__wrapped__") == 0) return Py_NewRef(function);
    return PyObject_GetAttr(function, name);
}

}  // namespace

// Returns the class of the gates. `learner` is told of each call that was counted down in Python.
extern "C" PyObject *graphdh_gate_class(PyObject *learner) {
    static PyMemberDef members[]{
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(Gate, call), READONLY},
        {"__weaklistoffset__", T_PYSSIZET, offsetof(Gate, weak_references), READONLY},
        {}};
    static PyType_Slot slots[]{
        {Py_tp_new, (void *)create},
        {Py_tp_dealloc, (void *)destroy},
        {Py_tp_call, (void *)PyVectorcall_Call},
        {Py_tp_descr_get, (void *)bind},
        {Py_tp_getattro, (void *)attribute},
        {Py_tp_members, members},
        {}};
    static PyType_Spec spec{"graphdh.Gate", sizeof(Gate), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE |
                                Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
                            slots};
    learn = Py_NewRef(learner);
    return PyType_FromSpec(&spec);
}

// The other arguments are its own fields.
extern "C" void graphdh_follow(PyObject *loaded, PyObject *its_shortcuts, PyObject *its_waiting,
                               std::int64_t *its_left, unsigned long its_thread) {
    const Reference last_expected = expected, last_shortcuts = shortcuts, last_waiting = waiting;
    expected = Py_NewRef(loaded), shortcuts = Py_NewRef(its_shortcuts);
    waiting = Py_NewRef(its_waiting), left = its_left, thread = its_thread;
}
