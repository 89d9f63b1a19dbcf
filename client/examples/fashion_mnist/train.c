/* Data-parallel training. All ranks draw the same batches; each works out the gradient of its share
 * of a batch, and one allreduce gives every rank the whole. So any number of ranks train the same
 * model, but for the rounding of that sum. */
#include <muster/muster.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

struct trainer {
    struct arguments arguments;
    struct dataset train;
    struct dataset test;
    size_t *order;
    muster_comm *world;
    size_t rank;
    size_t size;
    struct weights weights;
    struct weights momentum;
    struct contribution sum;
    muster_error error;
};

static void shuffle(size_t *order, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        const size_t other = random_next(&seed) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

static muster_status step(struct trainer *trainer, const size_t *batch, size_t count, float rate)
{
    struct contribution *sum = &trainer->sum;
    memset(sum, 0, sizeof *sum);
    for (size_t i = trainer->rank; i < count; i += trainer->size)
        sum->loss +=
            network_add_gradient(&trainer->weights, &trainer->train.pixels[batch[i] * PIXELS],
                                 trainer->train.labels[batch[i]], &sum->gradient);

    const muster_status status = muster_allreduce(trainer->world, sum, sum, WEIGHT_COUNT + 1,
                                                  MUSTER_F32, MUSTER_SUM, &trainer->error);
    if (status == MUSTER_OK)
        network_descend(&trainer->weights, &trainer->momentum, &sum->gradient, rate / (float)count);
    return status;
}

static muster_status train(struct trainer *trainer)
{
    const struct arguments *arguments = &trainer->arguments;
    const size_t batch = (size_t)arguments->batch < trainer->train.count ? (size_t)arguments->batch
                                                                         : trainer->train.count;
    const size_t per_epoch = trainer->train.count / batch;
    const size_t steps =
        arguments->steps > 0 ? (size_t)arguments->steps : (size_t)arguments->epochs * per_epoch;
    if (trainer->rank == 0) {
        printf("training %d weights on %zu pictures, with %zu ranks\n", WEIGHT_COUNT,
               trainer->train.count, trainer->size);
        network_randomise(&trainer->weights, (uint64_t)arguments->seed);
    }
    muster_status status = muster_broadcast(trainer->world, &trainer->weights, WEIGHT_COUNT,
                                            MUSTER_F32, 0, &trainer->error);

    double loss = 0;
    for (size_t done = 0, reported = 0; status == MUSTER_OK && done < steps;) {
        const size_t epoch = done / per_epoch + 1;
        if (done % per_epoch == 0)
            shuffle(trainer->order, trainer->train.count, (uint64_t)arguments->seed << 32 | epoch);
        status = step(trainer, &trainer->order[done % per_epoch * batch], batch,
                      first_rate * (float)(steps - done) / (float)steps);
        loss += trainer->sum.loss;
        done++;
        if (status == MUSTER_OK && trainer->rank == 0 &&
            done * REPORTS / steps > reported * REPORTS / steps) {
            printf("epoch %zu  step %4zu/%zu  loss %.4f\n", epoch, done, steps,
                   loss / (double)((done - reported) * batch));
            reported = done;
            loss = 0;
        }
    }
    return status;
}

static muster_status evaluate(struct trainer *trainer)
{
    const struct dataset *test = &trainer->test;
    int64_t right = 0;
    for (size_t i = trainer->rank; i < test->count; i += trainer->size)
        right += network_classify(&trainer->weights, &test->pixels[i * PIXELS]) == test->labels[i];
    const muster_status status = muster_allreduce(trainer->world, &right, &right, 1, MUSTER_I64,
                                                  MUSTER_SUM, &trainer->error);
    if (status == MUSTER_OK && trainer->rank == 0)
        printf("test accuracy %.4f\n", (double)right / (double)test->count);
    return status;
}

static muster_status fail(struct trainer *trainer, muster_status status, const char *message)
{
    snprintf(trainer->error.message, sizeof trainer->error.message, "%s", message);
    return status;
}

/* The bits that are set on every rank are those set on any, only if all ranks have the same. */
static muster_status compare_weights(struct trainer *trainer)
{
    const size_t size = sizeof trainer->weights;
    void *every = &trainer->momentum;
    void *any = &trainer->sum.gradient;
    muster_status status = muster_allreduce(trainer->world, &trainer->weights, every, size,
                                            MUSTER_U8, MUSTER_BAND, &trainer->error);
    if (status == MUSTER_OK)
        status = muster_allreduce(trainer->world, &trainer->weights, any, size, MUSTER_U8,
                                  MUSTER_BOR, &trainer->error);
    if (status == MUSTER_OK && memcmp(every, any, size) != 0)
        return fail(trainer, MUSTER_DATA_LOSS, "the ranks' weights differ");
    if (status == MUSTER_OK && trainer->rank == 0)
        printf("all %zu ranks hold identical weights (crc32 %08lx)\n", trainer->size,
               crc32_z(0, every, size));
    return status;
}

static muster_status save(struct trainer *trainer)
{
    if (trainer->rank != 0 || trainer->arguments.save == NULL)
        return MUSTER_OK;
    FILE *file = fopen(trainer->arguments.save, "wb");
    const bool is_written =
        file != NULL && fwrite(&trainer->weights, sizeof trainer->weights, 1, file) == 1;
    if (file != NULL && fclose(file) == 0 && is_written)
        return MUSTER_OK;
    perror(trainer->arguments.save);
    return fail(trainer, MUSTER_DATA_LOSS, "the weights were not saved");
}

static muster_status run(struct trainer *trainer)
{
    muster_node *node;
    muster_status status = muster_node_join(NULL, &node, &trainer->error);
    if (status == MUSTER_OK)
        status = muster_comm_world(node, NULL, &trainer->world, &trainer->error);
    if (status == MUSTER_OK) {
        trainer->rank = (size_t)muster_comm_rank(trainer->world);
        trainer->size = (size_t)muster_comm_size(trainer->world);
        status = train(trainer);
    }
    if (status == MUSTER_OK)
        status = compare_weights(trainer);
    if (status == MUSTER_OK)
        status = evaluate(trainer);
    if (status == MUSTER_OK)
        status = save(trainer);
    if (status == MUSTER_OK)
        status = muster_node_finish(node, &trainer->error);
    if (status != MUSTER_OK)
        fprintf(stderr, "%s\n", trainer->error.message);
    muster_comm_free(trainer->world);
    muster_node_free(node);
    return status;
}

int main(int argc, char **argv)
{
    static struct trainer trainer;
    setvbuf(stdout, NULL, _IOLBF, 0);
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
