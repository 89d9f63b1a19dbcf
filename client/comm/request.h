/* A communicator's requests: their memory, and waiting for them. queue.c runs those that are
 * collectives, and post.c those that are tagged messages. */
#pragma once

#include <muster/message.h>
#include <pthread.h>

#include "client/comm/comm.h"
#include "client/p2p/p2p_message.h"

struct muster_request {
    struct request_pool *requests;
    struct list_entry in_requests;
    struct list_entry in_runner; /* In a list of whoever runs it. */
    struct list_entry in_awaited;
    uint64_t sequence; /* Of a collective; 0 for a message. */
    bool has_begun;    /* The program's thread has run the first part of the collective. */
    struct call call;
    struct block_offsets offsets;
    struct p2p_message message;
    muster_error error;
    atomic_bool has_ended;
    atomic_bool is_awaited;       /* A thread of the program is blocked on it. */
    void (*ended)(void *context); /* Under the requests' mutex, as is its context. */
    void *ended_context;
};

struct request_pool {
    muster_comm *comm;
    pthread_mutex_t mutex; /* Also guards what the runners share with the calling thread. */
    pthread_cond_t has_ended;
    struct list taken;
    struct list spare; /* Kept, so that the steady state allocates nothing. */
    atomic_int running;
    uint64_t message_count;
    struct list awaited_messages; /* Those that threads of the program are blocked on. */
    atomic_int waiting_threads;   /* The program's, for any request. */
};

/* NULL if memory ran out. */
struct request_pool *request_pool_new(muster_comm *comm);

/* On the calling thread. A request that is not handed to a runner must be given back. */
muster_status request_take(muster_comm *comm, muster_request **out, muster_error *error);
void request_give_back(muster_request *request);

/* On a runner's thread, which must not touch the request afterwards. A NULL error is success. */
void request_end(muster_request *request, const muster_error *error);

/* Waits for a flag that is set before some request ends. If that is interrupted, it aborts the
 * communicator and waits on, briefly: buffers are not free before their request has ended. */
muster_status request_pool_await(struct request_pool *requests, const atomic_bool *flag,
                                 muster_error *error);

/* The runners must have stopped first. */
void request_pool_free(struct request_pool *requests);

/* The request that holds this send or receive. */
static inline muster_request *request_of_message(struct p2p_message *message)
{
    return CONTAINER_OF(message, muster_request, message);
}
