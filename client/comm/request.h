/* A communicator's requests: their memory, and waiting for them. queue.c runs those that are
 * collectives, and post.c those that are tagged messages. */
#pragma once

#include <pthread.h>

#include "client/comm/comm.h"

struct message {
    bool is_send;
    uint32_t peer;
    struct header header;
    uint8_t *data;
    int32_t *source; /* Set for a receive from any rank, whose peer is then the size. */
    uint64_t turn;   /* Rises with each that is started. */
};

struct muster_request {
    struct requests *requests;
    struct list_entry in_requests;
    struct list_entry in_runner; /* In a list of whoever runs it. */
    uint64_t sequence;           /* Of a collective; 0 for a message. */
    struct call call;
    struct layout layout;
    struct message message;
    muster_error error;
    atomic_bool has_ended;
};

struct requests {
    muster_comm *comm;
    pthread_mutex_t mutex; /* Also guards what the runners share with the calling thread. */
    pthread_cond_t has_ended;
    struct list taken;
    struct list spare; /* Kept, so that the steady state allocates nothing. */
    atomic_int running;
    /* The rank in the send, and in the receive, that the program is blocked on; or -1. */
    atomic_int awaited_to;
    atomic_int awaited_from;
    atomic_bool is_program_waiting;        /* For any request. */
    const muster_request *_Atomic awaited; /* To compare with, not to read. */
};

/* On the calling thread. A request that is not handed to a runner must be given back. */
muster_status request_take(muster_comm *comm, muster_request **out, muster_error *error);
void request_give_back(muster_request *request);

/* On a runner's thread, which must not touch the request afterwards. A NULL error is success. */
void request_end(muster_request *request, const muster_error *error);

/* Waits for a flag that is set before some request ends. If that is interrupted, it aborts the
 * communicator and waits on, briefly: buffers are not free before their request has ended. */
muster_status requests_await(struct requests *requests, const atomic_bool *flag,
                             muster_error *error);

/* Both accept NULL. The runners must have stopped before the requests are freed. */
bool requests_are_running(const struct requests *requests);
void requests_free(struct requests *requests);
