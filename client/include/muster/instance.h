/* An instance: one collective whose arguments the members have agreed on in advance. Nobody needs
 * to know who the root is; each says only whether it is. */
#ifndef MUSTER_INSTANCE_H
#define MUSTER_INSTANCE_H

#include <muster/request.h>

typedef struct muster_instance muster_instance;

/* Start from {.size = sizeof(muster_instance_options)}. */
typedef struct muster_instance_options {
    size_t size;
    muster_operation operation; /* Any that takes no list of counts. */
    muster_dtype dtype;
    muster_op op;
    int32_t is_source;   /* This rank is the root of a broadcast, scatter, gather or reduce. */
    const size_t *shape; /* Up to 16 dimensions, whose product is the call's count. */
    size_t dimensions;
} muster_instance_options;

/* Waits, for at most the join timeout, until every member has named this key. If they differ, or
 * there is no source or more than one, all get MUSTER_INVALID_ARGUMENT with the ranks, and so does
 * each that asks for the key later; the communicator is unharmed. On failure *out is NULL. */
MUSTER_API muster_status muster_instance_resolve(muster_comm *comm, const char *key,
                                                 const muster_instance_options *options,
                                                 muster_instance **out, muster_error *error);

/* The root, or -1; and the algorithm's name, as a static string. */
MUSTER_API int32_t muster_instance_source(const muster_instance *instance);
MUSTER_API const char *muster_instance_implementation(const muster_instance *instance);

/* Each is one more call on the communicator, and never needs the scheduler. A broadcast uses `out`.
 */
MUSTER_API muster_status muster_instance_run(const muster_instance *instance, const void *in,
                                             void *out, muster_error *error);
MUSTER_API muster_status muster_instance_start(const muster_instance *instance, const void *in,
                                               void *out, muster_request **request,
                                               muster_error *error);

/* Before or after its communicator, though it can run only before. Accepts NULL. */
MUSTER_API void muster_instance_free(muster_instance *instance);

#endif
