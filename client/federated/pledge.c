#include "client/federated/pledge.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/protocol/federation/tensors.h"
#include "common/rpc/message.h"
#include "common/tensor/elements.h"

void pledge_end(struct pledge *pledge, enum pledge_state state)
{
    if (pledge->masker != NULL) {
        const struct masked *update = &pledge->masker->update;
        OPENSSL_clear_free(update->change, update->change_count * update->word_bytes);
        OPENSSL_clear_free(update->buffers, update->buffer_words * sizeof(uint64_t));
        masker_fini(pledge->masker);
    }
    OPENSSL_cleanse(pledge->tally, sizeof pledge->tally);
    free(pledge->masker);
    arena_fini(&pledge->roster);
    parcel_free(pledge->base);
    pledge->masker = NULL;
    pledge->base = NULL;
    pledge->state = state;
}

static muster_status check_terms(const struct pledge *pledge, muster_error *error)
{
    const struct demands *demands = &pledge->demands;
    const struct terms *terms = &pledge->terms;
    if (!terms_are_masked(terms))
        return !demands->needs_masking
                   ? MUSTER_OK
                   : error_set(error, MUSTER_PERMISSION_DENIED,
                               "it has no secure_aggregation, which this client insists on");
    if (terms->clients < demands->least_clients)
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "it has %" PRId64 " clients, and this client's min_clients is %" PRId64,
                         terms->clients, demands->least_clients);
    if (terms->masking.threshold < demands->least_threshold)
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "its threshold is %" PRId64
                         ", and this client's min_threshold is %" PRId64,
                         terms->masking.threshold, demands->least_threshold);
    return MUSTER_OK;
}

/* A trainer may work in place. */
static muster_status copy_model(const struct parcel *from, struct parcel **out, muster_error *error)
{
    struct parcel *copy = *out = parcel_new();
    if (copy == NULL)
        return error_no_memory(error);
    muster_status status = layout_widen(&copy->layout, &from->layout, error);
    if (status == MUSTER_OK)
        status = parcel_make_room(copy, error);
    for (size_t i = 0; status == MUSTER_OK && i < from->model.count; i++) {
        const muster_tensor *tensor = &from->model.tensors[i];
        elements_convert(tensor->dtype, tensor->data, copy->model.tensors[i].dtype,
                         copy->model.tensors[i].data, tensor->count);
    }
    return status;
}

/* With the model in it, a server cannot single a client out by giving it another. */
static bool hash_context(const struct parcel *admission, uint8_t out[SECRET_BYTES])
{
    const muster_model *model = &admission->model;
    struct transcript transcript = {0};
    transcript_add_text(&transcript, "muster attempt 1");
    transcript_add_number(&transcript, model->instance);
    transcript_add_number(&transcript, model->iteration);
    transcript_add_number(&transcript, model->iterations);
    transcript_add_number(&transcript, model->attempt);
    transcript_add_text(&transcript, admission->model.terms);
    transcript_add_text(&transcript, model->name);
    transcript_add_text(&transcript, model->hyperparameters);
    transcript_add_text(&transcript, model->metadata);
    for (size_t i = 0; i < model->count; i++) {
        const struct tensor_spec *spec = admission->layout.specs[i];
        transcript_add_text(&transcript, spec->name);
        transcript_add_text(&transcript, layout_type_name(spec->dtype, spec->is_boolean));
        transcript_add(&transcript, spec->shape, spec->dimensions * sizeof *spec->shape);
        transcript_add_number(&transcript, spec->is_buffer ? 2 : spec->is_excluded);
        transcript_add(&transcript, model->tensors[i].data, tensor_spec_bytes(spec));
    }
    return transcript_end(&transcript, out);
}

static muster_status make_masker(struct pledge *pledge, const struct parcel *admission,
                                 muster_error *error)
{
    struct masker *masker = pledge->masker = calloc(1, sizeof *masker);
    if (masker == NULL)
        return error_no_memory(error);
    masker->witness = (struct witness){credentials_hold(pledge->courier->target.credentials),
                                       pledge->demands.peers};
    masker->terms = &pledge->terms;
    masker->least_clients = (size_t)pledge->demands.least_clients;
    masker->update = masked_measure(&pledge->terms, &admission->layout);
    masker->update.tally = pledge->tally;
    masker->update.change =
        OPENSSL_malloc(masker->update.change_count * masker->update.word_bytes + 1);
    masker->update.buffers = OPENSSL_malloc(masker->update.buffer_words * sizeof(uint64_t) + 1);
    pledge->step = 0;
    return masker->update.change != NULL && masker->update.buffers != NULL &&
                   hash_context(admission, masker->context)
               ? masker_make_keys(masker, error)
               : error_no_memory(error);
}

muster_status pledge_take(struct pledge *pledge, const struct parcel *admission,
                          muster_error *error)
{
    /* New noise would spend more of the budget, so a client that starts again sends the same. */
    if (pledge->state == PLEDGE_BOUND && pledge->masker == NULL &&
        pledge->terms.privacy.noise == NOISE_ON_CLIENT &&
        pledge->attempt == admission->model.attempt &&
        strcmp(pledge->terms.text, admission->model.terms) == 0)
        return MUSTER_OK;
    pledge_end(pledge, PLEDGE_VOID);
    pledge->attempt = admission->model.attempt;
    pledge->is_wary |= admission->model.terms[0] != '\0';
    muster_error flaw;
    if (terms_parse(admission->model.terms, &pledge->terms, &flaw) != MUSTER_OK ||
        check_terms(pledge, &flaw) != MUSTER_OK)
        return error_blame(error, MUSTER_PERMISSION_DENIED, MUSTER_REASON_UNTRUSTED, -1,
                           "the server's plan: %s", flaw.message);
    muster_status status =
        privacy_record_accept(&pledge->record, admission->federation, &pledge->terms, error);
    if (status != MUSTER_OK)
        return status;
    if (admission->model.terms[0] == '\0') {
        pledge->state = PLEDGE_PLAIN;
        pledge->clipping = (muster_clipping){.l2_scale = 1};
        return MUSTER_OK;
    }
    pledge->is_spent = false;
    status = random_fill(&pledge->noise_id, sizeof pledge->noise_id)
                 ? copy_model(admission, &pledge->base, error)
                 : error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    if (status == MUSTER_OK && terms_are_masked(&pledge->terms))
        status = make_masker(pledge, admission, error);
    if (status == MUSTER_OK)
        pledge->state = PLEDGE_OPEN;
    else
        pledge_end(pledge, PLEDGE_VOID);
    return status;
}

bool pledge_is_plain(const struct pledge *pledge, uint64_t attempt)
{
    return (pledge->state == PLEDGE_PLAIN && attempt == pledge->attempt) ||
           !(pledge->is_wary || pledge->demands.needs_masking ||
             privacy_record_has_demands(&pledge->record));
}

muster_status pledge_bind(struct pledge *pledge, uint64_t attempt, const muster_update *update,
                          const struct layout *layout, muster_error *error)
{
    if (attempt != pledge->attempt || pledge->state == PLEDGE_VOID)
        return error_blame(error, MUSTER_ABORTED, MUSTER_REASON_LATE, -1,
                           "this client has no part in attempt %" PRIu64 "; start again", attempt);
    if (pledge->state != PLEDGE_OPEN)
        return MUSTER_OK;
    muster_status status = change_check(&pledge->terms, pledge->base, update, layout, error);
    if (status == MUSTER_OK)
        status = change_make(&pledge->terms, pledge->base, update, layout,
                             pledge->masker != NULL ? &pledge->masker->update : NULL,
                             &pledge->clipping, error);
    if (status == MUSTER_OK)
        pledge->state = PLEDGE_BOUND;
    else if (status != MUSTER_INVALID_ARGUMENT)
        pledge_end(pledge, PLEDGE_VOID);
    return status;
}

muster_status pledge_spend(void *context, muster_error *error)
{
    struct pledge *pledge = context;
    if (pledge->is_spent || !terms_are_private(&pledge->terms))
        return MUSTER_OK;
    const muster_status status = privacy_record_spend(&pledge->record, &pledge->terms, error);
    pledge->is_spent = status == MUSTER_OK;
    return status;
}

static muster_status post_note(struct pledge *pledge, Muster__V1__SecureRound round,
                               muster_error *error)
{
    Muster__V1__PostNoteRequest request = MUSTER__V1__POST_NOTE_REQUEST__INIT;
    request.attempt = pledge->attempt;
    request.round = round;
    request.note = &pledge->masker->note;
    request.note->client = pledge->name;
    return courier_send(pledge->courier, &(struct trip){&method_post_note, &request.base}, error);
}

static muster_status post_update(struct pledge *pledge, muster_error *error)
{
    const struct masked *masked = &pledge->masker->update;
    const muster_tensor tensors[] = {
        {.data = masked->tally}, {.data = masked->change}, {.data = masked->buffers}};
    struct layout layout = {0};
    struct arena arena = MESSAGE_ARENA_INIT;
    Muster__V1__UpdateRequest update = MUSTER__V1__UPDATE_REQUEST__INIT;
    update.client = pledge->name;
    update.attempt = pledge->attempt;
    update.follows_terms = true;
    Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;
    head.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_UPDATE;
    head.update = &update;
    muster_status status = masked_describe(masked, &layout, error);
    update.n_tensors = layout.count;
    if (status == MUSTER_OK && (update.tensors = tensors_of_layout(&layout, &arena)) == NULL)
        status = error_no_memory(error);
    if (status == MUSTER_OK)
        status = courier_send(pledge->courier,
                              &(struct trip){&method_upload, &head.base, &layout, tensors,
                                             .before_sending = pledge_spend, .context = pledge},
                              error);
    layout_fini(&layout);
    arena_fini(&arena);
    return status;
}

/* A masker that has failed cannot go on, so its failures are never ones to try again after. */
static muster_status take_notes(struct pledge *pledge, Muster__V1__SecureRound round,
                                muster_error *error)
{
    typedef muster_status reader(struct masker *, const struct notes *, muster_error *);
    static reader *const readers[] = {NULL, masker_share, masker_mask, masker_sign, masker_reveal};
    Muster__V1__GetNotesRequest request = MUSTER__V1__GET_NOTES_REQUEST__INIT;
    request.client = pledge->name;
    request.attempt = pledge->attempt;
    request.round = round;
    request.wait_ms = MIN(pledge->courier->turn_timeout_ms, LIMIT_HOLD_MS);
    struct arena passing = {0};
    struct notes notes;
    struct trip trip = {&method_get_notes, &request.base, .notes = &notes,
                        .arena = round == SECURE_ROUND(KEYS) ? &pledge->roster : &passing};
    muster_status status = courier_send(pledge->courier, &trip, error);
    if (status == MUSTER_OK)
        status = readers[round](pledge->masker, &notes, error);
    arena_fini(&passing);
    return status;
}

muster_status pledge_confer(struct pledge *pledge, muster_error *error)
{
    /* Each round has two steps, but the last is not read. */
    const size_t counted_step = 2 * SECURE_ROUND(UPDATE) - 1;
    const size_t end_step = 2 * SECURE_ROUND(RECONSTRUCT) - 1;
    muster_error cause;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && pledge->step < end_step) {
        const Muster__V1__SecureRound round = (Muster__V1__SecureRound)(pledge->step / 2 + 1);
        if (pledge->step % 2 == 1)
            status = take_notes(pledge, round, &cause);
        else if (round == SECURE_ROUND(UPDATE))
            status = post_update(pledge, &cause);
        else
            status = post_note(pledge, round, &cause);
        pledge->step += status == MUSTER_OK;
    }
    /* An update that is in stays in, whether or not its client helps to unmask. */
    if (status == MUSTER_OK ||
        (cause.reason == MUSTER_REASON_LATE && pledge->step >= counted_step)) {
        pledge_end(pledge, PLEDGE_KEPT);
        return MUSTER_OK;
    }
    if (status != MUSTER_UNAVAILABLE && status != MUSTER_CANCELLED)
        pledge_end(pledge, PLEDGE_VOID);
    error_prepend(&cause, "secure aggregation");
    return error_copy(error, &cause);
}
