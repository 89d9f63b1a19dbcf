#include "client/federated/privacy_record.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "client/federated/privacy_file.h"
#include "common/base/text.h"
#include "common/federated/gaussian.h"

#define DISTRUST(error, ...)                                                                       \
    error_blame(error, MUSTER_PERMISSION_DENIED, MUSTER_REASON_UNTRUSTED, -1, __VA_ARGS__)

/* A tolerance for comparisons, since hosts differ in the last digits of mu. The server's own
 * tolerance is smaller. */
static const double allowance = 1 + 1e-7;

static const char *const noise_names[] = {
    [NOISE_NONE] = "none", [NOISE_ON_CLIENT] = "client", [NOISE_ON_AGGREGATE] = "aggregate"};

static double number_of(const json_t *entry, const char *field)
{
    return json_number_value(json_object_get(entry, field));
}

static const char *text_of(const json_t *entry, const char *field)
{
    return json_string_value(json_object_get(entry, field));
}

static bool binds(const struct privacy_record *record, const json_t *entry)
{
    const json_t *servers = json_object_get(entry, "servers");
    for (size_t i = 0; i < json_array_size(servers); i++) {
        for (size_t k = 0; k < json_array_size(record->servers); k++) {
            if (json_equal(json_array_get(servers, i), json_array_get(record->servers, k)))
                return true;
        }
    }
    return record->federation[0] != '\0' &&
           strcmp(text_of(entry, "federation"), record->federation) == 0;
}

static double sum_spent(const struct privacy_record *record)
{
    double spent = 0;
    for (size_t i = 0; i < json_array_size(record->entries); i++) {
        const json_t *entry = json_array_get(record->entries, i);
        spent += binds(record, entry) ? number_of(entry, "spent_mu_squared") : 0;
    }
    return spent;
}

/* Returns the fields of an entry that say how strong the terms are. A lying server needs
 * `collusion_bound` clients on its side to learn one update. */
static json_t *describe(const struct terms *terms)
{
    const struct privacy *privacy = &terms->privacy;
    const int64_t threshold = terms->masking.threshold;
    const double max_mu =
        privacy->max_epsilon > 0 ? gaussian_mu(privacy->max_epsilon, privacy->delta) : 0;
    return json_pack("{s:I, s:I, s:s, s:f, s:f}", "threshold", (json_int_t)threshold,
                     "collusion_bound", (json_int_t)MAX(2 * threshold - terms->clients, 0), "noise",
                     noise_names[privacy->noise], "mu", privacy->mu, "max_mu", max_mu);
}

/* Returns words that say how the terms `now` are weaker than those of the entry, or NULL if they
 * are not. */
static const char *find_weakening(const struct privacy_record *record, const json_t *entry,
                                  const json_t *now)
{
    if (number_of(now, "threshold") < number_of(entry, "threshold"))
        return number_of(now, "threshold") == 0 ? "has no secure_aggregation"
                                                : "has a lower secure_aggregation.threshold";
    if (number_of(now, "collusion_bound") < number_of(entry, "collusion_bound"))
        return "has too low a secure_aggregation.threshold for its number of clients";
    if (number_of(entry, "mu") == 0)
        return NULL;
    if (number_of(now, "mu") == 0)
        return "has no differential_privacy";
    if (strcmp(text_of(entry, "noise"), "aggregate") != 0 &&
        strcmp(text_of(now, "noise"), "aggregate") == 0)
        return "leaves the noise to the server";
    if (number_of(now, "mu") > number_of(entry, "mu") * allowance)
        return "has less noise";
    /* If the client's owner has set a limit, that replaces the plan's, which may then change
     * freely. */
    const double limit = record->options.max_epsilon == 0 ? number_of(entry, "max_mu") : 0;
    if (limit > 0 &&
        (number_of(now, "max_mu") == 0 || number_of(now, "max_mu") > limit * allowance))
        return "has a larger privacy budget";
    return NULL;
}

static double choose_delta(const struct privacy_record *record, const struct terms *terms)
{
    return terms_are_private(terms) ? fmin(terms->privacy.delta, record->options.max_delta)
                                    : record->options.max_delta;
}

/* Checks that one more update stays within the privacy budget. Without a limit of the owner's, the
 * plan's limit is checked here, since a server that has lost its state counts from zero. */
static muster_status check_budget(const struct privacy_record *record, const struct terms *terms,
                                  muster_error *error)
{
    const struct privacy *privacy = &terms->privacy;
    const struct privacy_options *options = &record->options;
    if (privacy->noise != NOISE_ON_CLIENT)
        return options->max_epsilon == 0
                   ? MUSTER_OK
                   : DISTRUST(error, "the server's plan has no differential_privacy with noise on "
                                     "the client, which this client's max_epsilon needs");
    const double mu = sqrt(sum_spent(record) + privacy->mu * privacy->mu);
    const bool is_own = options->max_epsilon > 0;
    const double delta = is_own ? choose_delta(record, terms) : privacy->delta;
    const double limit = is_own                         ? options->max_epsilon
                         : options->allows_weaker_terms ? 0
                                                        : privacy->max_epsilon;
    const double epsilon = gaussian_epsilon(mu, delta);
    if (limit == 0 || epsilon <= limit * allowance)
        return MUSTER_OK;
    return DISTRUST(error,
                    "one more update would bring this client's epsilon to %.4g at delta %g, and %s "
                    "max_epsilon is %g",
                    epsilon, delta, is_own ? "its" : "the plan's", limit);
}

static muster_status check(const struct privacy_record *record, const struct terms *terms,
                           const json_t *now, muster_error *error)
{
    for (size_t i = 0; i < json_array_size(record->entries); i++) {
        const json_t *entry = json_array_get(record->entries, i);
        const char *weakening = binds(record, entry) && !record->options.allows_weaker_terms
                                    ? find_weakening(record, entry, now)
                                    : NULL;
        if (weakening != NULL)
            return DISTRUST(error,
                            "the server's plan %s, which is weaker protection than this client has "
                            "had; to accept that, give the client allow_weaker_terms",
                            weakening);
    }
    return check_budget(record, terms, error);
}

/* Returns a copy of the entries, in which each one that binds the client has the terms `now`, and
 * the entry for the client's own list of servers has `spent` added. Returns NULL if memory ran
 * out. */
static json_t *revise(const struct privacy_record *record, json_t *now, bool needs_entry,
                      double spent)
{
    json_t *entries = json_deep_copy(record->entries);
    json_t *own = NULL;
    bool is_whole = entries != NULL;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        if (binds(record, entry))
            is_whole &= json_object_update(entry, now) == 0;
        if (json_equal(json_object_get(entry, "servers"), record->servers))
            own = entry;
    }
    if (own == NULL && needs_entry) {
        own = json_pack("{s:O}", "servers", record->servers);
        is_whole = json_array_append_new(entries, own) == 0 && json_object_update(own, now) == 0 &&
                   is_whole;
    }
    if (own != NULL && is_whole)
        is_whole = json_object_set_new(own, "federation", json_string(record->federation)) == 0 &&
                   json_object_set_new(own, "spent_mu_squared",
                                       json_real(number_of(own, "spent_mu_squared") + spent)) == 0;
    if (is_whole)
        return entries;
    json_decref(entries);
    return NULL;
}

static void replace_entries(struct privacy_record *record, json_t *entries)
{
    json_decref(record->entries);
    record->entries = entries;
}

static muster_status reload(struct privacy_record *record, muster_error *error)
{
    json_t *entries = NULL;
    const muster_status status = record->path.text[0] != '\0'
                                     ? privacy_file_read(record->path.text, &entries, error)
                                     : MUSTER_OK;
    if (entries != NULL)
        replace_entries(record, entries);
    return status;
}

/* Reloads the record, checks the terms against it, and applies the change. Without `may_write`, a
 * change that needs the file is not made, and only sets *must_write. */
static muster_status try_update(struct privacy_record *record, const struct terms *terms,
                                json_t *now, double spent, bool may_write, bool *must_write,
                                muster_error *error)
{
    muster_status status = reload(record, error);
    if (status == MUSTER_OK)
        status = check(record, terms, now, error);
    if (status != MUSTER_OK)
        return status;
    json_t *entries = revise(record, now, terms->text[0] != '\0', spent);
    if (entries == NULL)
        return error_no_memory(error);
    *must_write = record->path.text[0] != '\0' && !json_equal(entries, record->entries);
    if (*must_write && may_write)
        status = privacy_file_write(record->path.text, entries, error);
    if (status == MUSTER_OK && (may_write || !*must_write))
        replace_entries(record, entries);
    else
        json_decref(entries);
    return status;
}

static muster_status explain(const struct privacy_record *record, muster_error *cause,
                             muster_error *error)
{
    if (record->path.text[0] != '\0' && cause->reason != MUSTER_REASON_UNTRUSTED)
        error_prepend(cause, "the client's privacy_record, %.160s", record->path.text);
    return error_copy(error, cause);
}

/* Checks the terms and records them. The file is locked only if it must change, so a client whose
 * plans never have terms needs no writable directory. */
static muster_status update(struct privacy_record *record, const struct terms *terms, double spent,
                            muster_error *error)
{
    json_t *now = describe(terms);
    if (now == NULL)
        return error_no_memory(error);
    muster_error cause;
    bool must_write = false;
    int lock = -1;
    muster_status status = try_update(record, terms, now, spent, false, &must_write, &cause);
    if (status == MUSTER_OK && must_write)
        status = privacy_file_lock(record->path.text, &lock, &cause);
    if (status == MUSTER_OK && must_write)
        status = try_update(record, terms, now, spent, true, &must_write, &cause);
    if (lock >= 0)
        close(lock);
    json_decref(now);
    return status == MUSTER_OK ? status : explain(record, &cause, error);
}

muster_status privacy_record_accept(struct privacy_record *record, uint64_t federation,
                                    const struct terms *terms, muster_error *error)
{
    record->federation[0] = '\0';
    if (federation != 0)
        text_append(record->federation, sizeof record->federation, "%" PRIu64, federation);
    return update(record, terms, 0, error);
}

muster_status privacy_record_spend(struct privacy_record *record, const struct terms *terms,
                                   muster_error *error)
{
    return update(record, terms, terms->privacy.mu * terms->privacy.mu, error);
}

bool privacy_record_has_requirements(const struct privacy_record *record)
{
    bool has_any = record->options.max_epsilon > 0;
    for (size_t i = 0; i < json_array_size(record->entries); i++)
        has_any |= binds(record, json_array_get(record->entries, i));
    return has_any;
}

double privacy_record_epsilon(const struct privacy_record *record, const struct terms *terms)
{
    return gaussian_epsilon(sqrt(sum_spent(record)), choose_delta(record, terms));
}

muster_status privacy_record_init(struct privacy_record *record,
                                  const struct privacy_options *options,
                                  const struct failover_client *failover, muster_error *error)
{
    *record = (struct privacy_record){
        .options = *options, .servers = json_array(), .entries = json_array()};
    record->options.path = NULL;
    bool is_whole = record->entries != NULL;
    for (size_t i = 0; i < failover->count; i++)
        is_whole &=
            json_array_append_new(record->servers,
                                  json_string(address_format(&failover->servers[i]).text)) == 0;
    if (!is_whole)
        return error_no_memory(error);
    /* Make the path absolute, since the process may change its directory later. */
    struct path here;
    if (options->path == NULL && failover->target.credentials != NULL)
        record->path = privacy_file_default_path(failover->target.credentials);
    else if (options->path != NULL && options->path[0] != '/' &&
             getcwd(here.text, sizeof here.text) != NULL)
        record->path = path_join(here.text, options->path);
    else if (options->path != NULL)
        TEXT_COPY(record->path.text, options->path);
    muster_error cause;
    return reload(record, &cause) == MUSTER_OK ? MUSTER_OK : explain(record, &cause, error);
}

void privacy_record_fini(struct privacy_record *record)
{
    json_decref(record->servers);
    json_decref(record->entries);
}
