#include "client/cli/doctor/links.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/doctor/findings.h"
#include "common/base/text.h"

static json_t *dial_of(const json_t *pair, size_t index)
{
    return json_array_get(json_object_get(pair, "dials"), index);
}

static json_int_t rank_of(const json_t *dial, const char *end)
{
    return json_integer_value(json_object_get(dial, end));
}

/* Returns the index at which the pair is, or belongs, among links that are sorted by their ranks.
 */
static size_t find_place(const json_t *links, const json_t *pair)
{
    const json_t *wanted = dial_of(pair, 0);
    size_t first = 0;
    for (size_t end = json_array_size(links); first < end;) {
        const size_t middle = first + (end - first) / 2;
        const json_t *dial = dial_of(json_array_get(links, middle), 0);
        const char *key = rank_of(dial, "from") != rank_of(wanted, "from") ? "from" : "to";
        if (rank_of(dial, key) < rank_of(wanted, key))
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* Where two reports describe one dial, the rank that dialled is believed. */
void doctor_take_report(struct doctor *doctor, int32_t rank, const json_t *report)
{
    json_array_append(doctor->ranks, json_object_get(report, "rank"));
    const json_t *pairs = json_object_get(report, "pairs");
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        json_t *pair = json_array_get(pairs, i);
        const size_t place = find_place(doctor->links, pair);
        if (rank_of(dial_of(pair, 0), "from") == rank)
            json_array_insert(doctor->links, place, pair);
        else
            json_array_set(json_object_get(json_array_get(doctor->links, place), "dials"), 1,
                           dial_of(pair, 1));
    }
}

static const char *advise(const char *reason)
{
    if (strstr(reason, "MUSTER_ADVERTISE") != NULL)
        return "correct or unset that, or let the other rank through to it";
    if (strstr(reason, "--relay-listen") != NULL)
        return "let one of the two dial the other (MUSTER_LISTEN fixes the port, and "
               "MUSTER_INTERFACE the network), or give the scheduler a relay";
    if (strstr(reason, "relay") != NULL)
        return "let both reach the relay, or one of them the other";
    return "look for a firewall, lost packets or an MTU that is too large between them";
}

/* Returns the end of an error message. The ranks that it names earlier are numbered within the
 * pair's own group, and would mislead. */
static const char *cause_in(const char *reason)
{
    const char *mark = strstr(reason, " failed: ");
    return mark != NULL ? mark + strlen(" failed: ") : reason;
}

static void judge_dial(struct doctor *doctor, const json_t *dial, bool is_news)
{
    const json_int_t to = rank_of(dial, "to");
    const json_t *target = json_array_get(doctor->ranks, (size_t)to);
    const char *path = doctor_text_of(dial, "path");
    const char *reason = doctor_text_of(dial, "reason");
    char subject[48] = "";
    text_append(subject, sizeof subject, "%lld to %lld", rank_of(dial, "from"), to);
    if (strcmp(path, "failed") == 0 && is_news)
        doctor_add_finding(doctor, OUTCOME_FAILURE, subject, "%s; %s", cause_in(reason),
                           advise(reason));
    else if (strcmp(path, "failed") != 0 && strcmp(path, "direct") != 0 &&
             !json_is_true(json_object_get(target, "isDialOnly")))
        doctor_add_finding(
            doctor, OUTCOME_WARNING, subject,
            "%s%sthe link is %s; let that dial through, choose another network with "
            "MUSTER_INTERFACE, or set MUSTER_DIAL_ONLY=1 on rank %lld to spare the wait",
            reason, reason[0] != '\0' ? ", so " : "", path, to);
}

void doctor_diagnose_links(struct doctor *doctor)
{
    const size_t size = json_array_size(doctor->ranks);
    const size_t count = json_array_size(doctor->links);
    size_t working = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *pair = json_array_get(doctor->links, i);
        const bool works[] = {strcmp(doctor_text_of(dial_of(pair, 0), "path"), "failed") != 0,
                              strcmp(doctor_text_of(dial_of(pair, 1), "path"), "failed") != 0};
        judge_dial(doctor, dial_of(pair, 0), true);
        judge_dial(doctor, dial_of(pair, 1), works[0]);
        working += works[0] && works[1];
    }
    doctor_add_finding(doctor, working == count ? OUTCOME_OK : OUTCOME_FAILURE, "peers",
                       "%zu of %zu pairs can talk%s", working, count,
                       count < size * (size - 1) / 2 ? "; in so large a job, only these are tried"
                                                     : "");
}
