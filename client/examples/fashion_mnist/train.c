/* Elastic data-parallel training. All ranks draw the same batches; each works out the gradient of
 * its share of a batch, and one allreduce gives every rank the whole. So any number of ranks train
 * the same model, but for the rounding of that sum, and their number may change at any step. */
#include <muster/muster.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "arguments.h"
#include "network.h"

enum {
    REPORTS = 12
};
static const float first_rate = 0.05F;

/* The loss travels with the gradient, which saves a collective. */
struct contribution {
    struct weights gradient;
    float loss;
};

/* All that a newly joined rank needs. It changes only after a commit. */
struct state {
    struct weights weights;
    struct weights momentum;
    double loss; /* The loss since the last report. */
    size_t reported;
};

struct trainer {
    struct arguments arguments;
    struct dataset train;
    struct dataset test;
    size_t *order;
    size_t shuffled_for; /* The epoch that the order was shuffled for. */
    size_t batch;
    size_t steps;
    muster_comm *world;
    size_t rank;
    size_t size;
    struct state state;
    struct contribution sum;
    bool is_done;
    muster_error error;
};

static muster_node *_Atomic own_node;

/* Handles pre-emption. A second signal kills the process, as does one that comes before the node
 * has joined. */
static void on_terminate(int number)
{
    if (own_node != NULL)
        muster_node_request_leave(own_node);
    else if (getpid() == 1) /* As process 1 in a container, we would ignore a raised signal. */
        _exit(128 + number);
    else
        raise(number);
}

static void shuffle(size_t *order, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        const size_t other = random_next(&seed) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

static void report(struct trainer *trainer, size_t done)
{
    struct state *state = &trainer->state;
    state->loss += trainer->sum.loss;
    if (done * REPORTS / trainer->steps == state->reported * REPORTS / trainer->steps)
        return;
    if (trainer->rank == 0)
        printf("epoch %zu  step %4zu/%zu  loss %.4f\n", trainer->shuffled_for, done, trainer->steps,
               state->loss / (double)((done - state->reported) * trainer->batch));
    state->reported = done;
    state->loss = 0;
}

static muster_status step(struct trainer *trainer, muster_commit *commit)
{
    const size_t done = commit->step;
    const size_t per_epoch = trainer->train.count / trainer->batch;
    const size_t epoch = done / per_epoch + 1;
    if (trainer->shuffled_for != epoch)
        shuffle(trainer->order, trainer->train.count,
                (uint64_t)trainer->arguments.seed << 32 | epoch);
    trainer->shuffled_for = epoch;

    const size_t *batch = &trainer->order[done % per_epoch * trainer->batch];
    struct contribution *sum = &trainer->sum;
    struct state *state = &trainer->state;
    memset(sum, 0, sizeof *sum);
    for (size_t i = trainer->rank; i < trainer->batch; i += trainer->size)
        sum->loss +=
            network_add_gradient(&state->weights, &trainer->train.pixels[batch[i] * PIXELS],
                                 trainer->train.labels[batch[i]], &sum->gradient);

    muster_status status = muster_allreduce(trainer->world, sum, sum, WEIGHT_COUNT + 1, MUSTER_F32,
                                            MUSTER_SUM, &trainer->error);
    if (status == MUSTER_OK)
        status = muster_comm_commit(trainer->world, 1, commit, &trainer->error);
    if (status != MUSTER_OK)
        return status;
    const float rate = first_rate * (float)(trainer->steps - done) / (float)trainer->steps;
    network_descend(&state->weights, &state->momentum, &sum->gradient,
                    rate / (float)trainer->batch);
    report(trainer, done + 1);
    return MUSTER_OK;
}

static muster_status evaluate(struct trainer *trainer)
{
    const struct dataset *test = &trainer->test;
    int64_t right = 0;
    for (size_t i = trainer->rank; i < test->count; i += trainer->size)
        right +=
            network_classify(&trainer->state.weights, &test->pixels[i * PIXELS]) == test->labels[i];
    const muster_status status = muster_allreduce(trainer->world, &right, &right, 1, MUSTER_I64,
                                                  MUSTER_SUM, &trainer->error);
    if (status == MUSTER_OK && trainer->rank == 0)
        printf("test accuracy %.4f\n", (double)right / (double)test->count);
    return status;
}

static muster_status fail(struct trainer *trainer, muster_status status, const char *message)
{
    trainer->error.reason = MUSTER_REASON_NONE;
    snprintf(trainer->error.message, sizeof trainer->error.message, "%s", message);
    return status;
}

/* Checks that all ranks have the same weights: only then does the AND of their bits equal the OR.
 */
static muster_status compare_weights(struct trainer *trainer)
{
    const size_t size = sizeof trainer->state.weights;
    static struct weights every[1];
    void *any = &trainer->sum.gradient;
    muster_status status = muster_allreduce(trainer->world, &trainer->state.weights, every, size,
                                            MUSTER_U8, MUSTER_BAND, &trainer->error);
    if (status == MUSTER_OK)
        status = muster_allreduce(trainer->world, &trainer->state.weights, any, size, MUSTER_U8,
                                  MUSTER_BOR, &trainer->error);
    if (status == MUSTER_OK && memcmp((void *)every, any, size) != 0)
        return fail(trainer, MUSTER_DATA_LOSS, "the ranks' weights differ");
    if (status == MUSTER_OK && trainer->rank == 0)
        printf("all %zu ranks hold identical weights (crc32 %08lx)\n", trainer->size,
               crc32_z(0, any, size));
    return status;
}

static muster_status save(struct trainer *trainer)
{
    if (trainer->rank != 0 || trainer->arguments.save == NULL)
        return MUSTER_OK;
    FILE *file = fopen(trainer->arguments.save, "wb");
    const bool is_written = file != NULL && fwrite(&trainer->state.weights,
                                                   sizeof trainer->state.weights, 1, file) == 1;
    if (file != NULL && fclose(file) == 0 && is_written)
        return MUSTER_OK;
    perror(trainer->arguments.save);
    return fail(trainer, MUSTER_DATA_LOSS, "the weights were not saved");
}

/* Checks, evaluates and saves the result. The barrier keeps the other ranks from finishing before
 * rank 0 has saved the weights, since it could still be lost. */
static muster_status conclude(struct trainer *trainer)
{
    muster_status status = compare_weights(trainer);
    if (status == MUSTER_OK)
        status = evaluate(trainer);
    if (status == MUSTER_OK)
        status = save(trainer);
    if (status == MUSTER_OK)
        status = muster_barrier(trainer->world, &trainer->error);
    trainer->is_done = status == MUSTER_OK;
    return status;
}

/* Trains until the end, a resize, or a failure. */
static muster_status work_in_world(struct trainer *trainer)
{
    muster_progress progress = {sizeof progress};
    trainer->rank = (size_t)muster_comm_rank(trainer->world);
    trainer->size = (size_t)muster_comm_size(trainer->world);
    muster_status status = muster_comm_progress(trainer->world, &progress, &trainer->error);
    if (status == MUSTER_OK)
        status = muster_comm_sync_state(trainer->world, &trainer->state, sizeof trainer->state,
                                        &trainer->error);
    if (status == MUSTER_OK && trainer->rank == 0 && progress.generation == 1)
        printf("training %d weights on %zu pictures, with %zu ranks\n", WEIGHT_COUNT,
               trainer->train.count, trainer->size);
    else if (status == MUSTER_OK && trainer->rank == 0)
        printf("going on from step %zu, with %zu ranks\n", (size_t)progress.step, trainer->size);

    muster_commit commit = {sizeof commit, progress.step};
    while (status == MUSTER_OK && commit.step < trainer->steps && !commit.is_resize_due)
        status = step(trainer, &commit);
    return status == MUSTER_OK && !commit.is_resize_due ? conclude(trainer) : status;
}

static muster_status run(struct trainer *trainer)
{
    const struct arguments *arguments = &trainer->arguments;
    const size_t count = trainer->train.count;
    trainer->batch = (size_t)arguments->batch < count ? (size_t)arguments->batch : count;
    trainer->steps = arguments->steps > 0 ? (size_t)arguments->steps
                                          : (size_t)arguments->epochs * (count / trainer->batch);
    network_randomise(&trainer->state.weights, (uint64_t)arguments->seed);

    muster_node *node;
    muster_error *error = &trainer->error;
    muster_status status = muster_node_join(NULL, &node, error);
    own_node = node;
    while (status == MUSTER_OK && !trainer->is_done &&
           (status = muster_comm_world(node, NULL, &trainer->world, error)) == MUSTER_OK) {
        status = work_in_world(trainer);
        muster_comm_free(trainer->world);
        /* If the job itself has failed, asking for the next world says so. */
        if (status == MUSTER_ABORTED)
            status = MUSTER_OK;
    }
    /* Being removed is no failure. Nor is finding that the others have finished: they passed the
     * last barrier, so the work is done. */
    if (status != MUSTER_OK && (error->reason == MUSTER_REASON_REMOVED ||
                                (error->reason == MUSTER_REASON_PEER_FINISHED && node != NULL))) {
        printf("%s\n", error->message);
        status = MUSTER_OK;
    }
    if (status == MUSTER_OK && node != NULL)
        status = muster_node_finish(node, error);
    if (status != MUSTER_OK)
        fprintf(stderr, "%s\n", error->message);
    own_node = NULL;
    muster_node_free(node);
    return status;
}

int main(int argc, char **argv)
{
    static struct trainer trainer;
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigaction(SIGTERM,
              &(struct sigaction){.sa_handler = on_terminate,
                                  .sa_flags = (int)(SA_RESETHAND | SA_RESTART)},
              NULL);
    trainer.arguments = arguments_parse(argc, argv);
    if (dataset_load(&trainer.train, trainer.arguments.data, "train") &&
        dataset_load(&trainer.test, trainer.arguments.data, "t10k"))
        trainer.order = calloc(trainer.train.count, sizeof *trainer.order);

    const bool has_trained = trainer.order != NULL && run(&trainer) == MUSTER_OK;
    free(trainer.order);
    dataset_fini(&trainer.train);
    dataset_fini(&trainer.test);
    return has_trained ? EXIT_SUCCESS : EXIT_FAILURE;
}
