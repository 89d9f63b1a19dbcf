#include "client/cli/doctor/peers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/doctor/findings.h"
#include "client/cli/doctor/host.h"
#include "client/cli/doctor/links.h"
#include "client/cli/doctor/pair.h"
#include "common/base/hash.h"
#include "common/base/text.h"

enum {
    /* The timeout for joining and for a call, unless a setting gives another. */
    DEFAULT_TIMEOUT_MS = 60000,
    TURN_MS = 600000,
    MOST_IN_TURN = 8, /* Up to this many ranks, only one pair is timed at a time. */
    MOST_PARTNERS = 31,
};

struct peer_check {
    struct doctor *doctor;
    muster_node *node;
    int32_t size;
    json_t *own; /* The pairs that this rank was in. */
    muster_error error;
};

static int64_t patience_ms(const struct doctor *doctor, enum setting setting)
{
    return settings_has(&doctor->settings, setting) ? settings_number(&doctor->settings, setting)
                                                    : DEFAULT_TIMEOUT_MS;
}

/* Chooses a run id for the doctor, so that it neither takes a rank in the real job nor uses up that
 * job's run id. Every rank arrives at the same name: that of the doctor's live run, or one derived
 * from the last run. */
static bool choose_run(struct doctor *doctor, char run_id[LIMIT_NAME_BYTES + 1])
{
    const Muster__V1__Job *last = doctor_find_run(doctor, NULL);
    const char *last_id = last != NULL ? last->run_id : "";
    const uint64_t hash = hash_bytes(HASH_START, last_id, strlen(last_id));
    run_id[0] = '\0';
    if (last == NULL || job_has_ended(last->state))
        return text_append(run_id, LIMIT_NAME_BYTES + 1, DOCTOR_RUN_PREFIX "%016" PRIx64, hash);
    if (run_id_is_doctors(last->run_id))
        return text_copy(run_id, LIMIT_NAME_BYTES + 1, last->run_id);
    doctor_add_finding(doctor, OUTCOME_WARNING, "peers",
                       "not tried, since job \"%s\" is running; give the doctor another --job",
                       doctor->job);
    return false;
}

/* Pairs the ranks as in a round-robin tournament. In each round every rank has one partner; with an
 * odd size, one rank is its own. */
static int32_t partner_of(int32_t size, int32_t round, int32_t rank)
{
    const int32_t circle = size - 1 + size % 2;
    if (rank == circle)
        return round;
    const int32_t other = (2 * round - rank + circle) % circle;
    return other == rank && circle < size ? circle : other;
}

static muster_status take_turn(struct peer_check *peer_check, int32_t other, bool is_ours)
{
    const struct doctor *doctor = peer_check->doctor;
    if (is_ours && other != doctor->rank)
        json_array_append_new(peer_check->own,
                              doctor_try_pair(peer_check->node, doctor->rank, other,
                                              patience_ms(doctor, SETTING_OP_TIMEOUT)));
    return muster_node_barrier(peer_check->node, "turn", 0, TURN_MS, &peer_check->error);
}

static muster_status try_pairs(struct peer_check *peer_check)
{
    const int32_t size = peer_check->size;
    const int32_t rank = peer_check->doctor->rank;
    muster_status status = MUSTER_OK;
    for (int32_t round = 0; round < MIN(size - 1 + size % 2, MOST_PARTNERS); round++) {
        const int32_t other = partner_of(size, round, rank);
        if (size > MOST_IN_TURN && status == MUSTER_OK)
            status = take_turn(peer_check, other, true);
        for (int32_t low = 0; size <= MOST_IN_TURN && low < size && status == MUSTER_OK; low++) {
            if (low < partner_of(size, round, low))
                status = take_turn(peer_check, other, low == MIN(rank, other));
        }
    }
    return status;
}

static json_t *describe_rank(const muster_comm *world, int32_t rank)
{
    muster_member member = {sizeof member};
    muster_comm_member(world, rank, &member, NULL);
    return json_pack("{sssssssb}", "nodeId", member.node_id, "locality", member.locality, "address",
                     member.address, "isDialOnly", member.is_dial_only != 0);
}

/* Publishes this rank's description. Each rank describes itself because a large world distributes
 * its member list over links, which may be broken. */
static muster_status publish(struct peer_check *peer_check)
{
    char key[16] = "";
    text_append(key, sizeof key, "%d", peer_check->doctor->rank);
    muster_comm *alone;
    muster_status status =
        muster_comm_group(peer_check->node, key, 1, NULL, &alone, &peer_check->error);
    if (status != MUSTER_OK)
        return status;
    json_t *whole = json_pack("{sosO}", "rank", describe_rank(alone, 0), "pairs", peer_check->own);
    char *text = json_dumps(whole, JSON_COMPACT);
    status = text != NULL
                 ? muster_kv_set(peer_check->node, key, text, strlen(text), &peer_check->error)
                 : error_no_memory(&peer_check->error);
    free(text);
    json_decref(whole);
    muster_comm_free(alone);
    return status;
}

static muster_status collect(struct peer_check *peer_check)
{
    muster_status status = MUSTER_OK;
    for (int32_t rank = 0; status == MUSTER_OK && rank < peer_check->size; rank++) {
        char key[16] = "";
        text_append(key, sizeof key, "%d", rank);
        muster_value *value;
        status = muster_kv_get(peer_check->node, key, TURN_MS, &value, &peer_check->error);
        json_t *whole = status == MUSTER_OK ? json_loadb(value->data, value->bytes, 0, NULL) : NULL;
        doctor_take_report(peer_check->doctor, rank, whole);
        json_decref(whole);
        muster_value_free(value);
    }
    return status;
}

static muster_status read_size(struct peer_check *peer_check)
{
    const Muster__V1__Job *job = doctor_find_run(peer_check->doctor, &peer_check->error);
    peer_check->size = job != NULL && job->settings != NULL ? job->settings->workers : 0;
    return job != NULL ? MUSTER_OK : peer_check->error.status;
}

static muster_status examine(struct peer_check *peer_check, const char *run_id)
{
    struct doctor *doctor = peer_check->doctor;
    const muster_node_options options = {.size = sizeof options,
                                         .run_id = run_id,
                                         .join_timeout_ms =
                                             patience_ms(doctor, SETTING_JOIN_TIMEOUT)};
    muster_status status = muster_node_join(&options, &peer_check->node, &peer_check->error);
    if (status != MUSTER_OK)
        return status;
    /* One rank on each host prints the results, since each launcher has a terminal of its own. */
    const char *local_rank = getenv("MUSTER_LOCAL_RANK");
    doctor->rank = muster_node_rank(peer_check->node);
    doctor->prints_for_all = local_rank != NULL ? strcmp(local_rank, "0") == 0 : doctor->rank == 0;
    status = read_size(peer_check);
    if (status == MUSTER_OK)
        status = try_pairs(peer_check);
    if (status == MUSTER_OK)
        status = publish(peer_check);
    if (status == MUSTER_OK && doctor->prints_for_all &&
        (status = collect(peer_check)) == MUSTER_OK)
        doctor_diagnose_links(doctor);
    return status == MUSTER_OK ? muster_node_finish(peer_check->node, &peer_check->error) : status;
}

void doctor_check_peers(struct doctor *doctor)
{
    char run_id[LIMIT_NAME_BYTES + 1];
    if (!choose_run(doctor, run_id))
        return;
    struct peer_check peer_check = {doctor, .own = json_array()};
    if (examine(&peer_check, run_id) != MUSTER_OK)
        doctor_add_finding(doctor, OUTCOME_FAILURE, "peers", "%s%s", peer_check.error.message,
                           peer_check.node == NULL &&
                                   peer_check.error.reason == MUSTER_REASON_TIMEOUT
                               ? "; start the doctor on every rank, or give it --alone"
                               : "");
    muster_node_free(peer_check.node);
    json_decref(peer_check.own);
}
