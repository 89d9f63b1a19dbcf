/* Fuzzes a plan, followed after a NUL byte by changes to it. The input is also tried as the terms
 * that a client is sent. */
#include "common/federated/tensor_roles.h"
#include "tests/fuzz/fuzz.h"

static void check_exclusions(const struct plan *plan)
{
    struct layout layout;
    muster_error error;
    REQUIRE(layout_init(&layout, 2, "", NULL) == MUSTER_OK &&
            layout_add(&layout, "w", "F32", NULL, 0, NULL) == MUSTER_OK &&
            layout_add(&layout, "bn.mean", "F32", NULL, 0, NULL) == MUSTER_OK);
    if (tensor_roles_mark(plan, &layout, &error) != MUSTER_OK)
        fuzz_check_error(&error);
    else
        REQUIRE(!layout.specs[0]->is_excluded || !layout.specs[1]->is_excluded);
    layout_fini(&layout);
}

/* A client must read the terms as the server did. */
static void check_terms(const struct terms *own)
{
    static struct terms read;
    REQUIRE(terms_parse(own->text, &read, NULL) == MUSTER_OK);
    REQUIRE(read.masking.threshold == own->masking.threshold &&
            read.masking.word_bytes == own->masking.word_bytes &&
            read.masking.clip == own->masking.clip && read.privacy.mu == own->privacy.mu);
    REQUIRE(!terms_are_masked(own) || 2 * own->masking.threshold > own->clients);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct plan plan;
    static struct plan again;
    char *text = fuzz_text(data, size);
    muster_error error;
    if (terms_parse(text, &again.terms, &error) != MUSTER_OK)
        fuzz_check_error(&error);
    const muster_status status =
        plan_parse(text, text + MIN(strlen(text) + 1, size), &plan, &error);
    free(text);
    if (status != MUSTER_OK) {
        fuzz_check_error(&error);
        return 0;
    }
    const struct plan_rules *rules = &plan.rules;
    REQUIRE(rules->threshold >= 1 && rules->threshold <= rules->clients);
    REQUIRE(rules->start_window_ms > 0 && rules->training_window_ms > 0 &&
            rules->update_window_ms > 0 && rules->review_window_ms >= 0);
    /* A server stores this text, and parses it again after a restart. */
    REQUIRE(plan_parse(plan.text, "", &again, NULL) == MUSTER_OK);
    REQUIRE(strcmp(plan.text, again.text) == 0 && memcmp(rules, &again.rules, sizeof *rules) == 0);
    REQUIRE(plan.optimizer.learning_rate == again.optimizer.learning_rate);
    check_exclusions(&plan);
    check_terms(&plan.terms);
    return 0;
}
