/* A communicator's requests: their memory, and waiting for them. A request's runner is the thread
 * that carries it out. That is collective_queue.c for a collective, and p2p_engine.c for a tagged
 * message. */
#pragma once

#include <muster/message.h>
#include <pthread.h>

#include "client/comm/comm.h"
#include "client/p2p/p2p_message.h"

struct muster_request {
    struct request_pool *requests;
    struct list_entry in_requests;
    struct list_entry in_runner; /* Its place in its runner's list of work. */
    struct list_entry in_awaited;
    uint64_t sequence; /* The collective's number, or 0 for a message. */
    bool has_begun;    /* The program's thread has run the first part of the collective. */
    struct call call;
    struct block_offsets offsets;
    struct p2p_message message;
    muster_error error;
    atomic_bool has_ended;
    atomic_bool is_awaited; /* A thread of the program is blocked on it. */
    /* The program's callback. It and its context are under the pool's mutex. */
    void (*ended)(void *context);
    void *ended_context;
};

struct request_pool {
    muster_comm *comm;
    /* This also guards what the runners share with the program's threads. */
    pthread_mutex_t mutex;
    pthread_cond_t has_ended;
    struct list taken;
    /* Released requests are kept, so that the steady state allocates nothing. */
    struct list spare;
    atomic_int running;
    uint64_t message_count;
    struct list awaited_messages; /* The messages that threads of the program are blocked on. */
    /* How many of the program's threads are blocked on any request. */
    atomic_int waiting_threads;
};

/* Returns NULL if memory ran out. */
struct request_pool *request_pool_new(muster_comm *comm);

/* Gives an unused request, on a thread of the program. It must be handed to a runner or given
 * back. */
muster_status request_take(muster_comm *comm, muster_request **out, muster_error *error);

/* Returns a request to the pool. */
void request_give_back(muster_request *request);

/* Ends a request, with a NULL error for success. Its runner calls this, and must not touch the
 * request afterwards. */
void request_end(muster_request *request, const muster_error *error);

/* Waits for a flag that is set before some request ends. If the wait is interrupted, this aborts
 * the communicator and goes on waiting, briefly, because buffers are not free until their request
 * has ended. */
muster_status request_pool_await(struct request_pool *requests, const atomic_bool *flag,
                                 muster_error *error);

/* Frees the pool and all of its requests. The runners must have stopped. */
void request_pool_free(struct request_pool *requests);

/* The request that holds this send or receive. */
static inline muster_request *request_of_message(struct p2p_message *message)
{
    return CONTAINER_OF(message, muster_request, message);
}
