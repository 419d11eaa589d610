// Exchanges, transfers and fills: boxes of cells, copied.

#include <cstring>

namespace graphdh {

// Cell (i, j, k) of a box, slowest axis first, is at offset + i * stride[0] + ... bytes.
struct Place {
    Index buffer;  // -1 for the call's scalar, whose first bytes are the value.
    Index offset, stride[3];
};

struct Move {
    Range box[3];
    Index bytes;  // Per cell.
    Place target, source;
};

template <int bytes>
void copy_cells(char *to, Index to_stride, const char *from, Index from_stride, Index count) {
    _Pragma("GCC unroll 4") for (Index i = 0; i < count; ++i)
        std::memcpy(to + i * to_stride, from + i * from_stride, bytes);
}

inline void copy_line(char *to, Index to_stride, const char *from, Index from_stride, Index count,
                      Index bytes) {
    if (to_stride == bytes && from_stride == bytes) std::memcpy(to, from, count * bytes);
    else if (bytes == 8) copy_cells<8>(to, to_stride, from, from_stride, count);
    else if (bytes == 4) copy_cells<4>(to, to_stride, from, from_stride, count);
    else
        for (Index i = 0; i < count; ++i)
            std::memcpy(to + i * to_stride, from + i * from_stride, bytes);
}

inline void move_cells(const Move *moves, Index count, const Call &call, const Part &part) {
    for (const Move *move = moves; move < moves + count; ++move) {
        const Range slow = clip(move->box[0].start, move->box[0].stop, 1, part.slow);
        if (slow.start >= slow.stop) continue;
        const Range next = clip(move->box[1].start, move->box[1].stop, 1, part.next);
        if (next.start >= next.stop) continue;
        const Range fast = move->box[2];
        const Index size[3]{slow.stop - slow.start, next.stop - next.start, fast.stop - fast.start};
        const auto corner = [&](const Place &place) {
            char *first = place.buffer < 0 ? (char *)call.scalars : call.memory[place.buffer];
            return first + (place.offset + slow.start * place.stride[0] +
                            next.start * place.stride[1] + fast.start * place.stride[2]);
        };
        char *to = corner(move->target);
        const char *from = corner(move->source);
        const Index *to_stride = move->target.stride, *from_stride = move->source.stride;
        // Lines run along the fastest axis on which the box is more than one cell thick.
        const int along = size[2] > 1 ? 2 : size[1] > 1 ? 1 : 0;
        for (Index i = 0; i < (along > 0 ? size[0] : 1); ++i)
            for (Index j = 0; j < (along > 1 ? size[1] : 1); ++j)
                copy_line(to + i * to_stride[0] + j * to_stride[1], to_stride[along],
                          from + i * from_stride[0] + j * from_stride[1], from_stride[along],
                          size[along], move->bytes);
    }
}

}  // namespace graphdh
