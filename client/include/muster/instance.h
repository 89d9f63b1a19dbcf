/* An instance: one collective whose arguments the members have agreed on in advance. Nobody needs
 * to know who the root is; each says only whether it is. */
#ifndef MUSTER_INSTANCE_H
#define MUSTER_INSTANCE_H

#include <muster/request.h>

/* A handle on an instance. */
typedef struct muster_instance muster_instance;

/* One member's description of an instance. Start from {.size = sizeof(muster_instance_options)}. */
typedef struct muster_instance_options {
    /* The size of this struct, as the caller was compiled with it. */
    size_t size;
    /* Any collective that takes no list of counts. */
    muster_operation operation;
    /* The type of the elements. */
    muster_dtype dtype;
    /* The reduction, for an operation that has one. */
    muster_op op;
    /* Whether this rank is the root of a broadcast, scatter, gather or reduce. */
    int32_t is_source;
    /* The lengths of up to 16 dimensions, whose product is the call's count. */
    const size_t *shape;
    /* How many items `shape` has. */
    size_t dimensions;
} muster_instance_options;

/* Makes an instance. It waits, for at most the join timeout, until every member has named this key.
 * If the members' options differ, or there is no source or more than one, all get
 * MUSTER_INVALID_ARGUMENT with the ranks at fault, and so does any member that asks for the key
 * later; the communicator is unharmed. On failure *out is NULL. */
MUSTER_API muster_status muster_instance_resolve(muster_comm *comm, const char *key,
                                                 const muster_instance_options *options,
                                                 muster_instance **out, muster_error *error);

/* Gives the instance's root, or -1 if it has none. */
MUSTER_API int32_t muster_instance_source(const muster_instance *instance);

/* Gives the name of the instance's algorithm, as a static string. */
MUSTER_API const char *muster_instance_implementation(const muster_instance *instance);

/* Runs the instance, and blocks. It is one more call on the communicator, and never needs the
 * scheduler. A broadcast uses `out`. */
MUSTER_API muster_status muster_instance_run(const muster_instance *instance, const void *in,
                                             void *out, muster_error *error);

/* Like muster_instance_run, but starts the call as a request. */
MUSTER_API muster_status muster_instance_start(const muster_instance *instance, const void *in,
                                               void *out, muster_request **request,
                                               muster_error *error);

/* Frees an instance. That may be done before or after its communicator is freed, though it can run
 * only before. Accepts NULL. */
MUSTER_API void muster_instance_free(muster_instance *instance);

#endif
