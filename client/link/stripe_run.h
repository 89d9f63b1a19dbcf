/* The arithmetic of striping: how one run of a long message is divided among a link's stripes, and
 * how far each piece has got. striped_link.h explains the protocol. The sender and the receiver
 * must divide a run alike, so these numbers are part of the peer protocol. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/limits.h"

enum {
    /* A run and its records fit in the second-level cache. */
    RUN_BYTES = 512 * KIB,
    /* A shorter piece is not worth a system call of its own. */
    LEAST_PIECE_BYTES = 64 * KIB,
    /* Pieces are multiples of this, so that their TLS records are full. */
    PIECE_UNIT_BYTES = 16 * KIB,
};

/* The part of a run that one stripe carries. Offsets count from the start of the run. */
struct stripe_piece {
    uint32_t stripe;
    size_t next; /* The first byte that has not moved yet. */
    size_t end;
    bool has_failed;
};

struct stripe_run {
    size_t size; /* This is 0 between two runs. */
    size_t done; /* How many bytes the link's user knows to have moved. */
    uint32_t count;
    struct stripe_piece pieces[LIMIT_STRIPES];
};

/* Chooses which of the open stripes carry a run of that size. Both masks have a bit for each
 * stripe. */
static inline uint32_t stripe_run_choose(uint32_t open, size_t size)
{
    while ((size_t)__builtin_popcount(open) > MAX(size / LEAST_PIECE_BYTES, 1))
        open &= ~(1U << (31 - __builtin_clz(open)));
    return open;
}

/* Divides a run among the stripes in the mask, which must not be empty. */
static inline void stripe_run_start(struct stripe_run *run, uint32_t mask, size_t size)
{
    const size_t units = (size + PIECE_UNIT_BYTES - 1) / PIECE_UNIT_BYTES;
    run->size = size;
    run->done = 0;
    run->count = (uint32_t)__builtin_popcount(mask);
    for (size_t i = 0, start = 0; i < run->count; i++, mask &= mask - 1) {
        const size_t end =
            MIN((units * (i + 1) + run->count - 1) / run->count * PIECE_UNIT_BYTES, size);
        run->pieces[i] = (struct stripe_piece){
            .stripe = (uint32_t)__builtin_ctz(mask), .next = start, .end = end};
        start = end;
    }
}

/* Gives the index of the first piece that is not complete, or the count if all are. */
static inline uint32_t stripe_run_first_open(const struct stripe_run *run)
{
    uint32_t index = 0;
    while (index < run->count && run->pieces[index].next == run->pieces[index].end)
        index++;
    return index;
}

/* Gives how many bytes from the start of the run have moved without a gap. */
static inline size_t stripe_run_moved(const struct stripe_run *run)
{
    const uint32_t index = stripe_run_first_open(run);
    return index < run->count ? run->pieces[index].next : run->size;
}

/* Whether any byte has moved that the link's user has not taken yet. */
static inline bool stripe_run_holds_bytes(const struct stripe_run *run)
{
    size_t moved = 0;
    for (uint32_t i = 0; i < run->count; i++)
        moved += run->pieces[i].next - (i > 0 ? run->pieces[i - 1].end : 0);
    return moved > run->done;
}
