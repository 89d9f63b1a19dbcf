#include "common/federated/terms.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/parse.h"
#include "common/base/text.h"
#include "common/federated/gaussian.h"
#include "common/federated/json_reader.h"

enum {
    FIRST_PROTOCOL = 1,
    BUFFERS_PROTOCOL = 2,
    /* gaussian_add never draws further from zero than this many deviations. */
    NOISE_DEVIATIONS = 10,
    DEFAULT_LEVELS = 1 << 22 /* This many levels fit in 64 bits even in the largest plan. */
};

static const struct number_range epsilons = {0.001, 1e6, "a number from 0.001 to 1000000"};
static const struct number_range deltas = {1e-18, 0.5, "a number from 1e-18 to 0.5"};
static const struct number_range clips = {1e-30, 1e30, "a number above 0, from 1e-30 to 1e30"};

/* Running statistics move much further than weights do. If a change must be clipped, its buffers
 * keep this share of `l2_clip`, which leaves 95% of `l2_clip` to the weights. */
static const double buffer_share = 0.3;

struct by_role privacy_scale_change(const struct privacy *privacy, struct by_role squares)
{
    const double most = privacy->l2_clip * privacy->l2_clip;
    const double for_buffers =
        fmin(squares.buffers, fmax(buffer_share * buffer_share * most, most - squares.weights));
    const double for_weights = fmax(most - for_buffers, 0);
    return (struct by_role){
        .weights = squares.weights > for_weights ? sqrt(for_weights) / sqrt(squares.weights) : 1,
        .buffers = squares.buffers > for_buffers ? sqrt(for_buffers) / sqrt(squares.buffers) : 1};
}

double privacy_round_up(double number)
{
    return ldexp(1, ilogb(number) + 1);
}

static void read_privacy(struct json_reader *plan, struct privacy *out)
{
    static const char *const places[] = {"client", "aggregate", NULL};
    struct json_reader reader =
        json_reader_enter(plan, "differential_privacy", "differential_privacy.");
    if (reader.object == NULL)
        return;
    json_reader_allow_only(&reader, (const char *const[]){"epsilon", "delta", "l2_clip", "noise",
                                                          "max_epsilon", NULL});
    const double epsilon = out->epsilon =
        json_reader_read_number(&reader, "epsilon", NAN, &epsilons);
    out->delta = json_reader_read_number(&reader, "delta", NAN, &deltas);
    out->l2_clip = json_reader_read_number(&reader, "l2_clip", NAN, &clips);
    out->max_epsilon = json_reader_read_number(&reader, "max_epsilon", 0, &epsilons);
    if (out->max_epsilon != 0 && out->max_epsilon < epsilon)
        json_reader_refuse(&reader, "max_epsilon", "at least epsilon, which one iteration spends");
    const json_t *place = json_object_get(reader.object, "noise");
    int choice = 0;
    if (place != NULL && (!json_is_string(place) || parse_choice(json_string_value(place), places,
                                                                 &choice, NULL) != MUSTER_OK))
        json_reader_refuse(&reader, "noise", "\"client\" or \"aggregate\"");
    out->noise = choice == 0 ? NOISE_ON_CLIENT : NOISE_ON_AGGREGATE;
    out->mu = gaussian_mu(epsilon, out->delta);
    plan->status = reader.status;
}

static void read_metrics(struct json_reader *reader, struct terms *out)
{
    struct masking *masking = &out->masking;
    const json_t *names = json_object_get(reader->object, "metrics");
    const bool is_noisy = out->privacy.noise == NOISE_ON_CLIENT;
    if (names == NULL && !is_noisy) {
        TEXT_COPY(masking->metrics[0], "loss");
        TEXT_COPY(masking->metrics[1], "accuracy");
        masking->metric_count = 2;
    }
    bool is_sound = names == NULL || json_is_array(names);
    for (size_t i = 0; is_sound && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        is_sound = i < LIMIT_METRICS && name != NULL && name[0] != '\0' &&
                   text_check_name("", name, LIMIT_METRIC_NAME_BYTES, NULL) == MUSTER_OK;
        for (size_t k = 0; is_sound && k < i; k++)
            is_sound = strcmp(masking->metrics[k], name) != 0;
        if (is_sound)
            TEXT_COPY(masking->metrics[i], name);
        masking->metric_count += is_sound;
    }
    if (!is_sound)
        json_reader_refuse(reader, "metrics", "a list of up to 16 different names");
    if (is_noisy && masking->metric_count > 0)
        json_reader_refuse(reader, "metrics", "none, since clients that add noise send no metrics");
}

/* Chooses words that are wide enough for the signed sum. Under differential privacy every update
 * weighs 1. */
static void choose_words(struct json_reader *reader, struct terms *out)
{
    const int64_t weight = terms_are_private(out) ? 1 : out->max_samples;
    const int64_t levels = out->masking.levels;
    const json_t *stated = json_object_get(reader->object, "bits");
    const double bits = stated != NULL ? json_number_value(stated) : 64;
    const int64_t most = bits == 32 ? INT32_MAX : INT64_MAX;
    if (bits != 32 && bits != 64)
        json_reader_refuse(reader, "bits", "32 or 64");
    const bool fits_narrow = levels <= INT32_MAX / out->clients / weight;
    out->masking.word_bytes = stated != NULL ? (size_t)(bits == 32 ? 4 : 8) : fits_narrow ? 4 : 8;
    if (levels > most / out->clients / weight && reader->status == MUSTER_OK)
        reader->status =
            error_set(reader->error, MUSTER_INVALID_ARGUMENT,
                      "secure_aggregation: the sum could overflow: %" PRId64 " clients x %" PRId64
                      " max_samples x %" PRId64 " levels is %.4g, and %g bits hold %" PRId64
                      "; lower max_samples or secure_aggregation.levels",
                      out->clients, weight, levels,
                      (double)out->clients * (double)weight * (double)levels, bits, most);
}

/* Under differential privacy the range of a change is known, so the default clip just covers that
 * range, and no quantisation levels are wasted. */
static double choose_default_clip(const struct privacy *privacy)
{
    if (privacy->noise == NOISE_NONE)
        return 8;
    const double noise = privacy->noise == NOISE_ON_CLIENT ? NOISE_DEVIATIONS / privacy->mu : 0;
    return fmin(privacy_round_up(privacy->l2_clip * (1 + noise)), clips.most);
}

static void read_masking(struct json_reader *plan, int64_t needed, struct terms *out)
{
    struct json_reader reader =
        json_reader_enter(plan, "secure_aggregation", "secure_aggregation.");
    if (reader.object == NULL)
        return;
    if (out->clients < 2 || out->clients > LIMIT_MASKED_CLIENTS)
        json_reader_refuse(plan, "clients", "2 to 255 under secure_aggregation");
    reader.status = plan->status;
    json_reader_allow_only(&reader, (const char *const[]){"threshold", "clip", "levels", "bits",
                                                          "metrics", "window", NULL});
    struct masking *masking = &out->masking;
    const int64_t least = out->clients / 2 + 1;
    masking->threshold =
        json_reader_read_count(&reader, "threshold", MAX(needed, least), INT32_MAX);
    char expected[96] = "";
    text_append(expected, sizeof expected,
                "%" PRId64 " to %" PRId64 ", which is more than half of the %" PRId64 " clients",
                least, out->clients, out->clients);
    if (masking->threshold < least || masking->threshold > out->clients)
        json_reader_refuse(&reader, "threshold", expected);
    masking->clip =
        json_reader_read_number(&reader, "clip", choose_default_clip(&out->privacy), &clips);
    masking->clips = json_object_get(reader.object, "clip") != NULL || terms_are_private(out);
    masking->levels = json_reader_read_count(&reader, "levels", DEFAULT_LEVELS, 1LL << 52);
    choose_words(&reader, out);
    read_metrics(&reader, out);
    plan->status = reader.status;
}

/* Writes the terms as JSON into out->text. A default is written out wherever a client could not
 * derive it, or might derive a different value. */
static void write_text(struct json_reader *plan, struct terms *out)
{
    json_t *masking = json_deep_copy(json_object_get(plan->object, "secure_aggregation"));
    json_t *privacy = json_deep_copy(json_object_get(plan->object, "differential_privacy"));
    const char *place = out->privacy.noise == NOISE_ON_CLIENT ? "client" : "aggregate";
    bool is_whole =
        !terms_are_masked(out) ||
        json_object_set_new(masking, "threshold", json_integer(out->masking.threshold)) == 0;
    is_whole &= !out->masking.clips ||
                json_object_set_new(masking, "clip", json_real(out->masking.clip)) == 0;
    is_whole &=
        !terms_are_private(out) || json_object_set_new(privacy, "noise", json_string(place)) == 0;
    json_t *object =
        json_pack("{s:i, s:I, s:I, s:o*, s:o*}", "protocol", FIRST_PROTOCOL, "clients",
                  (json_int_t)out->clients, "max_samples", (json_int_t)out->max_samples,
                  "secure_aggregation", masking, "differential_privacy", privacy);
    if (object == NULL || !is_whole)
        plan->status = error_no_memory(plan->error);
    else
        json_reader_dump(plan, object, out->text, LIMIT_TERMS_BYTES);
    json_decref(object);
}

void terms_read(struct json_reader *plan, int64_t clients, int64_t needed, int64_t max_samples,
                struct terms *out)
{
    *out = (struct terms){.clients = clients, .max_samples = max_samples};
    read_privacy(plan, &out->privacy);
    read_masking(plan, needed, out);
    if (plan->status == MUSTER_OK && (terms_are_masked(out) || terms_are_private(out)))
        write_text(plan, out);
}

bool terms_write_for_model(const struct terms *terms, const struct layout *model,
                           char out[LIMIT_TERMS_BYTES + 1])
{
    if (!terms_are_masked(terms) || layout_count_buffer_elements(model) == 0)
        return text_copy(out, LIMIT_TERMS_BYTES + 1, terms->text);
    struct json_reader reader = {.object = json_loads(terms->text, 0, NULL)};
    const bool is_set =
        json_object_set_new(reader.object, "protocol", json_integer(BUFFERS_PROTOCOL)) == 0;
    if (is_set)
        json_reader_dump(&reader, reader.object, out, LIMIT_TERMS_BYTES);
    json_decref(reader.object);
    return is_set && reader.status == MUSTER_OK;
}

muster_status terms_parse(const char *text, struct terms *out, muster_error *error)
{
    *out = (struct terms){0};
    if (text[0] == '\0')
        return MUSTER_OK;
    struct json_reader reader = {.prefix = "", .error = error};
    reader.status = json_reader_load(text, strlen(text), &reader.object, error);
    const json_int_t protocol = json_integer_value(json_object_get(reader.object, "protocol"));
    if (protocol != FIRST_PROTOCOL && protocol != BUFFERS_PROTOCOL)
        json_reader_refuse(&reader, "protocol", "1 or 2; a later one needs a later client");
    json_reader_allow_only(&reader, (const char *const[]){"protocol", "clients", "max_samples",
                                                          "secure_aggregation",
                                                          "differential_privacy", NULL});
    const int64_t clients = json_reader_read_count(&reader, "clients", 0, LIMIT_CLIENTS);
    terms_read(&reader, clients, 0,
               json_reader_read_count(&reader, "max_samples", 0, LIMIT_SAMPLES), out);
    json_decref(reader.object);
    return reader.status;
}
