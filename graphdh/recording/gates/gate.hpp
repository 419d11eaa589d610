// A method that defers a call which it has seen before, without running any Python. See __init__.py.

#include <Python.h>
#include <structmember.h>

#include <cstdint>
#include <cstring>

namespace {

// The fields of a `Shortcut`, of a `_Scalar` and of a `Load`.
enum { METHOD, FRAMES, ARGUMENTS, KEYWORDS, ATTRIBUTES, CONTENTS, CALLS, SWAPS };
enum { NAME, POSITION, VALUE, STREAM, INTEGERS };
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

PyObject *learn;
PyObject *scalars_name, *keywords_name, *count_name, *append_name;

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

// What a shortcut holds, or holds weakly. Null if that is gone.
PyObject *held(PyObject *kept) {
    if (!PyWeakref_CheckRefExact(kept)) return kept;
    PyObject *object = reinterpret_cast<PyWeakReference *>(kept)->wr_object;
    return object == Py_None || Py_REFCNT(object) == 0 ? nullptr : object;
}

bool is_held(PyObject *kept, PyObject *value) {
    PyObject *object = held(kept);
    return object && is_same(object, value);
}

bool are_same(PyObject *tuple, PyObject *const *values, Py_ssize_t count) {
    if (size(tuple) != count) return false;
    for (Py_ssize_t n = 0; n < count; ++n)
        if (item(tuple, n) != learn && !is_held(item(tuple, n), values[n])) return false;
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
    if (item(shortcut, METHOD) != function ||
        !are_same(item(shortcut, ARGUMENTS), values, count + named) ||
        !are_same(item(shortcut, KEYWORDS), named ? &PyTuple_GET_ITEM(names, 0) : nullptr, named) ||
        !is_called_from(PyEval_GetFrame(), item(shortcut, FRAMES)))
        return false;
    for (Py_ssize_t n = 0; n < size(item(shortcut, ATTRIBUTES)); ++n) {
        PyObject *check = item(item(shortcut, ATTRIBUTES), n);
        const Reference object = Py_XNewRef(held(item(check, 0)));
        const Reference value = object ? PyObject_GetAttr(object, item(check, 1)) : nullptr;
        if (!value || !is_held(item(check, 2), value)) return false;
    }
    for (Py_ssize_t n = 0; n < size(item(shortcut, CONTENTS)); ++n) {
        PyObject *check = item(item(shortcut, CONTENTS), n);
        const Py_buffer *now = PyMemoryView_GET_BUFFER(item(check, 0));
        if (std::memcmp(now->buf, PyBytes_AS_STRING(item(check, 1)), now->len) != 0) return false;
    }
    return true;
}

PyObject *value_of(PyObject *scalar, PyObject *const *values) {
    const Py_ssize_t position = PyLong_AsSsize_t(item(scalar, POSITION));
    return position < 0 ? item(scalar, VALUE) : values[position];
}

// Whether the kernel takes the value as it is.
bool fits(PyObject *scalar, PyObject *value) {
    PyObject *range = item(scalar, INTEGERS);
    if (range == Py_None) return PyFloat_Check(value);
    return PyLong_CheckExact(value) && PyObject_RichCompareBool(value, item(range, 0), Py_GE) &&
           PyObject_RichCompareBool(value, item(range, 1), Py_LT);
}

bool scalars_fit(PyObject *calls, PyObject *const *values) {
    for (Py_ssize_t call = 0; call < size(calls); ++call) {
        PyObject *scalars = item(item(calls, call), 1);
        for (Py_ssize_t n = 0; n < size(scalars); ++n)
            if (!fits(item(scalars, n), value_of(item(scalars, n), values))) return false;
    }
    return true;
}

// As `ScalarStream.set` does.
bool set_in_stream(PyObject *stream, Py_ssize_t index, PyObject *value) {
    if (PyObject_Length(stream) > index && PySequence_DelSlice(stream, index, PY_SSIZE_T_MAX) < 0)
        return false;
    const Py_ssize_t length = PyObject_Length(stream);
    const Reference last = length ? PySequence_GetItem(stream, length - 1) : Py_NewRef(value);
    for (Py_ssize_t n = length; last && n <= index; ++n) {
        PyObject *next = n < index ? last.object : value;
        if (!Reference(PyObject_CallMethodOneArg(stream, append_name, next))) return false;
    }
    return last;
}

// As `Call.assign` does, if a scalar differs. The call was taken `taken` times in this load.
bool assign(PyObject *call, PyObject *scalars, PyObject *const *values, Py_ssize_t taken) {
    const Reference last = PyObject_GetAttr(call, scalars_name);
    PyObject *changed = nullptr;
    for (Py_ssize_t n = 0; last && n < size(scalars); ++n) {
        PyObject *scalar = item(scalars, n), *value = value_of(scalar, values);
        PyObject *before = PyDict_GetItem(last, item(scalar, NAME));
        if (before && is_same(before, value)) continue;
        if (!changed) {
            const Reference copy = PyDict_Copy(last);
            if (!copy || PyObject_SetAttr(call, scalars_name, copy) < 0 ||
                PyObject_SetAttr(call, keywords_name, Py_None) < 0)
                return false;
            changed = copy;
        }
        const Reference count = PyObject_GetAttr(call, count_name);
        if (!count || PyDict_SetItem(changed, item(scalar, NAME), value) < 0 ||
            !set_in_stream(item(scalar, STREAM), PyLong_AsSsize_t(count) + taken, value))
            return false;
    }
    return last;
}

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
    scalars_name = PyUnicode_InternFromString("scalars");
    keywords_name = PyUnicode_InternFromString("keywords");
    count_name = PyUnicode_InternFromString("count");
    append_name = PyUnicode_InternFromString("append");
    return PyType_FromSpec(&spec);
}

// The other arguments are its own fields.
extern "C" void graphdh_follow(PyObject *loaded, PyObject *its_current, PyObject *its_waiting,
                               std::int64_t *its_left, unsigned long its_thread) {
    const Reference last_expected = expected, last_current = current, last_waiting = waiting;
    expected = Py_NewRef(loaded), current = Py_NewRef(its_current);
    waiting = Py_NewRef(its_waiting), left = its_left, thread = its_thread;
}
