// The scalars of the script's calls.

namespace graphdh {

constexpr Scalar real(double value) { return {value}; }

inline Scalar integer(Index value) {
    Scalar scalar;
    scalar.integer = value;
    return scalar;
}

// A row for each execution, as recorded. The last row repeats for ever.
struct Site {
    Scalar *values;
    Index rows, width;
    Index done;  // Executions in earlier runs.

    const Scalar *row(Index execution) const {
        return values + width * least(done + execution, rows - 1);
    }
};

struct Parameter {
    const char *name;
    Site *site;
    Index column;
    bool is_integer;
};

inline Index set_scalar(const Parameter *parameters, const char *name, double value) {
    Index found = 0;
    for (const Parameter *each = parameters; each->name; ++each) {
        if (std::strcmp(each->name, name) != 0) continue;
        for (Index row = 0; row < each->site->rows; ++row)
            each->site->values[row * each->site->width + each->column] =
                each->is_integer ? integer(static_cast<Index>(value)) : real(value);
        ++found;
    }
    return found;
}

}  // namespace graphdh
