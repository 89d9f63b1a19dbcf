#include "client/cli/support/job_table.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/support/table.h"
#include "common/base/text.h"

struct word job_table_word(const ProtobufCEnumDescriptor *type, unsigned number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, (int)number);
    const size_t prefix_size = strlen(type->values[0].name) - strlen("UNSPECIFIED");
    struct word word = {""};
    if (value == NULL)
        text_append(word.text, sizeof word.text, "%u", number);
    else
        TEXT_COPY(word.text, value->name + prefix_size);
    for (char *at = word.text; *at != '\0'; at++)
        *at = (char)(*at == '_' ? ' ' : tolower((unsigned char)*at));
    return word;
}

static int64_t size_of(const Muster__V1__Job *job)
{
    return job->settings != NULL ? (int64_t)job->settings->workers + job->settings->servers : 0;
}

void job_table_print_list(Muster__V1__Job *const *jobs, size_t count)
{
    struct table table;
    table_init(&table,
               (const char *const[]){"JOB", "RUN", "STATE", "EPOCH", "NODES", "FIRST CAUSE", NULL});
    for (size_t i = 0; i < count; i++) {
        const Muster__V1__Job *job = jobs[i];
        table_add(&table, "%s", job->job);
        table_add(&table, "%s", job->run_id);
        table_add(&table, "%s",
                  job_table_word(&muster__v1__job_state__descriptor, job->state).text);
        table_add(&table, "%" PRIu64, job->epoch);
        table_add(&table, "%d/%" PRId64, job->present_count, size_of(job));
        table_add(&table, "%s", job->first_cause != NULL ? job->first_cause->message : "");
    }
    table_print(&table);
}

void job_table_print_line(const char *label, const char *text)
{
    char shown[8192];
    text_escape(shown, sizeof shown, text);
    if (shown[0] != '\0')
        printf("%s%s\n", label, shown);
}

static void add_call(struct table *table, const Muster__V1__Call *call)
{
    char text[400] = "";
    if (call != NULL) {
        TEXT_COPY(text, call->operation);
        if (call->sequence != 0)
            text_append(text, sizeof text, " #%" PRIu64, call->sequence);
        text_append(text, sizeof text, " in \"%s\" for %s", call->group,
                    text_duration(call->elapsed_ms).text);
    }
    for (size_t i = 0; call != NULL && i < call->n_waiting_for; i++)
        text_append(text, sizeof text, i == 0 ? ", waiting for rank %d" : ", %d",
                    call->waiting_for[i]);
    table_add(table, "%s", text);
}

static void print_nodes(const Muster__V1__Job *job)
{
    struct table table;
    table_init(&table, (const char *const[]){"RANK", "NODE", "ROLE", "STATE", "LOCALITY", "PID",
                                             "ADDRESS", "SILENT", "CALL", NULL});
    for (size_t i = 0; i < job->n_nodes; i++) {
        const Muster__V1__Node *node = job->nodes[i];
        table_add(&table, node->rank >= 0 ? "%d" : "-", node->rank);
        table_add(&table, "%s", node->node_id);
        table_add(&table, "%s", job_table_word(&muster__v1__role__descriptor, node->role).text);
        table_add(&table, "%s",
                  job_table_word(&muster__v1__node_state__descriptor, node->state).text);
        table_add(&table, "%s", node->locality);
        table_add(&table, node->pid != 0 ? "%d" : "-", node->pid);
        table_add(&table, "%s",
                  node->inbound == MUSTER__V1__INBOUND__INBOUND_NONE ? "dials out" : node->address);
        table_add(&table, "%s",
                  node->state != MUSTER__V1__NODE_STATE__NODE_STATE_FINISHED &&
                          node->state != MUSTER__V1__NODE_STATE__NODE_STATE_REMOVED
                      ? text_duration(node->silent_ms).text
                      : "");
        add_call(&table, node->call);
    }
    table_print(&table);
}

void job_table_print(const Muster__V1__Job *job)
{
    char line[1024] = "";
    text_append(line, sizeof line, "%s: %s, %d of %" PRId64 " nodes, epoch %" PRIu64 ", run %s",
                job->job, job_table_word(&muster__v1__job_state__descriptor, job->state).text,
                job->present_count, size_of(job), job->epoch, job->run_id);
    if (job->settings != NULL)
        text_append(
            line, sizeof line, ", transport %s, on failure %s",
            job_table_word(&muster__v1__transport__descriptor, job->settings->transport).text,
            job_table_word(&muster__v1__failure_policy__descriptor, job->settings->on_failure)
                .text);
    if (job->spare_count > 0)
        text_append(line, sizeof line, "; spares: %d", job->spare_count);
    if (job->is_suspended)
        text_append(line, sizeof line, "; suspended");
    job_table_print_line("job ", line);
    job_table_print_line("first cause: ",
                         job->first_cause != NULL ? job->first_cause->message : "");
    const char *loss = job->last_loss != NULL ? job->last_loss->message : "";
    if (job->first_cause == NULL)
        job_table_print_line("last loss: ", loss);
    if (job->group_failure != NULL &&
        (loss[0] == '\0' || strncmp(job->group_failure->message, loss, strlen(loss)) != 0))
        job_table_print_line("a group failed: ", job->group_failure->message);
    job_table_print_line(job->state == MUSTER__V1__JOB_STATE__JOB_STATE_FORMING ||
                                 job->state == MUSTER__V1__JOB_STATE__JOB_STATE_READY
                             ? "forming: "
                             : "held up: ",
                         job->forming_message);

    line[0] = '\0';
    for (size_t i = 0; i < job->n_waiting_for; i++)
        text_append(line, sizeof line, "%s%s", i > 0 ? ", " : "", job->waiting_for[i]);
    job_table_print_line("waiting for: ", line);
    if (job->n_nodes > 0) {
        printf("\n");
        print_nodes(job);
    }
}
