#include "server/scheduler/core/services/log_lines.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/base/list.h"
#include "common/base/text.h"
#include "server/scheduler/core/effects.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/runs/retention.h"
#include "server/scheduler/core/services/receipts.h"

static size_t weight_of(const struct log_line *line)
{
    return sizeof *line + strlen(line->text);
}

static void drop_oldest(struct run *run)
{
    struct log_line *line = list_pop(&run->job_log.kept);
    record_drop(run, RECORD_LOG_LINE, line);
    run->job_log.bytes -= weight_of(line);
    retention_refund(run, weight_of(line) + OVERHEAD_BYTES);
    free(line);
}

struct log_line *log_lines_keep(struct run *run, const struct log_line *line,
                                struct byte_string text)
{
    struct log_line *copy = calloc(1, sizeof *copy + text.size + 1);
    if (copy == NULL)
        return NULL;
    *copy = *line;
    memcpy(copy->text, text.data, text.size);
    run->job_log.total = line->sequence;
    run->job_log.bytes += weight_of(copy);
    retention_charge(run, weight_of(copy) + OVERHEAD_BYTES);
    list_append(&run->job_log.kept, &copy->in_run, copy);
    return copy;
}

void log_lines_free(struct run *run)
{
    while (run->job_log.kept.count > 0)
        drop_oldest(run);
}

muster_status scheduler_log(const struct requester *requester, const char *text,
                            muster_error *error)
{
    struct run *run = requester->run;
    const struct byte_string bytes = {(const uint8_t *)text, strlen(text)};
    if (bytes.size > LIMIT_LOG_LINE_BYTES)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "message is %zu bytes long; the limit is %d", bytes.size,
                         LIMIT_LOG_LINE_BYTES);
    struct request_receipt *receipt;
    const muster_status status = receipt_begin(requester, bytes.size + 1, &receipt, NULL, error);
    if (receipt == NULL)
        return status;

    struct log_line line = {.sequence = run->job_log.total + 1,
                            .time_ms = run->scheduler->now_ms,
                            .rank = requester->node->rank};
    TEXT_COPY(line.node_id, requester->node->id);
    const struct log_line *kept = log_lines_keep(run, &line, bytes);
    if (kept == NULL)
        return receipt_end(requester, receipt, error_no_memory(error), 0);
    record_change(run, RECORD_LOG_LINE, kept);
    while (run->job_log.bytes > LIMIT_RUN_LOG_BYTES)
        drop_oldest(run);
    return receipt_end(requester, receipt, MUSTER_OK, 0);
}
