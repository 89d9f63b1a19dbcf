/* A shortcut for short calls on shared memory.
 *
 * A short message passes between two cores in about 100 ns, and setting up the executor's window
 * takes as long again. So such a call first makes its algorithm's moves directly, one after
 * another. It stops at the first move that it cannot finish at once, of which it has then done
 * nothing. The executor goes on from there, so only the executor waits for long, or finds a fault.
 */
#pragma once

#include "client/executor/executor.h"
#include "client/executor/prepared_call.h"

/* Whether the call has one short segment, and needs neither a workspace nor the program's code. */
static inline bool short_call_applies(const struct call *call)
{
    const struct collective *collective = &call->collective;
    const size_t bytes = collective->shape.count * collective->element_bytes;
    return bytes <= LINK_SHORT_BYTES && bytes <= collective->choice.segment_bytes &&
           !collective->choice.needs_scratch && collective->own == NULL && call->widen == NULL;
}

/* Returns true if it has made every move. Otherwise *stopped is the first one that it has not. It
 * takes only the links from the executor. A message that has not come is looked for `polls` more
 * times. */
bool short_call_run(const struct collective *call, const struct header *header,
                    const struct executor *executor, uint32_t polls, struct call_position *stopped);
