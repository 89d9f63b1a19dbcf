/* Tests the link between two ranks. Each dial has a group of its own, so that a dial which fails
 * does not fail the others. */
#pragma once

#include <jansson.h>
#include <muster/muster.h>

/* Both ranks call this. Each gets the same facts, but learns why a path was not direct only for its
 * own dial. The caller owns the result, which is NULL if memory ran out. */
json_t *doctor_try_pair(muster_node *node, int32_t rank, int32_t other, int64_t timeout_ms);
