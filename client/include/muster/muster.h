/* Muster: ranks, failure detection and collectives for distributed training.
 *
 * A process joins a job as a node, asks for a communicator, and runs collectives on it. No call
 * hangs: it succeeds, or fails with the first cause and the rank behind it. The library installs no
 * signal handlers, raises no SIGPIPE, never exits and never prints. */
#ifndef MUSTER_MUSTER_H
#define MUSTER_MUSTER_H

#include <muster/collectives.h>
#include <muster/comm.h>
#include <muster/cuda.h>
#include <muster/elastic.h>
#include <muster/error.h>
#include <muster/event.h>
#include <muster/federated.h>
#include <muster/instance.h>
#include <muster/job.h>
#include <muster/kv.h>
#include <muster/message.h>
#include <muster/model.h>
#include <muster/node.h>
#include <muster/parameters.h>
#include <muster/request.h>
#include <muster/tensor.h>
#include <muster/version.h>

#endif
