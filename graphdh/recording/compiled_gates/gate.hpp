// A method that defers or runs a call which it has seen before, without Python. See __init__.py.

namespace {

// The fields of a `Load`.
enum { SHORTCUTS, COUNTS, LOADED };

// A shortcut that does not apply is learnt anew, once in so many times. A prime, so that each place
// of a lap gets its turn.
constexpr int FAILURES_TO_RELEARN = 61;
int failures;

// The `ExpectedCalls` that were loaded last, and the list that holds their load.
PyObject *expected, *current;
PyObject *waiting;  // The threads that wait for the recorder's lock. No call may overtake them.
std::int64_t *left;
unsigned long thread;

// For the calls of a shortcut, the first of which comes after `done` others of the load.
bool assign_all(PyObject *calls, PyObject *const *values, PyObject *load, Py_ssize_t done) {
    PyObject *counts = item(load, COUNTS);
    const Py_ssize_t period = PyList_GET_SIZE(counts);
    for (Py_ssize_t n = 0; n < size(calls); ++n, ++done) {
        PyObject *call = item(item(calls, n), 0), *scalars = item(item(calls, n), 1);
        if (!size(scalars)) continue;
        PyObject *count = PyList_GET_ITEM(counts, done % period);
        const Py_ssize_t earlier = PyLong_AsSsize_t(item(count, 0));
        const Py_ssize_t in_a_lap = PyLong_AsSsize_t(item(count, 1));
        if (!assign(call, scalars, values, done / period * in_a_lap + earlier)) return false;
    }
    return true;
}

struct Gate {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *function, *weak_references;
};

PyObject *call(PyObject *self, PyObject *const *values, size_t flags, PyObject *names) {
    PyObject *function = reinterpret_cast<Gate *>(self)->function;
    if (!expected || !*left) return run_or_learn(function, values, flags, names);
    if (PyList_GET_SIZE(waiting) || thread != PyThread_get_thread_ident())
        return PyObject_Vectorcall(function, values, flags, names);

    // Any Python that runs from here on may unload the expected calls, or load others.
    const Reference own_expected = Py_NewRef(expected);
    const Reference load = Py_NewRef(PyList_GET_ITEM(current, 0));
    if (load == Py_None) return PyObject_Vectorcall(function, values, flags, names);
    PyObject *shortcuts = item(load, SHORTCUTS);
    const Py_ssize_t period = PyList_GET_SIZE(shortcuts), count = PyVectorcall_NARGS(flags);
    const std::int64_t before = *left;
    const Py_ssize_t place = period - 1 - (before - 1) % period;
    const Reference shortcut = Py_NewRef(PyList_GET_ITEM(shortcuts, place));
    const auto is_loaded = [&] { return load == PyList_GET_ITEM(current, 0); };

    bool learns = shortcut == Py_None;
    if (PyTuple_Check(shortcut.object)) {
        PyObject *calls = item(shortcut, CALLS);
        if (!applies(shortcut, function, values, count, names) || !scalars_fit(calls, values)) {
            learns = (failures = (failures + 1) % FAILURES_TO_RELEARN) == 0;
        } else if (is_loaded() && *left == before && size(calls) <= before) {
            const Py_ssize_t done = PyLong_AsSsize_t(item(load, LOADED)) - before;
            if (!assign_all(calls, values, load, done)) return nullptr;
            *left -= size(calls);
            clear(lesson);
            for (Py_ssize_t n = 0; n < size(item(shortcut, SWAPS)); ++n)
                if (!make_swap(item(item(shortcut, SWAPS), n))) return nullptr;
            Py_RETURN_NONE;
        }
    }
    if (PyErr_Occurred()) return nullptr;

    const Reference result = PyObject_Vectorcall(function, values, flags, names);
    if (result == Py_None && learns && is_loaded() && *left < before) {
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

// Returns the class of the gates. `given` has `learn`, and then what running.hpp needs.
extern "C" PyObject *graphdh_gate_class(PyObject *given) {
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
    learn = item(Py_NewRef(given), 0);
    end_lesson = item(given, 1), entries = item(given, 2), lesson = item(given, 3);
    rolled_at_once = PyLong_AsSsize_t(item(given, 4));
    return PyType_FromSpec(&spec);
}

// The other arguments are its own fields.
extern "C" void graphdh_follow(PyObject *loaded, PyObject *its_current, PyObject *its_waiting,
                               std::int64_t *its_left, unsigned long its_thread) {
    const Reference last_expected = expected, last_current = current, last_waiting = waiting;
    expected = Py_NewRef(loaded), current = Py_NewRef(its_current);
    waiting = Py_NewRef(its_waiting), left = its_left, thread = its_thread;
}
