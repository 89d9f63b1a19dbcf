/* A federated client that fits a line, y = 3x - 1, to points that only it has.
 *
 *     muster-example-federated init initial.safetensors
 *     MUSTER_TLS_DIR=certs/alice muster-example-federated localhost:7471 1 */
#include <muster/muster.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct shard {
    int points;
    muster_metric loss;
};

static muster_status train(muster_model *model, muster_update *update, void *context,
                           muster_error *error)
{
    struct shard *shard = context;
    const muster_tensor *tensor = muster_model_find(model, "line");
    if (tensor == NULL || tensor->dtype != MUSTER_F64 || tensor->count != 2) {
        snprintf(error->message, sizeof error->message, "the model is not this example's");
        return MUSTER_INVALID_ARGUMENT;
    }
    double *line = tensor->data;
    const double rate = muster_model_number(model, "learning_rate", 0.5);
    shard->loss = (muster_metric){"loss", 0};
    for (int i = 0; i < shard->points; i++) {
        const double x = (double)(i * 7 % 10) / 10;
        const double miss = line[0] * x + line[1] - (3 * x - 1);
        line[0] -= rate * miss * x;
        line[1] -= rate * miss;
        shard->loss.value += miss * miss / shard->points;
    }
    update->samples = shard->points;
    update->metrics = &shard->loss;
    update->metric_count = 1;
    return MUSTER_OK;
}

static muster_status take_part(const char *server, int points, muster_error *error)
{
    const muster_client_options options = {.size = sizeof options, .server = server};
    muster_client *client;
    muster_model *model = NULL;
    muster_status status = muster_client_new(&options, &client, error);
    if (status == MUSTER_OK)
        status = muster_client_run(client, train, &(struct shard){points}, error);
    if (status == MUSTER_OK)
        status = muster_client_get_model(client, -1, &model, error);
    const muster_tensor *tensor = muster_model_find(model, "line");
    if (tensor != NULL && tensor->dtype == MUSTER_F64 && tensor->count == 2)
        printf("y = %.2fx %+.2f\n", ((double *)tensor->data)[0], ((double *)tensor->data)[1]);
    muster_model_free(model);
    muster_client_free(client);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s init FILE | SERVER SHARD\n", argv[0]);
        return 2;
    }
    const muster_tensor line = {.name = "line",
                                .dtype = MUSTER_F64,
                                .dimensions = 1,
                                .shape = (uint64_t[]){2},
                                .data = (double[]){0, 0}};
    muster_error error;
    const muster_status status =
        strcmp(argv[1], "init") == 0
            ? muster_model_save(argv[2], &line, 1, NULL, &error)
            : take_part(argv[1], 10 + 5 * (int)(strtoul(argv[2], NULL, 10) % 100), &error);
    if (status != MUSTER_OK)
        fprintf(stderr, "%s\n", error.message);
    return status != MUSTER_OK;
}
