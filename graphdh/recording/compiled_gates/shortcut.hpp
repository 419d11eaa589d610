// Whether a call is the one that a `Shortcut` stands for, and what any gate does for it then.
// This file, running.hpp and gate.hpp are compiled as one text, in that order.

#include <Python.h>
#include <structmember.h>
#if PY_VERSION_HEX < 0x030D0000
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE
#endif

#include <chrono>
#include <cstdint>
#include <cstring>

namespace {

// The fields of a `Shortcut` and of a `_Scalar`.
enum { METHOD, FRAMES, ARGUMENTS, KEYWORDS, ATTRIBUTES, CONTENTS, CALLS, SWAPS };
enum { NAME, POSITION, VALUE, STREAM, INTEGERS };

PyObject *learn;  // It also stands for any scalar.

// The string with this text, made once.
#define NAMED(text)                                                \
    ([] {                                                          \
        static PyObject *name = PyUnicode_InternFromString(#text); \
        return name;                                               \
    }())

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

void clear(PyObject *list) {
    if (PyList_GET_SIZE(list)) PyList_SetSlice(list, 0, PY_SSIZE_T_MAX, nullptr);
}

bool is_same(PyObject *a, PyObject *b) {
    if (a == b) return true;
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    if (PyFloat_Check(a)) {  // By bits: -0.0 is not 0.0.
        const double values[]{PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b)};
        return std::memcmp(values, values + 1, sizeof(double)) == 0;
    }
    if (PySlice_Check(a)) {
        const auto *x = reinterpret_cast<PySliceObject *>(a),
                   *y = reinterpret_cast<PySliceObject *>(b);
        return is_same(x->start, y->start) && is_same(x->stop, y->stop) &&
               is_same(x->step, y->step);
    }
    if (PyTuple_CheckExact(a)) {
        for (Py_ssize_t n = 0; size(a) == size(b) && n < size(a); ++n)
            if (!is_same(item(a, n), item(b, n))) return false;
        return size(a) == size(b);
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
    return object == value || (object && is_same(object, value));
}

bool are_same(PyObject *tuple, PyObject *const *values, Py_ssize_t count) {
    if (size(tuple) != count) return false;
    for (Py_ssize_t n = 0; n < count; ++n)
        if (item(tuple, n) != learn && !is_held(item(tuple, n), values[n])) return false;
    return true;
}

// A Python function that is running: at first, the one that has called the gate.
class Caller {
#if PY_VERSION_HEX < 0x030D0000
    // The public interface makes a frame object for each call of a function. That would double the
    // cost of a gate.
public:
    explicit operator bool() const { return frame_; }
    PyObject *code() const { return reinterpret_cast<PyObject *>(frame_->f_code); }
    long offset() const { return _PyInterpreterFrame_LASTI(frame_) * long{sizeof(_Py_CODEUNIT)}; }
    void go_out() { frame_ = begun(frame_->previous); }

private:
    static _PyInterpreterFrame *begun(_PyInterpreterFrame *frame) {
        while (frame && _PyFrame_IsIncomplete(frame)) frame = frame->previous;
        return frame;
    }

    _PyInterpreterFrame *frame_ = begun(PyThreadState_Get()->cframe->current_frame);
#else
    // A running function keeps its frame object and its code alive.
public:
    explicit operator bool() const { return frame_; }
    PyObject *code() const { return Reference(PyFrame_GetCode(frame_)).object; }
    long offset() const { return PyFrame_GetLasti(frame_); }
    void go_out() {
        frame_ = reinterpret_cast<PyFrameObject *>(Reference(PyFrame_GetBack(frame_)).object);
    }

private:
    PyFrameObject *frame_ = PyEval_GetFrame();
#endif
};

bool is_called_from(PyObject *frames) {
    Caller caller;
    for (Py_ssize_t n = 0; n < size(frames); ++n) {
        if (n) caller.go_out();
        if (!caller || caller.code() != item(item(frames, n), 0) ||
            caller.offset() != PyLong_AsLong(item(item(frames, n), 1)))
            return false;
    }
    return true;
}

bool applies(PyObject *shortcut, PyObject *function, PyObject *const *values, Py_ssize_t count,
             PyObject *names) {
    const Py_ssize_t named = names ? size(names) : 0;
    if (item(shortcut, METHOD) != function ||
        !are_same(item(shortcut, ARGUMENTS), values, count + named) ||
        !are_same(item(shortcut, KEYWORDS), named ? &PyTuple_GET_ITEM(names, 0) : nullptr, named) ||
        !is_called_from(item(shortcut, FRAMES)))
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
        if (!Reference(PyObject_CallMethodOneArg(stream, NAMED(append), next))) return false;
    }
    return last;
}

// As `Call.assign` does, if a scalar differs. The call was taken `taken` times in this load.
bool assign(PyObject *call, PyObject *scalars, PyObject *const *values, Py_ssize_t taken) {
    const Reference last = PyObject_GetAttr(call, NAMED(scalars));
    PyObject *changed = nullptr;
    for (Py_ssize_t n = 0; last && n < size(scalars); ++n) {
        PyObject *scalar = item(scalars, n), *value = value_of(scalar, values);
        PyObject *before = PyDict_GetItem(last, item(scalar, NAME));
        if (before && is_same(before, value)) continue;
        if (!changed) {
            const Reference copy = PyDict_Copy(last);
            if (!copy || PyObject_SetAttr(call, NAMED(scalars), copy) < 0 ||
                PyObject_SetAttr(call, NAMED(keywords), Py_None) < 0)
                return false;
            changed = copy;
        }
        const Reference count = PyObject_GetAttr(call, NAMED(count));
        if (!count || PyDict_SetItem(changed, item(scalar, NAME), value) < 0 ||
            !set_in_stream(item(scalar, STREAM), PyLong_AsSsize_t(count) + taken, value))
            return false;
    }
    return last;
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

}  // namespace
