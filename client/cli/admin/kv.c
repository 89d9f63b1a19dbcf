#include "client/cli/admin/kv.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/support/admin_command.h"
#include "common/base/clock.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/config/flags.h"

struct options {
    const char *file;
    const char *expect;
    const char *timeout;
    int64_t number; /* The amount for `add`, or the timeout in milliseconds for `wait`. */
    ProtobufCBinaryData value;
};

#define REQUEST(type, initial)                                                                     \
    Muster__V1__##type##Request request = MUSTER__V1__##initial##_REQUEST__INIT;                   \
    request.job = admin->job;                                                                      \
    request.run_id = admin->run_id

static muster_status check_key(struct admin *admin)
{
    return text_check_name("KEY", admin->operand_count > 0 ? admin->operands[0] : "",
                           LIMIT_KEY_BYTES, &admin->error);
}

static muster_status check_value(struct admin *admin)
{
    static uint8_t bytes[LIMIT_VALUE_BYTES + 1];
    struct options *options = admin->context;
    if ((admin->operand_count == 2) == (options->file != NULL))
        return error_set(&admin->error, MUSTER_INVALID_ARGUMENT, "give either VALUE or --file");
    if (options->file == NULL) {
        options->value =
            (ProtobufCBinaryData){strlen(admin->operands[1]), (uint8_t *)admin->operands[1]};
        return check_key(admin);
    }
    FILE *file = strcmp(options->file, "-") == 0 ? stdin : fopen(options->file, "rb");
    options->value =
        (ProtobufCBinaryData){file != NULL ? fread(bytes, 1, sizeof bytes, file) : 0, bytes};
    const int failure = file == NULL || ferror(file) ? errno : 0;
    if (file != NULL)
        fclose(file);
    if (failure != 0)
        return error_system(&admin->error, MUSTER_INVALID_ARGUMENT, failure, "read %s",
                            options->file);
    if (options->value.len > LIMIT_VALUE_BYTES)
        return error_set(&admin->error, MUSTER_INVALID_ARGUMENT,
                         "%s is longer than a value's limit of %d bytes", options->file,
                         LIMIT_VALUE_BYTES);
    return check_key(admin);
}

/* Prints exactly the value's bytes, unless they go to a terminal that would act on them. */
static muster_status print_value(const struct admin *admin,
                                 const Muster__V1__GetValueResponse *found)
{
    if (found == NULL)
        return admin->error.status;
    if (!isatty(STDOUT_FILENO)) {
        if (found->value.len > 0)
            fwrite(found->value.data, 1, found->value.len, stdout);
        return MUSTER_OK;
    }
    static char text[LIMIT_VALUE_BYTES + 1];
    static char shown[4 * LIMIT_VALUE_BYTES + 1];
    const size_t size = MIN(found->value.len, LIMIT_VALUE_BYTES);
    if (size > 0)
        memcpy(text, found->value.data, size);
    for (size_t at = 0; at <= size; at += strlen(text + at) + 1) {
        text_escape(shown, sizeof shown, text + at);
        printf("%s%s", at > 0 ? "\\x00" : "", shown);
    }
    printf("\n");
    return MUSTER_OK;
}

static muster_status get(struct admin *admin)
{
    REQUEST(GetValue, GET_VALUE);
    request.key = admin->operands[0];
    return print_value(admin, admin_call(admin, &method_get_value, &request.base));
}

static muster_status check_wait(struct admin *admin)
{
    struct options *options = admin->context;
    if (parse_duration(options->timeout, 1, &options->number, &admin->error) != MUSTER_OK)
        return error_wrap(&admin->error, MUSTER_INVALID_ARGUMENT, "--timeout is \"%.40s\"",
                          options->timeout);
    return check_key(admin);
}

/* Waits for the key. Once the scheduler has answered, this also waits out its restarts. */
static muster_status wait_for(struct admin *admin)
{
    const int64_t timeout_ms = ((const struct options *)admin->context)->number;
    const int64_t started_ms = clock_now_ms();
    if (get(admin) != MUSTER_NOT_FOUND)
        return admin->error.status;
    REQUEST(WaitValue, WAIT_VALUE);
    request.key = admin->operands[0];
    request.timeout_ms = admin->query.wait_ms = timeout_ms;
    const Muster__V1__GetValueResponse *found;
    while ((found = admin_call(admin, &method_wait_value, &request.base)) == NULL &&
           admin->error.status == MUSTER_UNAVAILABLE && !admin->is_private &&
           (request.timeout_ms = started_ms + timeout_ms - clock_now_ms()) > 0)
        admin_pause();
    return print_value(admin, found);
}

static muster_status set(struct admin *admin)
{
    REQUEST(SetValue, SET_VALUE);
    request.key = admin->operands[0];
    request.value = ((const struct options *)admin->context)->value;
    admin_call(admin, &method_set_value, &request.base);
    return admin->error.status;
}

static muster_status append(struct admin *admin)
{
    REQUEST(AppendValue, APPEND_VALUE);
    request.key = admin->operands[0];
    request.value = ((const struct options *)admin->context)->value;
    admin_call(admin, &method_append_value, &request.base);
    return admin->error.status;
}

static muster_status check_amount(struct admin *admin)
{
    struct options *options = admin->context;
    if (parse_integer(admin->operands[1], -INT64_MAX, INT64_MAX, &options->number, &admin->error) !=
        MUSTER_OK)
        return error_wrap(&admin->error, MUSTER_INVALID_ARGUMENT, "AMOUNT is \"%.40s\"",
                          admin->operands[1]);
    return check_key(admin);
}

static muster_status add(struct admin *admin)
{
    REQUEST(AddValue, ADD_VALUE);
    request.key = admin->operands[0];
    request.amount = ((const struct options *)admin->context)->number;
    const Muster__V1__AddValueResponse *response =
        admin_call(admin, &method_add_value, &request.base);
    if (response != NULL)
        printf("%" PRId64 "\n", response->sum);
    return admin->error.status;
}

static muster_status compare_and_set(struct admin *admin)
{
    const struct options *options = admin->context;
    REQUEST(CompareAndSet, COMPARE_AND_SET);
    request.key = admin->operands[0];
    request.value = options->value;
    if (options->expect != NULL) {
        request.expectation_case = MUSTER__V1__COMPARE_AND_SET_REQUEST__EXPECTATION_EXPECTED;
        request.expected =
            (ProtobufCBinaryData){strlen(options->expect), (uint8_t *)options->expect};
    }
    const Muster__V1__CompareAndSetResponse *response =
        admin_call(admin, &method_compare_and_set, &request.base);
    if (response == NULL || response->was_set)
        return admin->error.status;
    if (!response->is_present)
        return error_set(&admin->error, MUSTER_ABORTED, "not set: the key has no value");
    return error_set(&admin->error, MUSTER_ABORTED, "not set: the value is \"%.*s\"",
                     (int)MIN(response->value.len, 400),
                     response->value.len > 0 ? (const char *)response->value.data : "");
}

static muster_status delete_key(struct admin *admin)
{
    REQUEST(DeleteValue, DELETE_VALUE);
    request.key = admin->operands[0];
    const Muster__V1__DeleteValueResponse *response =
        admin_call(admin, &method_delete_value, &request.base);
    if (response != NULL && !response->was_present)
        fprintf(stderr, "(key \"%s\" had no value)\n", request.key);
    return admin->error.status;
}

static muster_status list(struct admin *admin)
{
    REQUEST(ListKeys, LIST_KEYS);
    if (admin->operand_count > 0)
        request.prefix = admin->operands[0];
    const Muster__V1__ListKeysResponse *page;
    while ((page = admin_call(admin, &method_list_keys, &request.base)) != NULL) {
        for (size_t i = 0; i < page->n_keys; i++) {
            char shown[LIMIT_KEY_BYTES + 8];
            text_escape(shown, sizeof shown, page->keys[i]);
            printf("%s\n", shown);
        }
        request.page_token = page->next_page_token;
        if (request.page_token[0] == '\0')
            break;
    }
    return admin->error.status;
}

/* flags_parse writes here, through verb_flags. A process runs only one verb. */
static struct options verb_options = {.timeout = "15m"};

static const struct flag verb_flags[] = {
    {"file", "FILE", "take the value from there; - is standard input", &verb_options.file},
    {"expect", "VALUE", "what it must be now (default: it must have none)", &verb_options.expect},
    {"timeout", "DURATION", "how long to wait (default 15m)", &verb_options.timeout},
};

static const struct admin_command verbs[] = {
    {.spec = {.command = "muster kv get",
              .arguments = "JOB KEY",
              .summary = "Prints a value.",
              .least_operands = 2,
              .most_operands = 2},
     .check = check_key,
     .run = get},
    {.spec = {.command = "muster kv wait",
              .arguments = "JOB KEY [--timeout DURATION]",
              .summary = "Prints a value, once there is one.",
              .flags = verb_flags + 2,
              .flag_count = 1,
              .least_operands = 2,
              .most_operands = 2},
     .check = check_wait,
     .run = wait_for},
    {.spec = {.command = "muster kv set",
              .arguments = "JOB KEY VALUE|--file FILE",
              .summary = "Sets a value.",
              .flags = verb_flags,
              .flag_count = 1,
              .least_operands = 2,
              .most_operands = 3},
     .check = check_value,
     .run = set},
    {.spec = {.command = "muster kv append",
              .arguments = "JOB KEY VALUE|--file FILE",
              .summary = "Adds bytes to the end of a value.",
              .flags = verb_flags,
              .flag_count = 1,
              .least_operands = 2,
              .most_operands = 3},
     .check = check_value,
     .run = append},
    {.spec = {.command = "muster kv add",
              .arguments = "JOB KEY [--] AMOUNT",
              .summary =
                  "Adds to a whole number, and prints the sum. A negative amount follows --.",
              .least_operands = 3,
              .most_operands = 3},
     .check = check_amount,
     .run = add},
    {.spec = {.command = "muster kv compare-and-set",
              .arguments = "JOB KEY VALUE|--file FILE [--expect VALUE]",
              .summary = "Sets a value only if it is as expected, and fails if it is not.",
              .flags = verb_flags,
              .flag_count = 2,
              .least_operands = 2,
              .most_operands = 3},
     .check = check_value,
     .run = compare_and_set},
    {.spec = {.command = "muster kv delete",
              .arguments = "JOB KEY",
              .summary = "Deletes a value.",
              .least_operands = 2,
              .most_operands = 2},
     .check = check_key,
     .run = delete_key},
    {.spec = {.command = "muster kv list",
              .arguments = "JOB [PREFIX]",
              .summary = "Prints the keys, one a line.",
              .least_operands = 1,
              .most_operands = 2},
     .check = check_key,
     .run = list},
};

static int run_verb(int argc, char **argv)
{
    struct admin_command verb = verbs[0];
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        verb = strcmp(strrchr(verbs[i].spec.command, ' ') + 1, argv[0]) == 0 ? verbs[i] : verb;
    verb.context = &verb_options;
    return admin_main(&verb, argc, argv);
}

int command_kv(int argc, char **argv)
{
    static const struct subcommand subcommands[] = {
        {"get", "print a value", run_verb},
        {"wait", "print a value, once there is one", run_verb},
        {"set", "set a value", run_verb},
        {"append", "add bytes to the end of a value", run_verb},
        {"add", "add to a whole number", run_verb},
        {"compare-and-set", "set a value only if it is as expected", run_verb},
        {"delete", "delete a value", run_verb},
        {"list", "print the keys", run_verb},
    };
    return flags_dispatch("muster kv", subcommands, COUNT_OF(subcommands), argc, argv);
}
