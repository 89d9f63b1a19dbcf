#include "client/cli/run/torchrun.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <muster/node.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/run/gpus.h"
#include "client/endpoint/scheduler_endpoint.h"
#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/protocol/scheduler/methods.h"

enum torchrun_flag {
    NPROC_PER_NODE,
    NNODES,
    STANDALONE,
    NODE_RANK,
    MASTER_ADDR,
    MASTER_PORT,
    MAX_RESTARTS,
    RDZV_ID,
    MODULE,
    NO_PYTHON,
    RDZV_BACKEND,
    RDZV_ENDPOINT,
    FIRST_REFUSED
};

struct torchrun_row {
    const char *name;
    const char *argument;
    const char *text; /* The line for --help, or NULL; for a refused flag, what to do instead. */
    char letter;
};

#define USE_REDIRECTION "redirect the launcher's output; --tag marks each line with its rank"
#define USE_GREP "give --tag, and filter the launcher's output with grep"

static const struct torchrun_row rows[] = {
    [NPROC_PER_NODE] = {"nproc-per-node", "N", "as -n; or cpu, gpu or auto for one on each"},
    [NNODES] = {"nnodes", "N|MIN:MAX", "how many hosts; a range is settled before each attempt"},
    [STANDALONE] = {"standalone", NULL, "start a private scheduler, whatever the variables say"},
    [NODE_RANK] = {"node-rank", "N", "this host's number"},
    [MASTER_ADDR] = {"master-addr", "HOST", "what the ranks get as MASTER_ADDR"},
    [MASTER_PORT] = {"master-port", "PORT", "what the ranks get as MASTER_PORT"},
    [MAX_RESTARTS] = {"max-restarts", "N", "how often to start all ranks again after a failure"},
    [RDZV_ID] = {"rdzv-id", "NAME", "as --job"},
    [MODULE] = {"module", NULL, "COMMAND is a Python module", 'm'},
    [NO_PYTHON] = {"no-python", NULL, "never run COMMAND under Python"},
    [RDZV_BACKEND] = {"rdzv-backend", "NAME", NULL},
    [RDZV_ENDPOINT] = {"rdzv-endpoint", "HOST:PORT", NULL},
    {"rdzv-conf", "", "use --join-timeout, --settle-time and --node-timeout"},
    {"monitor-interval", "", "leave it out, since a rank's exit is noticed at once"},
    {"start-method", "", "leave it out, since each rank is started as a new program"},
    {"run-path", NULL, "leave it out, since each rank is started as a new program"},
    {"event-log-handler", "", "use `muster events JOB`"},
    {"log-dir", "", USE_REDIRECTION},
    {"logs-specs", "", USE_REDIRECTION},
    {"redirects", "", USE_REDIRECTION, 'r'},
    {"tee", "", "give --tag, and pipe the launcher's output to tee", 't'},
    {"log-line-prefix-template", "", "use --tag"},
    {"local-ranks-filter", "", USE_GREP},
    {"duplicate-stdout-filters", "", USE_GREP},
    {"duplicate-stderr-filters", "", USE_GREP},
    {"local-addr", "", "use --advertise or --interface"},
    {"numa-binding", "", "leave it out, since ranks are bound near their GPUs unless --no-bind"},
    {"signals-to-handle", "",
     "leave it out, since INT, TERM, HUP, QUIT, USR1 and USR2 are all passed on"},
    {"shutdown-timeout", "", "use --kill-after"},
    {"exit-barrier-timeout", "", "use --finish-timeout"},
    {"virtual-local-rank", NULL,
     "set CUDA_VISIBLE_DEVICES=$LOCAL_RANK and then LOCAL_RANK=0 in a wrapper script"},
    {"print-completion", "", "`muster run --help` lists the flags"},
};

size_t torchrun_list_flags(struct torchrun *torchrun, struct flag *flags)
{
    static_assert(2 * COUNT_OF(rows) <= TORCHRUN_MOST_FLAGS, "each may have two spellings");
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct flag flag = {
            .name = rows[i].name, .argument = rows[i].argument, .value = &torchrun->values[i]};
        flags[count] = flag;
        flags[count].help = i < FIRST_REFUSED ? rows[i].text : NULL;
        flags[count].heading = i == 0 ? "As for torchrun, also with underscores:" : NULL;
        flags[count++].letter = rows[i].letter;
        if (strchr(flag.name, '-') == NULL)
            continue;
        TEXT_COPY(torchrun->spellings[i], flag.name);
        for (char *dash = torchrun->spellings[i]; (dash = strchr(dash, '-')) != NULL;)
            *dash = '_';
        flags[count] = flag;
        flags[count++].name = torchrun->spellings[i];
    }
    /* torchrun takes any unique prefix of a flag. These two are common in published commands. */
    flags[count++] = (struct flag){"nproc", "N", NULL, &torchrun->values[NPROC_PER_NODE]};
    flags[count++] = (struct flag){"nnode", "N", NULL, &torchrun->values[NNODES]};
    return count;
}

/* torchrun reads each flag from a variable too, and Kubeflow's operators rely on that. */
static void read_variables(struct torchrun *torchrun)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        char variable[48] = "PET_";
        text_append(variable, sizeof variable, "%s", rows[i].name);
        for (char *letter = variable; *letter != '\0'; letter++)
            *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
        const char *value = getenv(variable);
        if (torchrun->values[i] == NULL && value != NULL && value[0] != '\0' &&
            (rows[i].argument != NULL || strcmp(value, "0") != 0))
            torchrun->values[i] = value;
    }
}

/* Leaves `number` as it is if the flag was not given. */
static muster_status read_number(const struct torchrun *torchrun, enum torchrun_flag flag, int most,
                                 int *number, muster_error *error)
{
    const char *text = torchrun->values[flag];
    int64_t parsed = *number;
    if (text != NULL && parse_integer(text, 0, most, &parsed, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--%s is \"%.40s\"", rows[flag].name,
                          text);
    *number = (int)parsed;
    return MUSTER_OK;
}

/* Sets what a flag of torchrun's implies, unless one of our own flags contradicts it. */
static muster_status imply(struct settings *settings, enum setting setting, const char *origin,
                           const char *text, muster_error *error)
{
    const struct setting_value *value = &settings->values[setting];
    if (value->source == SOURCE_OPTION && strcmp(value->text, text) != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "%s means --%s %s, but %s is %s", origin,
                         setting_rows[setting].flag, text, value->origin, value->text);
    return settings_set(settings, setting, SOURCE_OPTION, origin, text, error);
}

static muster_status imply_number(struct settings *settings, enum setting setting,
                                  const char *origin, int64_t number, muster_error *error)
{
    char text[24] = "";
    text_append(text, sizeof text, "%" PRId64, number);
    return imply(settings, setting, origin, text, error);
}

static muster_status count_processes(const char *text, int64_t *count, muster_error *error)
{
    const bool is_auto = strcmp(text, "auto") == 0;
    if (is_auto || strcmp(text, "gpu") == 0) {
        struct gpus gpus;
        gpus_read("", &gpus);
        *count = gpus.count;
        if (gpus.count > 0)
            return MUSTER_OK;
        if (!is_auto || gpus.has_others)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "no NVIDIA GPU is visible, and other accelerators cannot be counted; "
                             "give a number");
    }
    if (is_auto || strcmp(text, "cpu") == 0) {
        cpu_set_t allowed;
        *count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
        return MUSTER_OK;
    }
    const muster_status status = parse_integer(text, 1, LIMIT_LOCAL_RANKS, count, error);
    if (status != MUSTER_OK)
        error_append(error, ", or cpu, gpu or auto");
    return status;
}

static muster_status translate_count(struct torchrun *torchrun, const char **count_text,
                                     int64_t *count, muster_error *error)
{
    const char *given = torchrun->values[NPROC_PER_NODE];
    if (given != NULL && *count_text != NULL)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "-n and --nproc-per-node mean the same; keep one");
    const char *text = given != NULL ? given : *count_text != NULL ? *count_text : "1";
    if (count_processes(text, count, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "%s is \"%.40s\"",
                          given != NULL ? "--nproc-per-node" : "-n", text);
    text_append(torchrun->count_text, sizeof torchrun->count_text, "%" PRId64, *count);
    *count_text = torchrun->count_text;
    return MUSTER_OK;
}

struct host_range {
    int64_t least;
    int64_t most;
};

static muster_status parse_hosts(const char *text, struct host_range *hosts, muster_error *error)
{
    char least[48];
    TEXT_COPY(least, text);
    char *colon = strchr(least, ':');
    if (colon != NULL)
        *colon = '\0';
    if (parse_integer(least, 1, LIMIT_ROLE_NODES, &hosts->least, error) != MUSTER_OK ||
        parse_integer(colon != NULL ? colon + 1 : least, hosts->least, LIMIT_ROLE_NODES,
                      &hosts->most, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT, "--nnodes is \"%.40s\"", text);
    return MUSTER_OK;
}

static muster_status translate_standalone(const struct torchrun *torchrun,
                                          const struct host_range *hosts, struct settings *settings,
                                          muster_error *error)
{
    if (torchrun->values[STANDALONE] == NULL)
        return MUSTER_OK;
    if (hosts->most > 1 || settings->values[SETTING_SCHEDULER].source == SOURCE_OPTION)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--standalone means one host with a private scheduler, which %s "
                         "contradicts",
                         hosts->most > 1 ? "--nnodes" : settings->values[SETTING_SCHEDULER].origin);
    settings_reset(settings, SETTING_SCHEDULER);
    if (settings->values[SETTING_WORKERS].source != SOURCE_OPTION)
        settings_reset(settings, SETTING_WORKERS);
    return MUSTER_OK;
}

/* Returns the host of HOST[:PORT], without the brackets of an IPv6 address. */
static struct host_name host_of(const char *endpoint)
{
    struct host_name host;
    const bool has_brackets = endpoint[0] == '[';
    TEXT_COPY(host.text, endpoint + has_brackets);
    host.text[strcspn(host.text, has_brackets ? "]" : ":")] = '\0';
    return host;
}

static bool is_loopback(const char *host)
{
    return strcmp(host, "localhost") == 0 || strncmp(host, "127.", strlen("127.")) == 0 ||
           strcmp(host, "::1") == 0 || strcmp(host, "0.0.0.0") == 0;
}

/* Translates --rdzv-backend and --rdzv-endpoint. They are accepted only on one host, where they
 * just choose the port that the ranks get as MASTER_PORT. */
static muster_status translate_rendezvous(const struct torchrun *torchrun,
                                          const struct host_range *hosts, struct launch *launch,
                                          muster_error *error)
{
    const char *backend = torchrun->values[RDZV_BACKEND];
    const char *endpoint = torchrun->values[RDZV_ENDPOINT];
    if (backend != NULL && strcmp(backend, "c10d") != 0 && strcmp(backend, "static") != 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--rdzv-backend is \"%.40s\", but hosts meet at Muster's scheduler: use "
                         "--scheduler HOST:PORT instead",
                         backend);
    if (endpoint == NULL)
        return MUSTER_OK;
    const struct host_name host = host_of(endpoint);
    if (hosts->most > 1 ||
        (!is_loopback(host.text) && strcmp(host.text, own_host_name().text) != 0))
        return error_set(
            error, MUSTER_INVALID_ARGUMENT,
            "--rdzv-endpoint is \"%.80s\", but hosts meet at Muster's scheduler: leave it "
            "out, and use --scheduler HOST:PORT for several hosts",
            endpoint);
    const char *colon = strchr(endpoint + strlen(host.text) + (endpoint[0] == '['), ':');
    int64_t port = 0;
    if (colon != NULL && parse_integer(colon + 1, 0, UINT16_MAX, &port, error) != MUSTER_OK)
        return error_wrap(error, MUSTER_INVALID_ARGUMENT,
                          "the port of --rdzv-endpoint is \"%.40s\"", colon + 1);
    if (launch->master_port == 0)
        launch->master_port = (int)port;
    return MUSTER_OK;
}

/* Whether the user has chosen one of Muster's policies under which the other ranks go on. */
static bool survives_losses(const struct settings *settings)
{
    return settings_number(settings, SETTING_ON_FAILURE) != MUSTER_ON_FAILURE_ABORT;
}

/* A script written for torchrun cannot go on after a loss, so each attempt runs under `abort`. */
static muster_status run_attempts(struct launch *launch, const char *origin, muster_error *error)
{
    launch->runs_attempts = true;
    return imply(&launch->settings, SETTING_ON_FAILURE, origin, "abort", error);
}

static muster_status translate_range(int64_t least, bool restarts_ranks, struct launch *launch,
                                     muster_error *error)
{
    struct settings *settings = &launch->settings;
    if (survives_losses(settings) || restarts_ranks) {
        const muster_status status =
            imply(settings, SETTING_ON_FAILURE, "--nnodes", "shrink", error);
        return status == MUSTER_OK
                   ? imply_number(settings, SETTING_MIN_WORKERS, "--nnodes", least, error)
                   : status;
    }
    if (settings_number(settings, SETTING_ROLE) == MUSTER_ROLE_SERVER ||
        settings_number(settings, SETTING_SERVERS) > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--nnodes MIN:MAX in a job with servers needs --on-failure shrink");
    launch->least_processes = (int)least;
    return run_attempts(launch, "--nnodes", error);
}

static muster_status translate_hosts(struct torchrun *torchrun, int64_t count, bool restarts_ranks,
                                     struct launch *launch, muster_error *error)
{
    struct settings *settings = &launch->settings;
    const char *text = torchrun->values[NNODES];
    struct host_range hosts = {1, 1};
    if ((text != NULL && parse_hosts(text, &hosts, error) != MUSTER_OK) ||
        translate_standalone(torchrun, &hosts, settings, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    const bool has_scheduler = settings_has(settings, SETTING_SCHEDULER);
    torchrun->needs_scheduler = hosts.most > 1 && !has_scheduler;
    if (torchrun->needs_scheduler)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--nnodes is %s, and several hosts need a scheduler to meet at", text);
    if ((text != NULL || !has_scheduler) && launch->host_number >= hosts.most)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--node-rank is %d, but it counts from 0 and --nnodes is %s",
                         launch->host_number, text != NULL ? text : "1");

    muster_status status = translate_rendezvous(torchrun, &hosts, launch, error);
    if (status == MUSTER_OK && text != NULL)
        status = imply_number(settings, SETTING_WORKERS, "--nnodes", hosts.most * count, error);
    if (status != MUSTER_OK || hosts.least == hosts.most)
        return status;
    return translate_range(hosts.least * count, restarts_ranks, launch, error);
}

static muster_status translate_restarts(const struct torchrun *torchrun, struct launch *launch,
                                        const char **restarts, muster_error *error)
{
    if (torchrun->values[MAX_RESTARTS] == NULL)
        return MUSTER_OK;
    if (*restarts != NULL)
        return error_set(
            error, MUSTER_INVALID_ARGUMENT,
            "--restarts starts one rank again, and --max-restarts all of them; keep one");
    int count = 0;
    const muster_status status = read_number(torchrun, MAX_RESTARTS, LIMIT_RESTARTS, &count, error);
    if (status != MUSTER_OK || count == 0)
        return status;
    if (survives_losses(&launch->settings)) {
        *restarts = torchrun->values[MAX_RESTARTS];
        return MUSTER_OK;
    }
    if (settings_number(&launch->settings, SETTING_ROLE) == MUSTER_ROLE_SERVER ||
        settings_number(&launch->settings, SETTING_SERVERS) > 0)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--max-restarts in a job with servers needs --on-failure wait or shrink");
    launch->max_restarts = count;
    return run_attempts(launch, "--max-restarts", error);
}

muster_status torchrun_translate(struct torchrun *torchrun, struct launch *launch,
                                 const char **count, const char **restarts, muster_error *error)
{
    const char *const *values = torchrun->values;
    if (*count == NULL)
        read_variables(torchrun);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        torchrun->is_used |= values[i] != NULL;
        if (values[i] != NULL && i >= FIRST_REFUSED)
            return error_set(error, MUSTER_INVALID_ARGUMENT, "torchrun's --%s is not supported: %s",
                             rows[i].name, rows[i].text);
    }
    if (!torchrun->is_used)
        return MUSTER_OK;
    torchrun->is_module = values[MODULE] != NULL;
    torchrun->forbids_python = values[NO_PYTHON] != NULL;
    if (torchrun->is_module && torchrun->forbids_python)
        return error_set(error, MUSTER_INVALID_ARGUMENT,
                         "--module and --no-python contradict each other; keep one");

    launch->master_address = values[MASTER_ADDR];
    int64_t processes = 0;
    if (read_number(torchrun, NODE_RANK, LIMIT_ROLE_NODES - 1, &launch->host_number, error) !=
            MUSTER_OK ||
        read_number(torchrun, MASTER_PORT, UINT16_MAX, &launch->master_port, error) != MUSTER_OK ||
        translate_count(torchrun, count, &processes, error) != MUSTER_OK ||
        translate_hosts(torchrun, processes, *restarts != NULL, launch, error) != MUSTER_OK ||
        translate_restarts(torchrun, launch, restarts, error) != MUSTER_OK)
        return MUSTER_INVALID_ARGUMENT;
    return values[RDZV_ID] != NULL
               ? imply(&launch->settings, SETTING_JOB, "--rdzv-id", values[RDZV_ID], error)
               : MUSTER_OK;
}

/* Prints a space and then the word, quoted for a shell if it needs that. */
static void print_word(const char *word)
{
    bool is_plain = word[0] != '\0';
    for (const char *letter = word; *letter != '\0'; letter++)
        is_plain &= isalnum((unsigned char)*letter) || strchr("-_=+:,./@%", *letter) != NULL;
    fputs(is_plain ? " " : " '", stderr);
    for (; *word != '\0'; word++) {
        if (*word == '\'')
            fputs("'\\''", stderr);
        else
            fputc(*word, stderr);
    }
    fputs(is_plain ? "" : "'", stderr);
}

/* True for --rdzv-backend and --rdzv-endpoint, in any spelling. */
static bool is_rendezvous_flag(const char *word)
{
    const size_t prefix = strlen("--rdzv-");
    return strncmp(word, "--rdzv", prefix - 1) == 0 && strlen(word) > prefix &&
           (word[prefix] == 'b' || word[prefix] == 'e');
}

void torchrun_explain_scheduler(const struct torchrun *torchrun, const struct command_line *line,
                                char **argv)
{
    const char *const *values = torchrun->values;
    struct host_name host = own_host_name();
    if (values[RDZV_ENDPOINT] != NULL)
        host = host_of(values[RDZV_ENDPOINT]);
    else if (values[MASTER_ADDR] != NULL)
        TEXT_COPY(host.text, values[MASTER_ADDR]);
    const bool is_ipv6 = strchr(host.text, ':') != NULL;
    char scheduler[sizeof host.text + 16] = "";
    text_append(scheduler, sizeof scheduler, "%s%s%s:%d", is_ipv6 ? "[" : "", host.text,
                is_ipv6 ? "]" : "", SCHEDULER_PORT);

    fprintf(stderr,
            "Start one on %s:\n"
            "  muster certs init certs --host %s\n"
            "  musterd scheduler --listen :%d --tls-dir certs/scheduler\n"
            "Copy certs/node to every host, and run this on each%s:\n"
            "  muster run --scheduler",
            host.text, host.text, SCHEDULER_PORT,
            values[NODE_RANK] != NULL ? ", with its own --node-rank" : "");
    print_word(scheduler);
    fputs(" --tls-dir certs/node", stderr);
    if (values[RDZV_ID] == NULL && !settings_has(line->settings, SETTING_JOB)) {
        fputs(" --job", stderr);
        print_word(basename(line->operands[0]));
    }
    for (char **word = argv + 1; *word != NULL; word++) {
        if (word >= line->operands || !is_rendezvous_flag(*word))
            print_word(*word);
        else if (strchr(*word, '=') == NULL)
            word++;
    }
    fputc('\n', stderr);
}
