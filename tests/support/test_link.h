/* A pair of links in one thread's memory. They hold very little, split bytes at random, and can be
 * cut, so they show every awkward behaviour that a link is allowed to have. */
#pragma once

#include "client/link/link.h"

/* `capacity` is at least 8. `seed` drives the splitting, and must outlive the links. */
void test_link_pair(size_t capacity, uint64_t *seed, struct link *pair[2]);

/* Drops what is in flight, and makes both ends fail. */
void test_link_cut(struct link *link);
