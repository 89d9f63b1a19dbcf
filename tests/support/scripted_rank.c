/* A rank that runs commands through the public API alone. Each argument is a command. Without
 * arguments, each line of standard input is. It answers each command with one line of JSON. A
 * command that starts with "@N" is for rank N alone. With arguments, the first failure ends the
 * program with status 1. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/checked.h"
#include "tests/support/commands_collectives.h"
#include "tests/support/commands_job.h"

static muster_node *node;
static muster_comm *comm;
static muster_error error;
static int32_t joined_rank = -1;
static struct checked *started[16];
static size_t started_count;
static long value; /* What a command wants to report. */
static char text[COMMAND_TEXT_BYTES];
static volatile sig_atomic_t is_interrupted;

static void on_signal(int signal)
{
    is_interrupted = signal != 0;
}

static int interrupted(void *context)
{
    (void)context;
    return is_interrupted;
}

static muster_status do_join(const struct words *words)
{
    const muster_node_options options = {
        .size = sizeof options,
        .job = words_text(words, "job", NULL),
        .node_id = words_text(words, "id", NULL),
        .workers = (int32_t)words_number(words, "workers", 0),
        .interrupted = interrupted,
    };
    const muster_status status = muster_node_join(&options, &node, &error);
    value = joined_rank = muster_node_rank(node);
    return status;
}

static muster_status do_form(const struct words *words)
{
    const muster_comm_options options = {.size = sizeof options,
                                         .op_timeout_ms = words_number(words, "timeout", 0),
                                         .algorithm = words_text(words, "algorithm", NULL),
                                         .reproducible = words_number(words, "reproducible", 0),
                                         .join_timeout_ms = words_number(words, "join_timeout", 0)};
    const char *key = words_text(words, "key", NULL);
    muster_comm_free(comm);
    const muster_status status =
        key != NULL ? muster_comm_group(node, key, (int32_t)words_number(words, "size", 0),
                                        &options, &comm, &error)
                    : muster_comm_world(node, &options, &comm, &error);
    value = muster_comm_size(comm);
    return status;
}

static muster_status do_free(const struct words *words)
{
    if (strcmp(words_at(words, 1), "node") == 0) {
        muster_node_free(node);
        node = NULL;
    } else {
        muster_comm_free(comm);
        comm = NULL;
    }
    return MUSTER_OK;
}

static muster_status do_finish(const struct words *words)
{
    return strcmp(words_at(words, 0), "abort") == 0
               ? muster_node_abort(node, words_at(words, 1), &error)
               : muster_node_finish(node, &error);
}

static muster_status do_abort_comm(const struct words *words)
{
    muster_comm_abort(comm, words_at(words, 1));
    return MUSTER_OK;
}

static muster_status do_fail(const struct words *words)
{
    /* Without a message of its own, the command passes on the last error, as an exception in a
     * surviving rank would. */
    const muster_error last = error;
    return muster_node_fail(node, words->count > 1 ? words_at(words, 1) : last.message, &error);
}

static struct checked_call read_call(const struct words *words, const char *name)
{
    muster_operation operation = 1;
    while (expectation_names[operation - 1] != NULL &&
           strcmp(expectation_names[operation - 1], name) != 0)
        operation++;
    return (struct checked_call){
        .operation = operation,
        .count = (size_t)words_number(words, "count", 1),
        .dtype = (muster_dtype)words_number(words, "dtype", MUSTER_I32),
        .op = (muster_op)words_number(words, "op", MUSTER_SUM),
        .root = (int32_t)words_number(words, "root", 0),
    };
}

static muster_status do_collective(const struct words *words)
{
    const struct checked_call call = read_call(words, words_at(words, 0));
    muster_status status = MUSTER_OK;
    for (value = 0; status == MUSTER_OK && value < words_number(words, "times", 1); value++)
        status = checked_run(comm, &call, &error);
    return status;
}

static muster_status do_start(const struct words *words)
{
    const struct checked_call call = read_call(words, words_at(words, 1));
    const muster_status status = checked_start(comm, &call, &started[started_count], &error);
    started_count += status == MUSTER_OK;
    return status;
}

/* "test" counts the requests that have ended. "wait" takes them all, the latest first. */
static muster_status do_wait(const struct words *words)
{
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < started_count && strcmp(words_at(words, 0), "test") == 0; i++)
        value += checked_test(started[i]);
    for (; status == MUSTER_OK && started_count > 0 && strcmp(words_at(words, 0), "wait") == 0;
         value++)
        status = checked_wait(started[--started_count], &error);
    return status;
}

static muster_status do_try(const struct words *words)
{
    const struct invocation invocation = {
        .node = node, .comm = comm, .words = words, .value = &value, .error = &error, .text = text};
    return strcmp(words_at(words, 0), "do") == 0 ? commands_job_run(&invocation)
                                                 : commands_collectives_run(&invocation);
}

static muster_status do_sweep(const struct words *words)
{
    return checked_sweep(comm, (size_t)words_number(words, "most", 140009), &value, &error);
}

static muster_status do_misuse(const struct words *words)
{
    int32_t buffer[4] = {0};
    const char *how = words_at(words, 1);
    muster_request *request;
    if (strcmp(how, "start") == 0)
        return muster_start(comm, &(muster_collective){0}, &request, &error);
    return muster_allreduce(
        strcmp(how, "comm") == 0 ? NULL : comm, strcmp(how, "null") == 0 ? NULL : buffer,
        buffer + (strcmp(how, "overlap") == 0), strcmp(how, "huge") == 0 ? SIZE_MAX / 2 : 2,
        MUSTER_I32, MUSTER_SUM, &error);
}

/* Sends recognisable bytes from rank 0, as they are and through a reduction. */
static muster_status do_say(const struct words *words)
{
    static char buffer[100000];
    const char *phrase = words_at(words, 1);
    for (size_t i = 0; i < sizeof buffer; i++)
        buffer[i] = (char)(muster_comm_rank(comm) == 0 ? phrase[i % strlen(phrase)] : 0);
    muster_status status =
        muster_allreduce(comm, buffer, buffer, sizeof buffer, MUSTER_U8, MUSTER_BOR, &error);
    value = memcmp(buffer, phrase, strlen(phrase)) == 0;
    return status == MUSTER_OK ? muster_broadcast(comm, buffer, sizeof buffer, MUSTER_U8, 0, &error)
                               : status;
}

/* Forks a child that outlives this process, as a data loader's worker may. */
static muster_status do_fork(const struct words *words)
{
    value = fork();
    if (value == 0) {
        close(STDIN_FILENO);
        close(STDOUT_FILENO);
        sleep((unsigned)words_number(words, "seconds", 120));
        _exit(0);
    }
    return MUSTER_OK;
}

/* Reports the reason that a child gets for using an inherited handle. */
static muster_status do_inherit(const struct words *words)
{
    (void)words;
    const pid_t child = fork();
    if (child == 0) {
        const bool fails = muster_barrier(comm, &error) != MUSTER_OK &&
                           muster_node_finish(node, NULL) != MUSTER_OK;
        muster_comm_free(comm);
        muster_node_free(node);
        _exit(fails ? error.reason : 0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    value = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    return MUSTER_OK;
}

static muster_status do_compute(const struct words *words)
{
    for (const clock_t end = clock() + words_number(words, "ms", 0) * (CLOCKS_PER_SEC / 1000);
         clock() < end;)
        continue;
    return MUSTER_OK;
}

static muster_status do_exit(const struct words *words)
{
    usleep((useconds_t)words_number(words, "after_ms", 0) * 1000);
    if (words_number(words, "signal", 0) != 0)
        raise((int)words_number(words, "signal", 0));
    _exit((int)words_number(words, "status", 0));
}

static void print_text(const char *name, const char *content)
{
    printf(",\"%s\":\"", name);
    for (const char *at = content; *at != '\0'; at++)
        printf(*at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    printf("\"");
}

static void report(const char *verb, muster_status status)
{
    const muster_error none = {.rank = -1};
    const muster_error *shown = status != MUSTER_OK ? &error : &none;
    printf(
        "{\"verb\":\"%s\",\"status\":\"%s\",\"reason\":%d,\"blamed\":%d,\"rank\":%d,\"value\":%ld",
        verb, muster_status_name(status), shown->reason, shown->rank, muster_comm_rank(comm),
        value);
    print_text("message", shown->message);
    print_text("text", text);
    printf("}\n");
    fflush(stdout);
}

static muster_status obey(const char *line)
{
    static const struct {
        const char *verb;
        muster_status (*run)(const struct words *words);
    } commands[] = {{"join", do_join},
                    {"form", do_form},
                    {"free", do_free},
                    {"finish", do_finish},
                    {"abort", do_finish},
                    {"sweep", do_sweep},
                    {"misuse", do_misuse},
                    {"say", do_say},
                    {"fork", do_fork},
                    {"inherit", do_inherit},
                    {"compute", do_compute},
                    {"exit", do_exit},
                    {"start", do_start},
                    {"test", do_wait},
                    {"wait", do_wait},
                    {"try", do_try},
                    {"do", do_try},
                    {"fail", do_fail},
                    {"abort-comm", do_abort_comm}};
    char *rest = (char *)line;
    if (line[0] == '@' && strtol(line + 1, &rest, 10) != joined_rank)
        return MUSTER_OK;
    struct words words;
    words_split(&words, rest);
    muster_status (*run)(const struct words *) = do_collective;
    for (size_t i = 0; i < sizeof commands / sizeof commands[0]; i++)
        run = strcmp(words_at(&words, 0), commands[i].verb) == 0 ? commands[i].run : run;
    value = 0;
    text[0] = '\0';
    const muster_status status = run(&words);
    report(words_at(&words, 0), status);
    return status;
}

int main(int argc, char **argv)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    muster_status status = MUSTER_OK;
    for (int i = 1; i < argc && status == MUSTER_OK; i++)
        status = obey(argv[i]);
    char line[512];
    while (argc == 1 && fgets(line, sizeof line, stdin) != NULL)
        obey(line);
    muster_comm_free(comm);
    muster_node_free(node);
    return status == MUSTER_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
