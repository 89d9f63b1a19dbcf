#include "client/federated/participation.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/protocol/federation/tensors.h"
#include "common/rpc/message.h"
#include "common/tensor/elements.h"

void participation_end(struct participation *participation, enum participation_state state)
{
    if (participation->masker != NULL) {
        const struct masked *update = &participation->masker->update;
        OPENSSL_clear_free(update->change, update->change_count * update->word_bytes);
        OPENSSL_clear_free(update->buffers, update->buffer_words * sizeof(uint64_t));
        masker_fini(participation->masker);
    }
    OPENSSL_cleanse(participation->tally, sizeof participation->tally);
    free(participation->masker);
    arena_fini(&participation->roster);
    model_buffer_free(participation->base);
    participation->masker = NULL;
    participation->base = NULL;
    participation->state = state;
}

static muster_status check_terms(const struct participation *participation, muster_error *error)
{
    const struct client_requirements *requirements = &participation->requirements;
    const struct terms *terms = &participation->terms;
    if (!terms_are_masked(terms))
        return !requirements->needs_masking
                   ? MUSTER_OK
                   : error_set(error, MUSTER_PERMISSION_DENIED,
                               "it has no secure_aggregation, which this client insists on");
    if (terms->clients < requirements->least_clients)
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "it has %" PRId64 " clients, and this client's min_clients is %" PRId64,
                         terms->clients, requirements->least_clients);
    if (terms->masking.threshold < requirements->least_threshold)
        return error_set(error, MUSTER_PERMISSION_DENIED,
                         "its threshold is %" PRId64
                         ", and this client's min_threshold is %" PRId64,
                         terms->masking.threshold, requirements->least_threshold);
    return MUSTER_OK;
}

/* The published model is copied, because a trainer may change it in place. */
static muster_status copy_model(const struct model_buffer *from, struct model_buffer **out,
                                muster_error *error)
{
    struct model_buffer *copy = *out = model_buffer_new();
    if (copy == NULL)
        return error_no_memory(error);
    muster_status status = layout_widen(&copy->layout, &from->layout, error);
    if (status == MUSTER_OK)
        status = model_buffer_allocate(copy, error);
    for (size_t i = 0; status == MUSTER_OK && i < from->model.count; i++) {
        const muster_tensor *tensor = &from->model.tensors[i];
        elements_convert(tensor->dtype, tensor->data, copy->model.tensors[i].dtype,
                         copy->model.tensors[i].data, tensor->count);
    }
    return status;
}

/* Computes the digest of the attempt, which the clients sign. It includes the model, so that a
 * server cannot single a client out by giving it a different one. */
static bool hash_context(const struct model_buffer *admission, uint8_t out[SECRET_BYTES])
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

static muster_status make_masker(struct participation *participation,
                                 const struct model_buffer *admission, muster_error *error)
{
    struct masker *masker = participation->masker = calloc(1, sizeof *masker);
    if (masker == NULL)
        return error_no_memory(error);
    masker->signer =
        (struct client_signatures){credentials_hold(participation->failover->target.credentials),
                                   participation->requirements.peers};
    masker->terms = &participation->terms;
    masker->least_clients = (size_t)participation->requirements.least_clients;
    masker->update = masked_measure(&participation->terms, &admission->layout);
    masker->update.tally = participation->tally;
    masker->update.change =
        OPENSSL_malloc(masker->update.change_count * masker->update.word_bytes + 1);
    masker->update.buffers = OPENSSL_malloc(masker->update.buffer_words * sizeof(uint64_t) + 1);
    participation->step = 0;
    return masker->update.change != NULL && masker->update.buffers != NULL &&
                   hash_context(admission, masker->context)
               ? masker_make_keys(masker, error)
               : error_no_memory(error);
}

muster_status participation_begin(struct participation *participation,
                                  const struct model_buffer *admission, muster_error *error)
{
    /* New noise would spend more of the budget, so a client that starts the same attempt again
     * sends the same update. */
    if (participation->state == PARTICIPATION_PREPARED && participation->masker == NULL &&
        participation->terms.privacy.noise == NOISE_ON_CLIENT &&
        participation->attempt == admission->model.attempt &&
        strcmp(participation->terms.text, admission->model.terms) == 0)
        return MUSTER_OK;
    participation_end(participation, PARTICIPATION_NONE);
    participation->attempt = admission->model.attempt;
    participation->has_seen_terms |= admission->model.terms[0] != '\0';
    muster_error flaw;
    if (terms_parse(admission->model.terms, &participation->terms, &flaw) != MUSTER_OK ||
        check_terms(participation, &flaw) != MUSTER_OK)
        return error_blame(error, MUSTER_PERMISSION_DENIED, MUSTER_REASON_UNTRUSTED, -1,
                           "the server's plan: %s", flaw.message);
    muster_status status = privacy_record_accept(&participation->record, admission->federation,
                                                 &participation->terms, error);
    if (status != MUSTER_OK)
        return status;
    if (admission->model.terms[0] == '\0') {
        participation->state = PARTICIPATION_PLAIN;
        participation->clipping = (muster_clipping){.l2_scale = 1};
        return MUSTER_OK;
    }
    participation->is_spent = false;
    status = random_fill(&participation->noise_id, sizeof participation->noise_id)
                 ? copy_model(admission, &participation->base, error)
                 : error_set(error, MUSTER_INTERNAL, "the system has no randomness to give");
    if (status == MUSTER_OK && terms_are_masked(&participation->terms))
        status = make_masker(participation, admission, error);
    if (status == MUSTER_OK)
        participation->state = PARTICIPATION_TRAINING;
    else
        participation_end(participation, PARTICIPATION_NONE);
    return status;
}

bool participation_is_plain(const struct participation *participation, uint64_t attempt)
{
    return (participation->state == PARTICIPATION_PLAIN && attempt == participation->attempt) ||
           !(participation->has_seen_terms || participation->requirements.needs_masking ||
             privacy_record_has_requirements(&participation->record));
}

muster_status participation_prepare_update(struct participation *participation, uint64_t attempt,
                                           const muster_update *update, const struct layout *layout,
                                           muster_error *error)
{
    if (attempt != participation->attempt || participation->state == PARTICIPATION_NONE)
        return error_blame(error, MUSTER_ABORTED, MUSTER_REASON_LATE, -1,
                           "this client has no part in attempt %" PRIu64 "; start again", attempt);
    if (participation->state != PARTICIPATION_TRAINING)
        return MUSTER_OK;
    muster_status status =
        change_check(&participation->terms, participation->base, update, layout, error);
    if (status == MUSTER_OK)
        status = change_make(&participation->terms, participation->base, update, layout,
                             participation->masker != NULL ? &participation->masker->update : NULL,
                             &participation->clipping, error);
    if (status == MUSTER_OK)
        participation->state = PARTICIPATION_PREPARED;
    else if (status != MUSTER_INVALID_ARGUMENT)
        participation_end(participation, PARTICIPATION_NONE);
    return status;
}

muster_status participation_spend_privacy(void *context, muster_error *error)
{
    struct participation *participation = context;
    if (participation->is_spent || !terms_are_private(&participation->terms))
        return MUSTER_OK;
    const muster_status status =
        privacy_record_spend(&participation->record, &participation->terms, error);
    participation->is_spent = status == MUSTER_OK;
    return status;
}

static muster_status post_note(struct participation *participation, Muster__V1__SecureRound round,
                               muster_error *error)
{
    Muster__V1__PostNoteRequest request = MUSTER__V1__POST_NOTE_REQUEST__INIT;
    request.attempt = participation->attempt;
    request.round = round;
    request.note = &participation->masker->note;
    request.note->client = participation->name;
    return failover_client_send(
        participation->failover,
        &(struct call_attempt){.method = &method_post_note, .request = &request.base}, error);
}

static muster_status post_update(struct participation *participation, muster_error *error)
{
    const struct masked *masked = &participation->masker->update;
    const muster_tensor tensors[] = {
        {.data = masked->tally}, {.data = masked->change}, {.data = masked->buffers}};
    struct layout layout = {0};
    struct arena arena = MESSAGE_ARENA_INIT;
    Muster__V1__UpdateRequest update = MUSTER__V1__UPDATE_REQUEST__INIT;
    update.client = participation->name;
    update.attempt = participation->attempt;
    update.follows_terms = true;
    Muster__V1__UploadRequest head = MUSTER__V1__UPLOAD_REQUEST__INIT;
    head.part_case = MUSTER__V1__UPLOAD_REQUEST__PART_UPDATE;
    head.update = &update;
    muster_status status = masked_describe(masked, &layout, error);
    update.n_tensors = layout.count;
    if (status == MUSTER_OK && (update.tensors = tensors_of_layout(&layout, &arena)) == NULL)
        status = error_no_memory(error);
    if (status == MUSTER_OK)
        status = failover_client_send(
            participation->failover,
            &(struct call_attempt){.method = &method_upload,
                                   .request = &head.base,
                                   .layout = &layout,
                                   .tensors = tensors,
                                   .before_sending = participation_spend_privacy,
                                   .context = participation},
            error);
    layout_fini(&layout);
    arena_fini(&arena);
    return status;
}

/* Gets a round's notes, and gives them to the masker. A masker that has failed cannot go on, so it
 * never returns a status that invites another try. */
static muster_status take_notes(struct participation *participation, Muster__V1__SecureRound round,
                                muster_error *error)
{
    typedef muster_status reader(struct masker *, const struct notes *, muster_error *);
    static reader *const readers[] = {NULL, masker_share, masker_mask, masker_sign, masker_reveal};
    Muster__V1__GetNotesRequest request = MUSTER__V1__GET_NOTES_REQUEST__INIT;
    request.client = participation->name;
    request.attempt = participation->attempt;
    request.round = round;
    request.wait_ms = MIN(participation->failover->turn_timeout_ms, LIMIT_HOLD_MS);
    struct arena passing = {0};
    struct notes notes;
    struct call_attempt call = {.method = &method_get_notes,
                                .request = &request.base,
                                .notes = &notes,
                                .arena = round == SECURE_ROUND(KEYS) ? &participation->roster
                                                                     : &passing};
    muster_status status = failover_client_send(participation->failover, &call, error);
    if (status == MUSTER_OK)
        status = readers[round](participation->masker, &notes, error);
    arena_fini(&passing);
    return status;
}

muster_status participation_run_secure_rounds(struct participation *participation,
                                              muster_error *error)
{
    /* Each round has two steps, posting and then reading, except that the last round is not
     * read. */
    const size_t counted_step = 2 * SECURE_ROUND(UPDATE) - 1;
    const size_t end_step = 2 * SECURE_ROUND(RECONSTRUCT) - 1;
    muster_error cause;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && participation->step < end_step) {
        const Muster__V1__SecureRound round =
            (Muster__V1__SecureRound)(participation->step / 2 + 1);
        if (participation->step % 2 == 1)
            status = take_notes(participation, round, &cause);
        else if (round == SECURE_ROUND(UPDATE))
            status = post_update(participation, &cause);
        else
            status = post_note(participation, round, &cause);
        participation->step += status == MUSTER_OK;
    }
    /* An update that has been counted stays in the sum, whether or not its client helps to unmask
     * it. */
    if (status == MUSTER_OK ||
        (cause.reason == MUSTER_REASON_LATE && participation->step >= counted_step)) {
        participation_end(participation, PARTICIPATION_DELIVERED);
        return MUSTER_OK;
    }
    if (status != MUSTER_UNAVAILABLE && status != MUSTER_CANCELLED)
        participation_end(participation, PARTICIPATION_NONE);
    error_prepend(&cause, "secure aggregation");
    return error_copy(error, &cause);
}
