#include "client/federated/masker.h"

#include <openssl/crypto.h>
#include <string.h>

#include "common/base/random.h"

#define DISTRUST(error, ...)                                                                       \
    error_blame(error, MUSTER_PERMISSION_DENIED, MUSTER_REASON_UNTRUSTED, -1, __VA_ARGS__)

static muster_status library_failure(muster_error *error)
{
    return error_set(error, MUSTER_INTERNAL, "OpenSSL is out of memory or randomness");
}

static ProtobufCBinaryData bytes_of(const struct buffer *buffer)
{
    return (ProtobufCBinaryData){buffer_size(buffer), (uint8_t *)buffer_data(buffer)};
}

static bool hash_keys(const struct masker *masker, const Muster__V1__Note *note,
                      uint8_t out[SECRET_BYTES])
{
    struct transcript transcript = {0};
    transcript_add_text(&transcript, "muster keys 1");
    transcript_add(&transcript, masker->context, SECRET_BYTES);
    transcript_add(&transcript, note->share_key.data, SECRET_BYTES);
    transcript_add(&transcript, note->mask_key.data, SECRET_BYTES);
    transcript_add(&transcript, note->seed_hash.data, SECRET_BYTES);
    transcript_add_number(&transcript, note->min_clients);
    return transcript_end(&transcript, out);
}

/* Signs the digest, and puts the signature in the next note. Without a certificate, the digest
 * itself stands in for the signature, which detects accidents but no attack. */
static muster_status sign(struct masker *masker, uint8_t digest[SECRET_BYTES], muster_error *error)
{
    muster_status status;
    buffer_consume(&masker->signature, buffer_size(&masker->signature));
    if (masker->signer.credentials != NULL)
        status = client_signatures_sign(&masker->signer, digest, &masker->signature, error);
    else
        status = buffer_append(&masker->signature, digest, SECRET_BYTES) ? MUSTER_OK
                                                                         : error_no_memory(error);
    masker->note.signature = bytes_of(&masker->signature);
    return status;
}

static bool is_signed(const struct masker *masker, size_t place, const uint8_t digest[SECRET_BYTES],
                      ProtobufCBinaryData signature)
{
    if (masker->signer.credentials != NULL)
        return client_signatures_verify(masker->keys[place], digest, signature);
    return signature.len == SECRET_BYTES && memcmp(signature.data, digest, SECRET_BYTES) == 0;
}

muster_status masker_make_keys(struct masker *masker, muster_error *error)
{
    struct masker_secrets *secrets = &masker->secrets;
    Muster__V1__Note *note = &masker->note;
    uint8_t digest[SECRET_BYTES];
    muster__v1__note__init(note);
    note->min_clients = (uint32_t)masker->least_clients;
    note->share_key = (ProtobufCBinaryData){SECRET_BYTES, masker->published[0]};
    note->mask_key = (ProtobufCBinaryData){SECRET_BYTES, masker->published[1]};
    note->seed_hash = (ProtobufCBinaryData){SECRET_BYTES, masker->published[2]};
    if (!random_fill(secrets->share_key, SECRET_BYTES) ||
        !random_fill(secrets->mask_key, SECRET_BYTES) ||
        !random_fill(secrets->seed, SECRET_BYTES) ||
        !key_make_public(secrets->share_key, note->share_key.data) ||
        !key_make_public(secrets->mask_key, note->mask_key.data) ||
        !masks_hash_seed(secrets->seed, note->seed_hash.data) || !hash_keys(masker, note, digest))
        return library_failure(error);
    const muster_status status =
        masker->signer.credentials != NULL
            ? client_signatures_write_chain(&masker->signer, &masker->certificates, error)
            : MUSTER_OK;
    note->certificates = bytes_of(&masker->certificates);
    return status == MUSTER_OK ? sign(masker, digest, error) : status;
}

static muster_status check_notes(const struct notes *notes, Muster__V1__SecureRound round,
                                 muster_error *error)
{
    for (size_t i = 0; i < notes->count; i++) {
        const char *name = notes->each[i]->client;
        muster_error flaw;
        if (i > 0 && strcmp(notes->each[i - 1]->client, name) >= 0)
            return DISTRUST(error, "the server lists client \"%.128s\" twice, or out of order",
                            name);
        if (note_check(notes->each[i], round, 1, &flaw) != MUSTER_OK)
            return DISTRUST(error, "client \"%.128s\": %s", name, flaw.message);
    }
    return MUSTER_OK;
}

/* Checks the number of clients in a list. Fewer than the threshold means that the server is
 * dishonest. An honest server goes on once it has its threshold, so if this client's `least` is not
 * met, the client only skips this attempt. */
static muster_status check_count(const struct masker *masker, size_t count, size_t least,
                                 const char *what, muster_error *error)
{
    const size_t threshold = (size_t)masker->terms->masking.threshold;
    if (count < threshold)
        return DISTRUST(error, "only %zu clients %s; the threshold is %zu", count, what, threshold);
    return count >= least
               ? MUSTER_OK
               : error_blame(error, MUSTER_ABORTED, MUSTER_REASON_LATE, -1,
                             "only %zu clients %s, and min_clients is %zu", count, what, least);
}

static bool are_alike(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    return memcmp(a.data, b.data, SECRET_BYTES) == 0;
}

static muster_status check_member(struct masker *masker, size_t place, muster_error *error)
{
    const Muster__V1__Note *note = masker->roster.each[place];
    const bool has_tls = masker->signer.credentials != NULL;
    const struct client_signatures *signer = &masker->signer;
    muster_error flaw;
    uint8_t digest[SECRET_BYTES];
    if (has_tls && place == masker->place)
        masker->keys[place] = X509_get_pubkey(signer->credentials->leaf);
    else if (has_tls &&
             client_signatures_check_peer(signer, note, &masker->keys[place], &flaw) != MUSTER_OK)
        return DISTRUST(error, "client \"%.128s\": %s", note->client, flaw.message);
    if (!hash_keys(masker, note, digest) || (has_tls && masker->keys[place] == NULL))
        return library_failure(error);
    if (!is_signed(masker, place, digest, note->signature))
        return DISTRUST(
            error, "client \"%.128s\" did not sign these keys for this attempt, model and plan",
            note->client);
    for (size_t i = 0; i < place; i++) {
        const Muster__V1__Note *other = masker->roster.each[i];
        if (are_alike(other->share_key, note->share_key) ||
            are_alike(other->mask_key, note->mask_key) ||
            (has_tls && EVP_PKEY_eq(masker->keys[i], masker->keys[place]) == 1))
            return DISTRUST(error, "clients \"%.128s\" and \"%.128s\" have the same key",
                            other->client, note->client);
    }
    return MUSTER_OK;
}

/* The client finds itself in the roster by its keys, since a policy on the server may have chosen
 * its name. */
static muster_status check_roster(struct masker *masker, muster_error *error)
{
    const struct notes *roster = &masker->roster;
    if (roster->count > (size_t)masker->terms->clients)
        return DISTRUST(error, "the server lists %zu clients, and its threshold is for %d",
                        roster->count, (int)masker->terms->clients);
    muster_status status = check_notes(roster, SECURE_ROUND(KEYS), error);
    if (status == MUSTER_OK)
        status = check_count(masker, roster->count, masker->least_clients, "have keys", error);
    if (status != MUSTER_OK)
        return status;
    const Muster__V1__Note *own = &masker->note;
    while (masker->place < roster->count &&
           !(are_alike(roster->each[masker->place]->share_key, own->share_key) &&
             are_alike(roster->each[masker->place]->mask_key, own->mask_key) &&
             are_alike(roster->each[masker->place]->seed_hash, own->seed_hash) &&
             roster->each[masker->place]->min_clients == own->min_clients))
        masker->place++;
    if (masker->place == roster->count)
        return DISTRUST(error, "the server lists other keys for this client than it sent; is its "
                               "certificate in use twice?");
    for (size_t i = 0; status == MUSTER_OK && i < roster->count; i++)
        status = check_member(masker, i, error);
    return status;
}

/* Derives the key that seals shares from one client to another. Each direction has its own key,
 * which works only under the same roster. */
static bool make_seal(const struct masker *masker, size_t from, size_t to, struct seal *out)
{
    const uint8_t info[] = {'s', 'h', 'a', 'r', 'e', (uint8_t)from, (uint8_t)to};
    const uint8_t *agreed = masker->secrets.agreed[from == masker->place ? to : from];
    return key_derive((struct bytes){masker->roster_digest, SECRET_BYTES},
                      (struct bytes){agreed, SECRET_BYTES}, (struct bytes){info, sizeof info},
                      (uint8_t *)out, sizeof *out);
}

static muster_status seal_for(struct masker *masker, size_t place, muster_error *error)
{
    struct masker_secrets *secrets = &masker->secrets;
    const Muster__V1__Note *other = masker->roster.each[place];
    if (!key_agree(secrets->share_key, other->share_key.data, secrets->agreed[place]))
        return DISTRUST(error, "client \"%.128s\" has a key of low order", other->client);
    struct share pair[2] = {secrets->seed_shares[place], secrets->key_shares[place]};
    struct seal seal;
    const bool is_sealed =
        make_seal(masker, masker->place, place, &seal) &&
        seal_close(&seal, (struct bytes){masker->context, SECRET_BYTES},
                   (struct bytes){pair, sizeof pair}, masker->shares + place * SEALED_BYTES);
    OPENSSL_cleanse(pair, sizeof pair);
    OPENSSL_cleanse(&seal, sizeof seal);
    /* These entries will now hold the shares that this client receives from the other. */
    secrets->seed_shares[place] = secrets->key_shares[place] = (struct share){0};
    return is_sealed ? MUSTER_OK : library_failure(error);
}

muster_status masker_share(struct masker *masker, const struct notes *roster, muster_error *error)
{
    struct masker_secrets *secrets = &masker->secrets;
    const size_t threshold = (size_t)masker->terms->masking.threshold;
    masker->roster = *roster;
    muster_status status = check_roster(masker, error);
    if (status == MUSTER_OK &&
        !(notes_hash_roster(roster, masker->roster_digest) &&
          shamir_split(secrets->seed, threshold, roster->count, secrets->seed_shares) &&
          shamir_split(secrets->mask_key, threshold, roster->count, secrets->key_shares)))
        status = library_failure(error);
    for (size_t i = 0; status == MUSTER_OK && i < roster->count; i++)
        status = i != masker->place ? seal_for(masker, i, error) : MUSTER_OK;
    OPENSSL_cleanse(secrets->share_key, SECRET_BYTES);
    muster__v1__note__init(&masker->note);
    masker->note.shares = (ProtobufCBinaryData){roster->count * SEALED_BYTES, masker->shares};
    return status;
}

/* Sets `marks` for the clients of a list, which must include this client and lie within the
 * previous round's list. Once a client's update is uploaded, that client cannot stop the others
 * from unmasking the sum. So each client enforces the min_clients of every counted client. */
static muster_status take_list(const struct masker *masker, const struct notes *list,
                               Muster__V1__SecureRound round, bool *marks, muster_error *error)
{
    const bool is_shares = round == SECURE_ROUND(SHARES);
    const char *what = is_shares ? "have shared their secrets" : "are counted";
    const muster_status status = check_notes(list, round, error);
    size_t least = masker->least_clients;
    for (size_t i = 0; status == MUSTER_OK && i < list->count; i++) {
        const size_t place = notes_find(&masker->roster, list->each[i]->client);
        if (place == masker->roster.count || !(is_shares || masker->has_shared[place]))
            return DISTRUST(error, "the server lists client \"%.128s\", which missed a round",
                            list->each[i]->client);
        marks[place] = true;
        if (!is_shares)
            least = MAX(least, masker->roster.each[place]->min_clients);
    }
    if (status == MUSTER_OK && !marks[masker->place])
        return DISTRUST(error, "the server leaves this client out of those that %s", what);
    return status == MUSTER_OK ? check_count(masker, list->count, least, what, error) : status;
}

static muster_status open_from(struct masker *masker, size_t place, const Muster__V1__Note *note,
                               muster_error *error)
{
    struct share pair[2] = {0};
    struct seal seal;
    const bool is_open =
        make_seal(masker, place, masker->place, &seal) &&
        seal_open(&seal, (struct bytes){masker->context, SECRET_BYTES},
                  (struct bytes){note->shares.data, note->shares.len}, (uint8_t *)pair);
    masker->secrets.seed_shares[place] = pair[0];
    masker->secrets.key_shares[place] = pair[1];
    OPENSSL_cleanse(pair, sizeof pair);
    OPENSSL_cleanse(&seal, sizeof seal);
    return is_open ? MUSTER_OK
                   : DISTRUST(error,
                              "the shares from client \"%.128s\" are corrupt, or it was shown "
                              "other keys",
                              note->client);
}

muster_status masker_mask(struct masker *masker, const struct notes *shares, muster_error *error)
{
    struct masker_secrets *secrets = &masker->secrets;
    muster_status status =
        take_list(masker, shares, SECURE_ROUND(SHARES), masker->has_shared, error);
    for (size_t i = 0; status == MUSTER_OK && i < shares->count; i++) {
        const size_t place = notes_find(&masker->roster, shares->each[i]->client);
        if (place != masker->place)
            status = open_from(masker, place, shares->each[i], error);
    }
    if (status != MUSTER_OK)
        return status;
    struct masks masks = {.roster = masker->roster_digest};
    masks_add_own(&masks, masker->place, secrets->seed, false);
    for (size_t i = 0; i < masker->roster.count; i++) {
        if (masker->has_shared[i] && i != masker->place)
            masks_add_pair(&masks, masker->place, secrets->mask_key, i,
                           masker->roster.each[i]->mask_key.data);
    }
    OPENSSL_cleanse(secrets->seed, SECRET_BYTES);
    OPENSSL_cleanse(secrets->mask_key, SECRET_BYTES);
    OPENSSL_cleanse(secrets->agreed, sizeof secrets->agreed);
    return masks_apply(&masks, &masker->update) ? MUSTER_OK : library_failure(error);
}

muster_status masker_sign(struct masker *masker, const struct notes *counted, muster_error *error)
{
    const muster_status status =
        take_list(masker, counted, SECURE_ROUND(UPDATE), masker->is_counted, error);
    if (status != MUSTER_OK)
        return status;
    /* Wipe one of the two shares of each client, so that both can never be revealed, whatever the
     * server asks. */
    struct masker_secrets *secrets = &masker->secrets;
    for (size_t i = 0; i < masker->roster.count; i++)
        OPENSSL_cleanse(masker->is_counted[i] ? &secrets->key_shares[i] : &secrets->seed_shares[i],
                        sizeof(struct share));
    struct transcript transcript = {0};
    transcript_add_text(&transcript, "muster list 1");
    transcript_add(&transcript, masker->context, SECRET_BYTES);
    transcript_add(&transcript, masker->roster_digest, SECRET_BYTES);
    transcript_add(&transcript, masker->has_shared, masker->roster.count);
    transcript_add(&transcript, masker->is_counted, masker->roster.count);
    muster__v1__note__init(&masker->note);
    return transcript_end(&transcript, masker->list_digest)
               ? sign(masker, masker->list_digest, error)
               : library_failure(error);
}

muster_status masker_reveal(struct masker *masker, const struct notes *signatures,
                            muster_error *error)
{
    const size_t threshold = (size_t)masker->terms->masking.threshold;
    if (check_notes(signatures, SECURE_ROUND(SIGNATURES), error) != MUSTER_OK)
        return MUSTER_PERMISSION_DENIED;
    size_t agreeing = 0;
    const char *dissenter = NULL;
    for (size_t i = 0; i < signatures->count && agreeing < threshold; i++) {
        const size_t place = notes_find(&masker->roster, signatures->each[i]->client);
        if (place < masker->roster.count && masker->is_counted[place] &&
            is_signed(masker, place, masker->list_digest, signatures->each[i]->signature))
            agreeing++;
        else if (dissenter == NULL)
            dissenter = signatures->each[i]->client;
    }
    if (agreeing < threshold && dissenter != NULL)
        return DISTRUST(error,
                        "only %zu clients signed the list that this one was shown, and client "
                        "\"%.128s\" did not; the threshold is %zu",
                        agreeing, dissenter, threshold);
    if (agreeing < threshold)
        return DISTRUST(error,
                        "only %zu clients signed the list that this one was shown; the threshold "
                        "is %zu",
                        agreeing, threshold);
    const struct masker_secrets *secrets = &masker->secrets;
    size_t size = 0;
    for (size_t i = 0; i < masker->roster.count; i++) {
        if (!masker->has_shared[i])
            continue;
        memcpy(masker->shares + size,
               masker->is_counted[i] ? &secrets->seed_shares[i] : &secrets->key_shares[i],
               SECRET_BYTES);
        size += SECRET_BYTES;
    }
    muster__v1__note__init(&masker->note);
    masker->note.shares = (ProtobufCBinaryData){size, masker->shares};
    return MUSTER_OK;
}

void masker_fini(struct masker *masker)
{
    for (size_t i = 0; i < masker->roster.count; i++)
        EVP_PKEY_free(masker->keys[i]);
    buffer_fini(&masker->certificates);
    buffer_fini(&masker->signature);
    credentials_release(masker->signer.credentials);
    OPENSSL_cleanse(masker, sizeof *masker);
}
