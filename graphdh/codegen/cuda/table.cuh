// The copies of several exchanges and fills, as a table in device memory.

namespace graphdh {

struct TableRow {
    Move move;
    char *array;
    Index is_fill;
    Scalar value;  // Of a fill, in its first bytes.
};

// The table follows the number of its rows. Cells lie along x, and rows along y.
template <class Word>
__device__ void move_by_table(const Scalar *words) {
    const TableRow *rows = reinterpret_cast<const TableRow *>(words + 1);
    for (Index n = blockIdx.y; n < words[0].integer; n += gridDim.y) {
        const TableRow &row = rows[n];
        const char *source = row.is_fill ? reinterpret_cast<const char *>(&row.value) : row.array;
        move_on_device<Word>(row.move, row.array, source);
    }
}

}  // namespace graphdh
