// Runs a call at once and logs it, as the end of `Recorder.submit` does. See running.py.

namespace {

// The fields of an `_Entry`, of its `_Surroundings` and of its `Lending`, and the places in
// `Runner.accounts`.
enum { SHORTCUT, SURROUNDINGS, GAIN, PASSED, IS_ACCESS, LENDING };
enum {
    ACCOUNTS,
    LOCK,
    IS_HELD,
    ACQUIRE,
    RELEASE,
    WAITING_THREADS,
    PENDING_HANDLERS,
    RUN_HANDLERS,
    LOG,
    RECENT,
    EXECUTION,
    ACTIONS,
    BRIEF,
    TAKEN,
    WHOLES,
    LEASES,
    HELD
};
enum { NAMES, ARRAY_NAME, LEASE_ARGUMENTS, EDGE, IS_WHOLE, PREPARE };
enum { BUDGET, FULL_BUDGET, BEGUN, IN_STRETCH, CALLS_RUN, SECONDS };

constexpr Py_ssize_t MOST_CALLS = 16, MOST_TAKEN = 8;

PyObject *end_lesson, *entries, *lesson;
Py_ssize_t rolled_at_once;

// The functions below that return an object give null both when they decline, with all left to the
// method, and when an error is set.

// As `Execution.bind` finds it. Null if it is not bound yet.
PyObject *action_of(PyObject *call, PyObject *actions) {
    const Reference named = PyObject_GetAttr(call, NAMED(named));
    if (!named) return nullptr;
    Reference key = Py_NewRef(call);
    for (Py_ssize_t n = 0; key && n < size(named); ++n) {
        PyObject *memory = PyDict_GetItem(item(item(named, n), 0), item(item(named, n), 1));
        const Reference identity = memory ? PyObject_GetAttr(memory, NAMED(identity)) : nullptr;
        const Reference shorter = key.object;
        key.object = identity ? PyTuple_Pack(2, shorter.object, identity.object) : nullptr;
    }
    return key ? PyDict_GetItem(actions, key) : nullptr;
}

// The call's scalars, and its index lists.
PyObject *keywords_for(PyObject *scalars, PyObject *passed) {
    if (!size(passed)) return Py_NewRef(scalars);
    const Reference keywords = PyDict_Copy(scalars);
    for (Py_ssize_t n = 0; keywords && n < size(passed); ++n)
        if (PyDict_SetItem(keywords, item(item(passed, n), 0), held(item(item(passed, n), 1))) < 0)
            return nullptr;
    return Py_XNewRef(keywords.object);
}

// As `Execution.run` does. A call without an action is only told to the journal.
bool perform(PyObject *call, PyObject *action, PyObject *passed, PyObject *around,
             double &seconds) {
    const Reference scalars = PyObject_GetAttr(call, NAMED(scalars));
    const Reference journal = PyObject_GetAttr(item(around, EXECUTION), NAMED(journal));
    if (!scalars || !journal) return false;
    if (journal != Py_None && !Reference(PyObject_CallMethodObjArgs(journal, NAMED(before), call,
                                                                    scalars.object, nullptr)))
        return false;
    if (!action) return true;
    const Reference keywords = keywords_for(scalars, passed), none = PyTuple_New(0);
    const auto start = std::chrono::steady_clock::now();
    const Reference result = keywords ? PyObject_Call(action, none, keywords) : nullptr;
    seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return result;
}

// As `CallLog.append` does.
bool log_call(PyObject *call, PyObject *around) {
    const Reference count = PyObject_GetAttr(call, NAMED(count));
    const Reference next = count ? PyLong_FromSsize_t(PyLong_AsSsize_t(count) + 1) : nullptr;
    return next && PyList_Append(item(around, RECENT), call) == 0 &&
           PyObject_SetAttr(call, NAMED(count), next) == 0;
}

bool is_true(PyObject *owner, PyObject *name) {
    const Reference value = owner ? PyObject_GetAttr(owner, name) : nullptr;
    return value && PyObject_IsTrue(value) == 1;
}

// As `BriefLeases.settle` does. Null if it takes that method to finish.
PyObject *views_of_ended_leases(PyObject *around) {
    PyObject *taken = item(around, TAKEN), *wholes = item(around, WHOLES);
    for (Py_ssize_t n = 0; n < PyList_GET_SIZE(wholes); ++n) {
        const Reference flags = PyObject_GetAttr(PyList_GET_ITEM(wholes, n), NAMED(flags));
        if (!is_true(flags, NAMED(writeable))) return nullptr;
    }
    clear(wholes);
    for (Py_ssize_t n = 0; n < PyList_GET_SIZE(taken); ++n)
        if (is_true(item(PyList_GET_ITEM(taken, n), 0), NAMED(_leases))) return nullptr;
    const Reference node = PyObject_GetAttr(item(around, BRIEF), NAMED(node));
    const Reference views = node ? PyObject_GetAttr(node, NAMED(views)) : nullptr;
    return views == Py_None ? nullptr : Py_XNewRef(views.object);
}

bool settle(PyObject *around) {
    PyObject *brief = item(around, BRIEF);
    const Reference views = views_of_ended_leases(around);
    if (!views)
        return !PyErr_Occurred() && Reference(PyObject_CallMethodNoArgs(brief, NAMED(settle)));
    for (Py_ssize_t n = 0; n < PyList_GET_SIZE(views.object); ++n)
        if (!log_call(PyList_GET_ITEM(views.object, n), around)) return false;
    clear(item(around, TAKEN));
    const Reference root = PyObject_GetAttr(brief, NAMED(root));
    return root && PyObject_SetAttr(brief, NAMED(node), root) == 0;
}

// Whether `Leases.settle` would do nothing, although the script holds arrays.
bool needs_no_view(PyObject *calls, PyObject *around) {
    PyObject *leases = item(around, LEASES);
    if (is_true(leases, NAMED(_due)) || is_true(item(around, EXECUTION), NAMED(journal)))
        return false;
    const Reference proof = PyObject_GetAttr(leases, NAMED(_quiet));
    const Reference quiet = proof ? PyObject_GetAttr(proof, NAMED(arrays)) : nullptr;
    for (Py_ssize_t call = 0; quiet && call < size(calls); ++call) {
        const Reference named = PyObject_GetAttr(item(item(calls, call), 0), NAMED(named));
        if (!named) return false;
        for (Py_ssize_t n = 0; n < size(named); ++n) {
            PyObject *memory = PyDict_GetItem(item(item(named, n), 0), item(item(named, n), 1));
            if (!memory) return false;
            PyObject *in_use = PyDict_GetItem(quiet, memory);
            if (PyDict_GetItem(item(around, HELD), memory) && (!in_use || in_use == Py_None))
                return false;
        }
    }
    return quiet;
}

// The node of `BriefLeases` to which the lease leads, if it is as it was learnt.
PyObject *node_after(PyObject *lending, PyObject *memory, PyObject *around) {
    if (!memory || PyList_GET_SIZE(item(around, TAKEN)) > MOST_TAKEN ||
        PyDict_GetItem(item(around, HELD), memory))
        return nullptr;
    PyObject *prepare = item(lending, PREPARE), *frame = (PyObject *)PyEval_GetFrame();
    if (prepare != Py_None &&
        Reference(PyObject_CallFunctionObjArgs(prepare, frame, memory, nullptr)) != Py_True)
        return nullptr;
    const Reference node = PyObject_GetAttr(item(around, BRIEF), NAMED(node));
    return node ? Py_XNewRef(PyDict_GetItem(node, item(lending, EDGE))) : nullptr;
}

// As `BriefLeases.give` does.
PyObject *lend(PyObject *lending, PyObject *memory, PyObject *node, PyObject *around) {
    PyObject *given = item(lending, LEASE_ARGUMENTS), *edge = item(lending, EDGE);
    const Reference view = PyObject_CallMethodObjArgs(memory, NAMED(lease), item(given, 0),
                                                      item(given, 1), item(given, 2), nullptr);
    const Reference taken = view ? PyTuple_Pack(3, memory, item(edge, 0), item(edge, 1)) : nullptr;
    if (!taken || PyList_Append(item(around, TAKEN), taken) < 0 ||
        (item(lending, IS_WHOLE) == Py_True && PyList_Append(item(around, WHOLES), view) < 0) ||
        PyObject_SetAttr(item(around, BRIEF), NAMED(node), node) < 0)
        return nullptr;
    return Py_NewRef(view.object);
}

// Fills in the action of each call that has one. False if any is missing.
bool find_actions(PyObject *entry, PyObject **actions) {
    PyObject *calls = item(item(entry, SHORTCUT), CALLS);
    for (Py_ssize_t n = 0; n < size(calls); ++n) {
        PyObject *passed = item(item(entry, PASSED), n), *call = item(item(calls, n), 0);
        if (passed == Py_None) continue;
        for (Py_ssize_t array = 0; array < size(passed); ++array)
            if (!held(item(item(passed, array), 1))) return false;
        if (!(actions[n] = action_of(call, item(item(entry, SURROUNDINGS), ACTIONS)))) return false;
    }
    return true;
}

PyObject *run_locked(PyObject *entry, PyObject *const *values, double *accounts) {
    PyObject *around = item(entry, SURROUNDINGS), *lending = item(entry, LENDING);
    PyObject *calls = item(item(entry, SHORTCUT), CALLS),
             *swaps = item(item(entry, SHORTCUT), SWAPS);
    if (size(calls) && PyList_GET_SIZE(item(around, TAKEN)) && !settle(around)) return nullptr;

    // Nothing may be done unless all can. Only a method that makes one call makes a swap.
    PyObject *actions[MOST_CALLS]{}, *memory = nullptr;
    if (PyDict_GET_SIZE(item(around, HELD)) && !needs_no_view(calls, around)) return nullptr;
    if (size(swaps) ? size(calls) > 1 : !find_actions(entry, actions)) return nullptr;
    if (lending != Py_None)
        memory = PyDict_GetItem(item(lending, NAMES), item(lending, ARRAY_NAME));
    const Reference node = lending != Py_None ? node_after(lending, memory, around) : nullptr;
    if (lending != Py_None && !node) return nullptr;

    for (Py_ssize_t n = 0; n < size(calls); ++n) {
        PyObject *call = item(item(calls, n), 0), *passed = item(item(entry, PASSED), n);
        const bool ran = size(swaps)
                             ? make_swap(item(swaps, 0))
                             : assign(call, item(item(calls, n), 1), values, 0) &&
                                   perform(call, actions[n], passed, around, accounts[SECONDS]);
        if (!ran || !log_call(call, around)) return nullptr;
        if (passed != Py_None) ++accounts[CALLS_RUN], ++accounts[IN_STRETCH];
    }
    accounts[BUDGET] -= PyFloat_AS_DOUBLE(item(entry, GAIN));
    if (item(entry, IS_ACCESS) == Py_True)
        accounts[BUDGET] = accounts[FULL_BUDGET], accounts[BEGUN] = accounts[IN_STRETCH] = 0;
    return node ? lend(lending, memory, node, around) : Py_NewRef(Py_None);
}

// It takes the recorder's lock as `CallLock` does, but never waits for it.
PyObject *run(PyObject *entry, PyObject *const *values) {
    PyObject *around = item(entry, SURROUNDINGS), *lock = item(around, LOCK);
    double *accounts = static_cast<double *>(PyLong_AsVoidPtr(item(around, ACCOUNTS)));
    if (accounts[BUDGET] <= PyFloat_AS_DOUBLE(item(entry, GAIN)) ||
        is_true(item(around, LOG), NAMED(waiting)) ||
        PyList_GET_SIZE(item(around, RECENT)) + 1 >= rolled_at_once ||
        PyList_GET_SIZE(item(around, WAITING_THREADS)) ||
        Reference(PyObject_CallNoArgs(item(around, IS_HELD))) != Py_False ||
        Reference(PyObject_CallOneArg(item(around, ACQUIRE), Py_False)) != Py_True)
        return nullptr;
    const int collects = PyGC_Disable();
    const bool entered = PyObject_SetAttr(lock, NAMED(_depth), Reference(PyLong_FromLong(1))) == 0;
    const Reference result = entered ? run_locked(entry, values, accounts) : nullptr;

    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    if (collects) PyGC_Enable();
    const bool calm = PyObject_SetAttr(lock, NAMED(_depth), Reference(PyLong_FromLong(0))) == 0 &&
                      Reference(PyObject_CallNoArgs(item(around, RELEASE))) &&
                      (!PyList_GET_SIZE(item(around, PENDING_HANDLERS)) ||
                       Reference(PyObject_CallNoArgs(item(around, RUN_HANDLERS))));
    if (calm) {
        PyErr_Restore(kind, error, traceback);
        return Py_XNewRef(result.object);
    }
    Py_XDECREF(kind), Py_XDECREF(error), Py_XDECREF(traceback);  // A handler has raised.
    return nullptr;
}

// The entry whose shortcut applies, or null.
PyObject *entry_for(PyObject *function, PyObject *const *values, Py_ssize_t count,
                    PyObject *names) {
    if (!PyDict_GET_SIZE(entries)) return nullptr;
    const Caller caller;
    if (!caller) return nullptr;
    const auto code = reinterpret_cast<std::uintptr_t>(caller.code());
    const Reference instruction = PyLong_FromSize_t(code + caller.offset());
    const Reference known =
        Py_XNewRef(instruction ? PyDict_GetItem(entries, instruction) : nullptr);
    for (Py_ssize_t n = 0; known && !PyErr_Occurred() && n < PyList_GET_SIZE(known.object); ++n) {
        PyObject *entry = PyList_GET_ITEM(known.object, n), *shortcut = item(entry, SHORTCUT);
        if (applies(shortcut, function, values, count, names) &&
            scalars_fit(item(shortcut, CALLS), values))
            return Py_NewRef(entry);
    }
    return nullptr;
}

PyObject *run_or_learn(PyObject *function, PyObject *const *values, size_t flags, PyObject *names) {
    const Py_ssize_t count = PyVectorcall_NARGS(flags);
    const Reference entry = entry_for(function, values, count, names);
    if (PyObject *result = entry ? run(entry, values) : nullptr) {
        clear(lesson);
        return result;
    }
    if (PyErr_Occurred()) return nullptr;
    if (entry || PyList_GET_SIZE(lesson))
        return PyObject_Vectorcall(function, values, flags, names);

    if (PyList_Append(lesson, function) < 0) return nullptr;
    const Reference result = PyObject_Vectorcall(function, values, flags, names);
    const bool lasted =
        result && PyList_GET_SIZE(lesson) > 1 && PyList_GET_ITEM(lesson, 0) == function;
    const Reference runs = lasted ? PyList_GetSlice(lesson, 1, PY_SSIZE_T_MAX) : nullptr;
    clear(lesson);
    if (!runs) return lasted ? nullptr : Py_XNewRef(result.object);
    const Reference given = as_tuple(values, count + (names ? size(names) : 0));
    if (!given ||
        !Reference(PyObject_CallFunctionObjArgs(end_lesson, runs.object, function, given.object,
                                                names ? names : Py_None, nullptr)))
        return nullptr;
    return Py_NewRef(result.object);
}

}  // namespace
