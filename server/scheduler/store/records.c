#include "server/scheduler/store/records.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "server/scheduler/core/model/group_data.h"
#include "server/scheduler/core/model/job_data.h"
#include "server/scheduler/core/model/node_data.h"
#include "server/scheduler/core/model/run_data.h"
#include "server/scheduler/core/model/scheduler_data.h"
#include "server/scheduler/core/model/types.h"
#include "server/scheduler/core/restore.h"
#include "server/scheduler/store/layouts.h"

#define NEXT STORE_SEPARATOR
#define NUMBER "%016" PRIx64

struct key {
    char text[LIMIT_KEY_BYTES + 2 * LIMIT_NAME_BYTES];
};

#define ADD(key, ...) text_append((key)->text, sizeof(key)->text, __VA_ARGS__)

static void add_node(struct key *key, const struct node *node)
{
    ADD(key, NEXT "b" NEXT NUMBER, node->number);
}

static void add_group(struct key *key, const struct group *group)
{
    ADD(key, NEXT "c" NEXT "%d%s", group->world_of, group->key);
}

static void add_generation(struct key *key, const struct generation *generation)
{
    add_group(key, generation->group);
    ADD(key, NEXT NUMBER, generation->number);
}

static struct key key_of(const struct record *record)
{
    const struct request_receipt *receipt = record->item;
    const struct entry *entry = record->item;
    const struct member *member = record->item;
    const struct instance *instance = record->item;
    struct key key;
    key.text[0] = '\0';
    ADD(&key, NUMBER, record->run->number);
    switch (record->kind) {
    case RECORD_NODE:
        add_node(&key, record->item);
        break;
    case RECORD_RECEIPT:
        if (receipt->node != NULL)
            add_node(&key, receipt->node);
        ADD(&key, NEXT "a" NEXT NUMBER, receipt->number);
        break;
    case RECORD_ROUTE:
        add_node(&key, entry->owner);
        ADD(&key, NEXT "b" NEXT "%s", entry->key);
        break;
    case RECORD_GROUP:
        add_group(&key, record->item);
        break;
    case RECORD_GENERATION:
        add_generation(&key, record->item);
        break;
    case RECORD_MEMBER:
        add_generation(&key, member->generation);
        ADD(&key, NEXT "a" NEXT "%08x", (unsigned)member->rank);
        break;
    case RECORD_INSTANCE:
        add_generation(&key, instance->generation);
        ADD(&key, NEXT "b" NEXT "%s", instance->key);
        break;
    case RECORD_EVENT:
        ADD(&key, NEXT "d" NEXT NUMBER, ((const struct job_event *)record->item)->sequence);
        break;
    case RECORD_VALUE:
        ADD(&key, NEXT "e" NEXT "%s", entry->key);
        break;
    case RECORD_LOG_LINE:
        ADD(&key, NEXT "f" NEXT NUMBER, ((const struct log_line *)record->item)->sequence);
        break;
    default:
        break;
    }
    return key;
}

static struct byte_string bytes_of_text(const char *text)
{
    return (struct byte_string){(const uint8_t *)text, strlen(text)};
}

static struct byte_string data_of(const struct record *record)
{
    const struct entry *entry = record->item;
    const struct job_event *event = record->item;
    switch (record->kind) {
    case RECORD_RUN:
        return bytes_of_text(record->run->job->name);
    case RECORD_ROUTE:
    case RECORD_VALUE:
        return (struct byte_string){entry->value, entry->size};
    case RECORD_EVENT:
        return (struct byte_string){event->data, event->data_size};
    case RECORD_LOG_LINE:
        return bytes_of_text(((const struct log_line *)record->item)->text);
    default:
        return (struct byte_string){0};
    }
}

static int append_json(const char *text, size_t size, void *buffer)
{
    return buffer_append(buffer, text, size) ? 0 : -1;
}

muster_status records_stage(struct store *store, const struct record *record, muster_error *error)
{
    const struct key key = key_of(record);
    if (record->change == RECORD_DROPPED) {
        store->drop(store, key.text);
        return MUSTER_OK;
    }
    const struct record_layout *layout = &record_layouts[record->kind];
    const struct byte_string data = data_of(record);
    struct buffer value = {0};
    json_t *contents = fields_encode(layout->fields, record->item);
    const bool is_whole =
        contents != NULL && buffer_append(&value, layout->name, strlen(layout->name)) &&
        buffer_append(&value, " ", 1) &&
        json_dump_callback(contents, append_json, &value, JSON_COMPACT) == 0 &&
        buffer_append(&value, "\n", 1) && buffer_append(&value, data.data, data.size);
    if (is_whole)
        store->put(store, key.text, buffer_data(&value), buffer_size(&value));
    json_decref(contents);
    buffer_fini(&value);
    return is_whole ? MUSTER_OK : error_no_memory(error);
}

union contents {
    struct run run;
    struct node node;
    struct request_receipt receipt;
    struct group group;
    struct member member;
    struct instance instance;
    struct job_event event;
    char generation[sizeof(struct generation)];
    char line[sizeof(struct log_line)];
};

static muster_status decode(const uint8_t *value, size_t size, union contents *contents,
                            struct stored_record *out, muster_error *error)
{
    const uint8_t *end = memchr(value, '\n', size);
    const uint8_t *space = end != NULL ? memchr(value, ' ', (size_t)(end - value)) : NULL;
    const size_t name_size = space != NULL ? (size_t)(space - value) : 0;
    enum record_kind kind = 0;
    while (kind < RECORD_KIND_END && (strlen(record_layouts[kind].name) != name_size ||
                                      memcmp(record_layouts[kind].name, value, name_size) != 0))
        kind++;
    json_t *object = space != NULL && kind < RECORD_KIND_END
                         ? json_loadb((const char *)space, (size_t)(end - space), 0, NULL)
                         : NULL;
    if (object == NULL)
        return error_set(error, MUSTER_DATA_LOSS, "it is no record");
    *out = (struct stored_record){
        .kind = kind, .contents = contents, .data = {end + 1, size - (size_t)(end + 1 - value)}};
    memset(contents, 0, sizeof *contents);
    const muster_status status =
        fields_decode(record_layouts[kind].fields, object, contents, error);
    json_decref(object);
    return status;
}

static muster_status restore(void *restoration, const char *key, const uint8_t *value, size_t size,
                             muster_error *error)
{
    union contents contents;
    struct stored_record stored;
    struct record record;
    name_text job = "";
    muster_status status = decode(value, size, &contents, &stored, error);
    if (status == MUSTER_OK) {
        const char *last = strrchr(key, NEXT[0]);
        if (stored.kind == RECORD_RUN)
            text_append(job, sizeof job, "%.*s", (int)MIN(stored.data.size, sizeof job),
                        (const char *)stored.data.data);
        stored.name = stored.kind == RECORD_RUN || last == NULL ? job : last + 1;
        status = restoration_add(restoration, &stored, &record, error);
    }
    /* If the key differs, the record's parent is missing, and the record was attached to an earlier
     * parent. */
    if (status == MUSTER_OK && strcmp(key_of(&record).text, key) != 0)
        status = error_set(error, MUSTER_DATA_LOSS, "what it belongs to is missing");
    return status == MUSTER_DATA_LOSS
               ? error_wrap(error, status, "the state is corrupt, at record \"%.200s\"", key)
               : status;
}

muster_status records_load(struct store *store, struct scheduler *scheduler, muster_error *error)
{
    struct restoration restoration = {scheduler};
    const muster_status loaded = store->load(store, restore, &restoration, error);
    const muster_status status = restoration_end(&restoration, loaded, error);
    return status == MUSTER_DATA_LOSS && loaded == MUSTER_OK
               ? error_wrap(error, status, "the state is corrupt")
               : status;
}
