#include "server/scheduler/store/layouts.h"

#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"

/* clang-format off */
#define NUMBER(name, member, least, most) {name, FIELD_NUMBER, FIELD_AT(OF, member), least, most}
#define TEXT(name, member) {name, FIELD_TEXT, FIELD_AT(OF, member)}
#define NUMBERS(name, member, unit) {name, FIELD_NUMBERS, FIELD_AT(OF, member), sizeof(unit)}
#define STRUCT(name, member, table) {name, FIELD_STRUCT, FIELD_AT(OF, member), .fields = (table)}

#define FLAG(name, member) NUMBER(name, member, 0, 1)
#define INT32(name, member) NUMBER(name, member, INT32_MIN, INT32_MAX)
#define INT64(name, member) NUMBER(name, member, INT64_MIN, INT64_MAX)
#define COUNTER(name, member) NUMBER(name, member, 0, INT64_MAX / 2)
#define DURATION(name, member) NUMBER(name, member, 0, LIMIT_DURATION_MS)
#define SIZE(name, member) NUMBER(name, member, 0, LIMIT_ROLE_NODES)
#define RANK(name, member) NUMBER(name, member, -1, LIMIT_ROLE_NODES - 1)

#define OF muster_error
static const struct field error_fields[] = {
    NUMBER("code", status, 0, MUSTER_UNAUTHENTICATED), INT32("reason", reason), INT32("rank", rank),
    TEXT("message", message),
    {NULL}};
#undef OF

#define OF struct cause
static const struct field cause_fields[] = {
    STRUCT("error", error, error_fields), TEXT("nodeId", node_id),
    {NULL}};
#undef OF

#define OF struct job_settings
static const struct field settings_fields[] = {
    SIZE("workers", workers), SIZE("servers", servers),
    NUMBER("onFailure", on_failure, POLICY_ABORT, POLICY_SHRINK),
    NUMBER("order", order, ORDER_LOCALITY, ORDER_ID),
    NUMBER("transport", transport, TRANSPORT_AUTO, TRANSPORT_PLAINTEXT),
    NUMBER("nodeTimeoutMs", node_timeout_ms, LIMIT_NODE_TIMEOUT_MIN_MS, LIMIT_DURATION_MS),
    NUMBER("minWorkers", min_workers, 1, LIMIT_ROLE_NODES),
    DURATION("settleTimeMs", settle_time_ms),
    {NULL}};
#undef OF

#define OF struct rank_table
static const struct field rank_table_fields[] = {
    SIZE("size", size), SIZE("settled", settled), FLAG("hasNewRanks", has_new_ranks),
    FLAG("isChanging", is_changing), COUNTER("resizeDueId", resize_due_id),
    NUMBERS("closings", closings, int32_t), NUMBER("closingCount", closing_count, 0, LIMIT_CLOSINGS),
    TEXT("stepId", step_id),
    {NULL}};
#undef OF

#define OF struct size_change
static const struct field change_fields[] = {
    NUMBER("kind", kind, 0, RUN_ROLLING_BACK), FLAG("takesWhatComes", is_open_ended),
    FLAG("isApplied", is_applied), FLAG("hasFormed", has_formed), DURATION("timeoutMs", timeout_ms),
    SIZE("oldWorkers", old_workers), COUNTER("sequence", sequence),
    {NULL}};
#undef OF

#define OF struct run
static const struct field run_fields[] = {
    COUNTER("number", number), TEXT("id", id), NUMBER("repeat", repeat, 0, INT32_MAX),
    NUMBER("state", state, 1, RUN_STATE_END - 1),
    COUNTER("epoch", epoch), FLAG("haveWorkersFinished", have_workers_finished),
    STRUCT("settings", settings, settings_fields), SIZE("firstWorkers", first_workers),
    SIZE("firstServers", first_servers), STRUCT("change", change, change_fields),
    NUMBER("heartbeatMs", heartbeat_ms, 1, INT32_MAX),
    STRUCT("firstCause", causes.first, cause_fields), STRUCT("loss", causes.loss, cause_fields),
    STRUCT("groupFailure", causes.group_failure, cause_fields), COUNTER("groupFailureMs", causes.group_failure_ms),
    STRUCT("workers", rank_tables[ROLE_WORKER], rank_table_fields),
    STRUCT("servers", rank_tables[ROLE_SERVER], rank_table_fields),
    COUNTER("communicatorCount", grouping.communicator_count), COUNTER("eventCount", event_log.total),
    COUNTER("startedMs", started_ms), COUNTER("endedMs", ended_ms),
    {NULL}};
#undef OF

#define OF struct identity
static const struct field identity_fields[] = {
    NUMBER("kind", kind, 0, IDENTITY_UNCHECKED), TEXT("name", name), TEXT("job", job),
    TEXT("certificate", certificate),
    {NULL}};
#undef OF

#define OF struct node
static const struct field node_fields[] = {
    COUNTER("number", number), TEXT("id", id), TEXT("incarnation", incarnation),
    TEXT("lease", lease), STRUCT("identity", identity, identity_fields),
    NUMBER("role", role, ROLE_WORKER, ROLE_SERVER),
    NUMBER("state", state, NODE_WAITING, NODE_REMOVED), RANK("rank", rank),
    NUMBER("closings", closings, 0, LIMIT_CLOSINGS),
    RANK("requestedRank", requested_rank), DURATION("joinTimeoutMs", join_timeout_ms),
    COUNTER("priorEvents", prior_events), FLAG("isDoomed", is_departing), FLAG("isRetired", is_retired),
    TEXT("locality", locality), TEXT("address", peer.address), TEXT("fingerprint", peer.fingerprint),
    NUMBERS("cpuMask", process.cpu_mask, uint8_t),
    NUMBER("cpuMaskSize", process.cpu_mask_size, 0, LIMIT_CPU_MASK_BYTES), INT32("pid", process.pid),
    TEXT("version", process.version), TEXT("launcherId", process.launcher_id), FLAG("canProbe", features.can_probe),
    FLAG("canPassMembers", features.can_pass_members), FLAG("canTakeSignals", features.can_take_signals),
    FLAG("hasLongTransfers", features.has_long_transfers),
    NUMBER("inbound", peer.inbound, INBOUND_UNSTATED, INBOUND_NONE),
    STRUCT("fate", departure.fate, error_fields), TEXT("successor", departure.successor), FLAG("isEvicted", departure.is_evicted),
    STRUCT("unheard", diagnosis.unseen_mismatch, cause_fields),
    {NULL}};
#undef OF

#define OF struct request_receipt
static const struct field receipt_fields[] = {
    COUNTER("number", number), TEXT("requestId", request_id), INT64("result", result),
    INT64("digest", digest), FLAG("isBarrier", is_barrier),
    {NULL}};
#undef OF

#define OF struct group
static const struct field group_fields[] = {
    TEXT("key", key), NUMBER("worldOf", world_of, 0, ROLE_SERVER),
    COUNTER("generationCount", generation_count),
    {NULL}};
#undef OF

#define OF struct generation
static const struct field generation_fields[] = {
    COUNTER("number", number), COUNTER("communicatorId", communicator_id),
    TEXT("communicatorKey", communicator_key), COUNTER("epoch", epoch),
    FLAG("wantsReport", wants_report), STRUCT("failure", failure, cause_fields),
    TEXT("deviceType", device_type), NUMBER("size", size, 1, 2 * LIMIT_ROLE_NODES),
    {NULL}};
#undef OF

#define OF struct arguments
static const struct field arguments_fields[] = {
    TEXT("operation", operation), TEXT("dtype", dtype), TEXT("reduction", reduction),
    TEXT("algorithm", algorithm), TEXT("layout", layout), INT64("count", count),
    INT32("root", root),
    {NULL}};
#undef OF

#define OF struct call_report
static const struct field call_fields[] = {
    INT64("sequence", sequence), INT32("history", history),
    STRUCT("arguments", arguments, arguments_fields),
    {NULL}};
#undef OF

#define OF struct member
static const struct field member_fields[] = {
    COUNTER("node", node_number), TEXT("requestId", request_id), INT32("device", device),
    NUMBER("task", task, 0, 2 * LIMIT_ROLE_NODES), INT64("step", step), FLAG("isHeld", is_held),
    FLAG("hasReported", has_reported), FLAG("hasLeft", has_left),
    FLAG("hasLeftContent", has_left_cleanly), STRUCT("known", known, call_fields),
    {NULL}};
#undef OF

#define OF struct instance_terms
static const struct field terms_fields[] = {
    STRUCT("arguments", arguments, arguments_fields), NUMBERS("shape", shape, uint64_t),
    NUMBER("dimensions", dimensions, 0, LIMIT_DIMENSIONS),
    {NULL}};
#undef OF

#define OF struct instance
static const struct field instance_fields[] = {
    TEXT("key", key), STRUCT("terms", terms, terms_fields), FLAG("isResolved", is_resolved),
    STRUCT("failure", failure, error_fields),
    {NULL}};
#undef OF

#define OF struct job_event
static const struct field event_fields[] = {
    COUNTER("sequence", sequence), COUNTER("timeMs", time_ms),
    NUMBER("type", type, EVENT_JOB_READY, EVENT_USER), NUMBER("state", state, 1, RUN_STATE_END - 1),
    COUNTER("epoch", epoch), SIZE("workers", workers), SIZE("servers", servers),
    STRUCT("cause", cause, cause_fields), COUNTER("communicatorId", communicator_id),
    INT32("code", code),
    {NULL}};
#undef OF

#define OF struct log_line
static const struct field line_fields[] = {
    COUNTER("sequence", sequence), COUNTER("timeMs", time_ms), TEXT("nodeId", node_id),
    RANK("rank", rank),
    {NULL}};
#undef OF

/* clang-format on */

static const struct field no_fields[] = {{NULL}};

const struct record_layout record_layouts[RECORD_KIND_END] = {
    [RECORD_RUN] = {"run", run_fields},
    [RECORD_NODE] = {"node", node_fields},
    [RECORD_RECEIPT] = {"receipt", receipt_fields},
    [RECORD_ROUTE] = {"route", no_fields},
    [RECORD_GROUP] = {"group", group_fields},
    [RECORD_GENERATION] = {"generation", generation_fields},
    [RECORD_MEMBER] = {"member", member_fields},
    [RECORD_INSTANCE] = {"instance", instance_fields},
    [RECORD_EVENT] = {"event", event_fields},
    [RECORD_VALUE] = {"value", no_fields},
    [RECORD_LOG_LINE] = {"line", line_fields},
};
