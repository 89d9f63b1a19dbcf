/* Only the Python package can put PyTorch's Gloo groups on Muster's links. In a Python that has
 * PyTorch but does not load the package, a script would use the real Gloo, unencrypted.
 *
 * The launcher prevents that in two ways. If the command is a Python interpreter, it asks that
 * interpreter before it starts any rank. It cannot see into other commands, such as shell scripts,
 * so it also names a transport that Gloo does not have in the ranks' GLOO_DEVICE_TRANSPORT. The
 * package removes that variable when PyTorch loads it; in any other PyTorch, Gloo fails to start.
 *
 * A private run is only warned, since its traffic stays on this host. */
#pragma once

#include "client/cli/run/ranks.h"

/* Checks the command and sets the variables that the ranks inherit. False, with the reason printed,
 * if the launch must not start. */
bool gloo_guard_set_up(const struct launch *launch);

/* Prints what to do if a rank may have failed on the missing transport, since Gloo's own error does
 * not say. */
void gloo_guard_advise(const struct launch *launch, const struct ranks *ranks,
                       const struct job_snapshot *snapshot, struct output_copier *copier);
