#include "common/protocol/federation/masking.h"

#include <math.h>
#include <string.h>

size_t notes_find(const struct notes *notes, const char *client)
{
    size_t place = 0;
    while (place < notes->count && strcmp(notes->each[place]->client, client) != 0)
        place++;
    return place;
}

bool notes_hash_roster(const struct notes *roster, uint8_t out[SECRET_BYTES])
{
    struct transcript transcript = {0};
    transcript_add_text(&transcript, "muster roster 1");
    for (size_t i = 0; i < roster->count; i++) {
        const Muster__V1__Note *note = roster->each[i];
        transcript_add_text(&transcript, note->client);
        transcript_add(&transcript, note->share_key.data, note->share_key.len);
        transcript_add(&transcript, note->mask_key.data, note->mask_key.len);
        transcript_add(&transcript, note->seed_hash.data, note->seed_hash.len);
        transcript_add_number(&transcript, note->min_clients);
    }
    return transcript_end(&transcript, out);
}

muster_status note_check(const Muster__V1__Note *note, Muster__V1__SecureRound round, size_t shares,
                         muster_error *error)
{
    const bool has_keys = round == SECURE_ROUND(KEYS);
    const size_t key_bytes = has_keys ? SECRET_BYTES : 0;
    const size_t share_bytes = shares * (round == SECURE_ROUND(SHARES)        ? SEALED_BYTES
                                         : round == SECURE_ROUND(RECONSTRUCT) ? SECRET_BYTES
                                                                              : 0);
    const bool is_signed = has_keys || round == SECURE_ROUND(SIGNATURES);
    const struct {
        const char *name;
        size_t size;
        size_t least;
        size_t most;
    } fields[] = {
        {"certificates", note->certificates.len, 0, has_keys ? LIMIT_NOTE_CERTIFICATE_BYTES : 0},
        {"shareKey", note->share_key.len, key_bytes, key_bytes},
        {"maskKey", note->mask_key.len, key_bytes, key_bytes},
        {"seedHash", note->seed_hash.len, key_bytes, key_bytes},
        {"signature", note->signature.len, 0, is_signed ? LIMIT_NOTE_SIGNATURE_BYTES : 0},
        {"shares", note->shares.len, share_bytes, share_bytes},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (fields[i].size < fields[i].least || fields[i].size > fields[i].most)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "the note's %s has %zu bytes: expected %s%zu", fields[i].name,
                             fields[i].size, fields[i].least < fields[i].most ? "up to " : "",
                             fields[i].most);
    }
    return note->base.n_unknown_fields == 0 ? MUSTER_OK
                                            : error_set(error, MUSTER_INVALID_ARGUMENT,
                                                        "the note has fields of a later release");
}

/* The weighted value is in units of 2^-32, split into two words at bit 52, so that neither word's
 * sum over the clients can overflow. */
void tally_write_metric(uint64_t *tally, size_t index, double value, int64_t samples)
{
    uint64_t *words = tally + TALLY_METRICS + 3 * index;
    const double units = rint(value * (double)samples * 0x1p32);
    const double high = floor(units * 0x1p-52);
    words[0] = (uint64_t)samples;
    words[1] = (uint64_t)(int64_t)high;
    words[2] = (uint64_t)(units - high * 0x1p52);
}

double tally_read_metric(const uint64_t *tally, size_t index, double *weight)
{
    const uint64_t *words = tally + TALLY_METRICS + 3 * index;
    const uint64_t high = words[1] + (words[2] >> 52);
    const uint64_t low = words[2] & ((1ULL << 52) - 1);
    *weight = (double)words[0];
    return ((double)(int64_t)high * 0x1p52 + (double)low) * 0x1p-32 / fmax(*weight, 1);
}

/* The weighted change is in units of 2^-62, split into three words at bits 52 and 104. Each word
 * has the sign of the whole, and no word's sum over 255 clients can overflow. Rounding is towards
 * zero, so no norm grows. */
void buffer_words_write(uint64_t words[BUFFER_WORDS], double change, int64_t samples)
{
    double rest = change * (double)samples * 0x1p-42;
    for (size_t i = 0; i < BUFFER_WORDS; i++) {
        const double part = trunc(rest);
        words[i] = (uint64_t)(int64_t)part;
        rest = (rest - part) * 0x1p52;
    }
}

double buffer_words_read(const uint64_t words[BUFFER_WORDS])
{
    return (double)(int64_t)words[0] * 0x1p42 + (double)(int64_t)words[1] * 0x1p-10 +
           (double)(int64_t)words[2] * 0x1p-62;
}

struct masked masked_measure(const struct terms *terms, const struct layout *model)
{
    struct masked masked = {.tally_count = TALLY_METRICS + 3 * terms->masking.metric_count,
                            .word_bytes = terms->masking.word_bytes,
                            .buffer_words = BUFFER_WORDS * layout_count_buffer_elements(model)};
    for (size_t i = 0; i < model->count; i++) {
        const struct tensor_spec *spec = model->specs[i];
        masked.change_count += spec->is_excluded || spec->is_buffer ? 0 : spec->count;
    }
    return masked;
}

muster_status masked_describe(const struct masked *masked, struct layout *out, muster_error *error)
{
    muster_status status = layout_init(out, 3, "", error);
    if (status == MUSTER_OK)
        status = layout_add(out, "tally", "U64", &(uint64_t){masked->tally_count}, 1, error);
    if (status == MUSTER_OK)
        status = layout_add(out, "change", masked->word_bytes == sizeof(uint32_t) ? "U32" : "U64",
                            &masked->change_count, 1, error);
    if (status == MUSTER_OK && masked->buffer_words > 0)
        status = layout_add(out, "buffers", "U64", &masked->buffer_words, 1, error);
    return status;
}
