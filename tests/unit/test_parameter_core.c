/* The parameter server's core: the optimisers against their textbook formulas, applying pushes,
 * refusing overflow, and packing shards. */
#include <float.h>
#include <math.h>
#include <muster/parameters.h>
#include <stdlib.h>
#include <string.h>

#include "server/parameters/core/overflow.h"
#include "server/parameters/core/packing.h"
#include "tests/support/unit.h"

#define CHECK_NEAR(found, expected) CHECK(fabs((double)(found) - (expected)) < 1e-5)
#define OPTIMIZER(name, ...)                                                                       \
    ((Muster__V1__TableOptimizer){.base = {&muster__v1__table_optimizer__descriptor},              \
                                  .kind = MUSTER_OPTIMIZER_##name,                                 \
                                  __VA_ARGS__})

enum {
    WIDTH = 2
};

static struct memory_budget budget = {.limit_bytes = MIB};
static const struct index_range first_shard = {0, 1};
static muster_error error;

/* Returns a weight that began at 1, after an update for each gradient. */
static float train(Muster__V1__TableOptimizer optimizer, const float *gradients, size_t count)
{
    float row[3] = {1};
    for (size_t i = 0; i < count; i++) {
        const struct optimizer_update update = optimizer_update_of(&optimizer, 0, i + 1);
        optimizer_update_apply(&update, row, 1, &gradients[i], 1);
    }
    return row[0];
}

static void the_optimisers_follow_their_formulas(void)
{
    const float gradients[] = {2, -1};
    CHECK_NEAR(train(OPTIMIZER(SGD, .learning_rate = 0.1), gradients, 2), 1 - 0.2 + 0.1);
    CHECK_NEAR(train(OPTIMIZER(SGD, .learning_rate = 0.1, .momentum = 0.9), gradients, 2),
               1 - 0.1 * 2 - 0.1 * (0.9 * 2 - 1));

    /* Kingma and Ba (2015). With its bias corrected, the first step is the learning rate. */
    const Muster__V1__TableOptimizer adam =
        OPTIMIZER(ADAM, .learning_rate = 0.1, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8);
    const double mean = (0.9 * 0.1 * 2 + 0.1 * -1) / (1 - 0.9 * 0.9);
    const double square = (0.999 * 0.001 * 4 + 0.001 * 1) / (1 - 0.999 * 0.999);
    CHECK_NEAR(train(adam, gradients, 1), 0.9);
    CHECK_NEAR(train(adam, gradients, 2), 0.9 - 0.1 * mean / sqrt(square));

    /* McMahan et al. (2013). The root of the accumulator goes from 3 to 5, so z is 4 - 2 / 0.25. */
    Muster__V1__TableOptimizer ftrl =
        OPTIMIZER(FTRL, .learning_rate = 0.25, .l1 = 1, .l2 = 2, .initial_accumulator = 9);
    CHECK_NEAR(train(ftrl, (float[]){4}, 1), (4.0 - 1) / (5 / 0.25 + 2 * 2));
    ftrl.l1 = 4;
    CHECK(train(ftrl, (float[]){4}, 1) == 0);
}

static void magnitudes_put_infinity_and_nan_last(void)
{
    CHECK(magnitude_value(magnitude_of_largest((float[]){1, -3, 2}, 3)) == 3);
    CHECK(magnitude_of_largest((float[]){-FLT_MAX}, 1) < MAGNITUDE_INFINITE);
    CHECK(magnitude_of_largest((float[]){1, -INFINITY}, 2) == MAGNITUDE_INFINITE);
    CHECK(magnitude_of_largest((float[]){NAN, INFINITY}, 2) > MAGNITUDE_INFINITE);
}

/* Returns shard 0 with one table, whose rows begin as zeros. */
static struct shard *shard_with_table(Muster__V1__TableOptimizer optimizer)
{
    Muster__V1__TableDefinition definition = MUSTER__V1__TABLE_DEFINITION__INIT;
    definition.name = "table";
    definition.width = WIDTH;
    definition.optimizer = &optimizer;
    struct shard *shard = shard_new(0);
    struct slice *slice = slice_new(&definition, 0, &budget);
    REQUIRE(shard != NULL && slice != NULL && shard_add_slice(shard, slice));
    return shard;
}

static uint64_t id_in_first_shard(size_t index)
{
    uint64_t id = 0;
    while (shard_of_row(id) != 0 || index-- > 0)
        id++;
    return id;
}

struct test_push {
    struct push push;
    struct request_target target;
    uint64_t id;
    float values[WIDTH];
};

/* Prepares a push of the gradient (value, -value) for the shard's row with that index. */
static muster_status prepare(struct test_push *out, struct shard *shard, size_t row, float value)
{
    struct slice *slice = shard_find(shard, "table");
    *out = (struct test_push){.id = id_in_first_shard(row), .values = {value, -value}};
    out->target = (struct request_target){.slices = {slice},
                                          .definition = &slice->definition,
                                          .ids = &out->id,
                                          .id_count = 1,
                                          .values = out->values,
                                          .count = WIDTH,
                                          .rows = 1};
    out->push.targets.memory = &out->target;
    out->push.target_count = 1;
    out->push.peak = magnitude_of_largest(out->values, WIDTH);
    return push_prepare(&out->push, first_shard, &budget, &error);
}

static float first_weight(const struct shard *shard, size_t row)
{
    float weights[WIDTH];
    slice_read(shard_find(shard, "table"), id_in_first_shard(row), weights);
    return weights[0];
}

static void free_all(struct shard *shard, struct test_push *pushes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        budget_block_fini(&pushes[i].push.gradients, &budget);
    shard_free(shard);
    CHECK_NUMBER(budget.used_bytes, 0);
}

static void a_step_applies_the_mean_over_all_of_its_pushes(void)
{
    struct shard *shard = shard_with_table(OPTIMIZER(SGD, .learning_rate = 1));
    struct test_push each[3];
    REQUIRE(prepare(&each[0], shard, 0, 3) == MUSTER_OK &&
            prepare(&each[1], shard, 0, 6) == MUSTER_OK &&
            prepare(&each[2], shard, 1, 12) == MUSTER_OK);
    struct push *const pushes[] = {&each[0].push, &each[1].push, &each[2].push};
    CHECK_NUMBER(push_try(pushes, 3, 1, &error), MUSTER_OK);
    push_apply(pushes, 3, 0);
    CHECK(first_weight(shard, 0) == 0);

    push_apply(pushes, 3, 1);
    CHECK(first_weight(shard, 0) == -3 && first_weight(shard, 1) == -4);
    CHECK_NUMBER(shard_find(shard, "table")->updates, 1);
    free_all(shard, each, 3);
}

static void a_push_beyond_the_budget_leaves_no_row(void)
{
    struct shard *shard = shard_with_table(OPTIMIZER(SGD, .learning_rate = 1));
    struct test_push push;
    budget.limit_bytes = sizeof(struct row_gradient) + WIDTH * sizeof(float);
    CHECK_FAILS(prepare(&push, shard, 0, 1), MUSTER_RESOURCE_EXHAUSTED, &error,
                "make a row of \"table\"");
    budget.limit_bytes = MIB;
    CHECK_NUMBER(shard_find(shard, "table")->row_count, 0);
    free_all(shard, &push, 1);
}

static void only_a_push_that_would_overflow_is_refused(void)
{
    struct shard *shard = shard_with_table(OPTIMIZER(SGD, .learning_rate = 1));
    struct test_push each[3];
    REQUIRE(prepare(&each[0], shard, 0, 1) == MUSTER_OK &&
            prepare(&each[1], shard, 0, 3e38F) == MUSTER_OK &&
            prepare(&each[2], shard, 0, 3e38F) == MUSTER_OK);
    struct push *const pushes[] = {&each[0].push, &each[1].push, &each[2].push};
    struct push_group group = {.pushes = pushes, .count = 1, .shards = 1, .own = first_shard};
    CHECK_NUMBER(overflow_check_push(pushes[0], &group, &error), MUSTER_OK);
    CHECK(!pushes[0]->is_risky);

    group.count = 2;
    CHECK_NUMBER(overflow_check_push(pushes[1], &group, &error), MUSTER_OK);
    CHECK(pushes[1]->is_risky && !overflow_would_occur(&group));

    /* Each large gradient is finite, but their sum is not. */
    group.count = 3;
    CHECK_FAILS(overflow_check_push(pushes[2], &group, &error), MUSTER_INVALID_ARGUMENT, &error,
                "infinite");
    CHECK(overflow_would_occur(&group));
    group.is_asynchronous = true;
    CHECK_FAILS(overflow_check_push(pushes[2], &group, &error), MUSTER_UNAVAILABLE, &error,
                "by itself");
    CHECK(first_weight(shard, 0) == 0);
    free_all(shard, each, 3);
}

static void the_oldest_receipt_is_evicted(void)
{
    struct shard *shard = shard_new(0);
    REQUIRE(shard != NULL);
    for (uint64_t i = 0; i <= LIMIT_RECEIPTS_OF_SHARD; i++)
        shard_add_receipt(
            shard, (struct push_receipt){.session = UINT64_MAX - i, .step = i + 1, .changes = i});
    CHECK_NUMBER(shard_counted_step(shard, UINT64_MAX), 0);
    for (uint64_t i = 1; i <= LIMIT_RECEIPTS_OF_SHARD; i++)
        CHECK_NUMBER(shard_counted_step(shard, UINT64_MAX - i), i + 1);
    shard_free(shard);
}

static struct buffer pack_a_trained_shard(void)
{
    struct shard *shard = shard_with_table(OPTIMIZER(SGD, .learning_rate = 1, .momentum = 0.5));
    struct test_push push;
    REQUIRE(prepare(&push, shard, 0, 2) == MUSTER_OK);
    push_apply((struct push *[]){&push.push}, 1, 1);
    shard->step = 7;
    shard_add_receipt(shard, (struct push_receipt){.session = 42, .step = 7, .changes = 1});
    shard_revise(shard, (struct shard_revision){.layout = 5, .updates = 3, .step = 7});
    struct buffer packed = {0};
    REQUIRE(shard_pack(shard, &packed));
    free_all(shard, &push, 1);
    return packed;
}

static void an_unpacked_shard_trains_on_with_its_momentum(void)
{
    struct buffer packed = pack_a_trained_shard();
    struct shard *shard;
    REQUIRE(shard_unpack(packed.memory, buffer_size(&packed), false, &budget, &shard, &error) ==
            MUSTER_OK);
    CHECK_NUMBER(shard->step, 7);
    CHECK_NUMBER(shard_counted_step(shard, 42), 7);
    CHECK(shard_has_revision(shard, (struct shard_revision){.layout = 5, .updates = 3}));
    CHECK(!shard_has_revision(shard, (struct shard_revision){.layout = 5, .updates = 4}));

    struct test_push push;
    REQUIRE(prepare(&push, shard, 0, 0) == MUSTER_OK);
    push_apply((struct push *[]){&push.push}, 1, 1);
    CHECK(first_weight(shard, 0) == -2 - 0.5F * 2);
    free_all(shard, &push, 1);
    buffer_fini(&packed);
}

static void check_refused(const struct buffer *packed, size_t size, const char *why)
{
    struct shard *shard;
    CHECK_FAILS(shard_unpack(packed->memory, size, false, &budget, &shard, &error),
                MUSTER_DATA_LOSS, &error, why);
    CHECK(shard == NULL && budget.used_bytes == 0);
}

static void a_damaged_shard_is_refused(void)
{
    struct buffer packed = pack_a_trained_shard();
    const size_t size = buffer_size(&packed);
    for (size_t shorter = 0; shorter < size; shorter++)
        check_refused(&packed, shorter, "a shard's");
    REQUIRE(buffer_append(&packed, "", 1));
    check_refused(&packed, size + 1, "end is not where it should be");

    /* The row's id comes just before its weights and their velocities. */
    uint64_t id = 0;
    while (shard_of_row(id) == 0)
        id++;
    memcpy(packed.memory + size - 2 * WIDTH * sizeof(float) - sizeof id, &id, sizeof id);
    check_refused(&packed, size, "row is out of place");
    buffer_fini(&packed);
}

UNIT_MAIN(CASE(the_optimisers_follow_their_formulas), CASE(magnitudes_put_infinity_and_nan_last),
          CASE(a_step_applies_the_mean_over_all_of_its_pushes),
          CASE(a_push_beyond_the_budget_leaves_no_row),
          CASE(only_a_push_that_would_overflow_is_refused), CASE(the_oldest_receipt_is_evicted),
          CASE(an_unpacked_shard_trains_on_with_its_momentum), CASE(a_damaged_shard_is_refused))
