/* What `muster doctor`'s files share. The findings are kept as the JSON that --json prints. */
#pragma once

#include <jansson.h>
#include <muster/muster.h>

#include "client/cli/support/query.h"
#include "common/protocol/scheduler/methods.h"

enum outcome {
    OUTCOME_OK,
    OUTCOME_WARNING,
    OUTCOME_FAILURE
};

struct doctor {
    struct settings settings;
    struct query query;
    char job[LIMIT_NAME_BYTES + 1]; /* Empty if there is none. */
    json_t *checks;
    json_t *ranks;
    json_t *links;
    enum outcome worst;
    int32_t rank;        /* -1 until it has joined. */
    bool prints_for_all; /* For all ranks. Otherwise it prints only what is wrong here. */
};

/* findings.c */
PRINTF_LIKE(4)
void doctor_add_finding(struct doctor *doctor, enum outcome outcome, const char *subject,
                        const char *format, ...);
void doctor_print(const struct doctor *doctor, bool is_json);

/* Empty if it has no such string. */
const char *doctor_text_of(const json_t *object, const char *key);

/* links.c. Reports come in order of rank. */
void doctor_take_report(struct doctor *doctor, int32_t rank, const json_t *report);
void doctor_diagnose_links(struct doctor *doctor);

/* host.c: all that needs no other rank. False if the scheduler was not reached. */
bool doctor_check_host(struct doctor *doctor);

/* The latest run of its job, or NULL. */
const Muster__V1__Job *doctor_find_run(struct doctor *doctor, muster_error *error);

/* peers.c: joins the others, and tries the links between them. */
void doctor_check_peers(struct doctor *doctor);

/* pair.c. Both ranks call it. Each gets the same facts, but the reason for a detour only for its
 * own dial. NULL if memory ran out. */
json_t *doctor_try_pair(muster_node *node, int32_t rank, int32_t other, int64_t timeout_ms);
