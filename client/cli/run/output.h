/* Copies the ranks' output to ours, in whole lines. It has a thread of its own, so that a reader
 * who stops reading stalls the ranks and not the supervisor.
 *
 * Where a person is watching, an unfinished line such as a debugger's prompt is shown once its rank
 * has been quiet for a moment. What the rank adds to that line then passes at once, and another
 * rank's output starts on a new line. */
#pragma once

#include <stdbool.h>

#include "common/base/error.h"

/* Returns NULL if memory or descriptors ran out. */
struct output_copier *output_copier_new(int rank_count, bool tags_lines);

/* Returns a descriptor for a rank to write to in place of `to`, or -1 with errno set. If `to` is a
 * terminal then so is the result, so that the rank still flushes each line. */
int output_copier_open(struct output_copier *copier, int local_rank, int to);

muster_status output_copier_start(struct output_copier *copier, muster_error *error);

/* Prints a line of the launcher's own on standard error. It never blocks. */
PRINTF_LIKE(2) void output_copier_print(struct output_copier *copier, const char *format, ...);

/* Tells the thread to finish; call it once every writer is gone. Returns a descriptor that becomes
 * readable when the remaining output has been copied. A process that will not wait for that must
 * exit without writing more. */
int output_copier_stop(struct output_copier *copier);

/* Call this after output_copier_stop. Fails if some output could not be written. Accepts NULL. */
muster_status output_copier_free(struct output_copier *copier, muster_error *error);

/* Detaches the thread, which may be blocked in a write, for a process that is about to exit without
 * waiting for it. Accepts NULL. */
void output_copier_detach(struct output_copier *copier);
