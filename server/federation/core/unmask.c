#include "server/federation/core/unmask.h"

#include <openssl/crypto.h>
#include <string.h>

#include "common/federated/shamir.h"

/* The clients that have revealed their shares. The first `threshold` of them are used, and the rest
 * are spares, which replace holders of corrupt shares. */
struct share_holders {
    size_t threshold;
    size_t count;
    const Muster__V1__Note *notes[LIMIT_MASKED_CLIENTS];
    uint8_t places[LIMIT_MASKED_CLIENTS];
    uint8_t weights[LIMIT_MASKED_CLIENTS];
};

/* A client that took part in the shares round. Its secret is its seed if its update is counted, and
 * otherwise its mask key. */
struct secret_owner {
    const Muster__V1__Note *keys;
    size_t place;
    bool is_counted;
    uint8_t secret[SECRET_BYTES];
};

static bool rebuild_secret(const struct share_holders *holders, size_t index,
                           struct secret_owner *owner)
{
    memset(owner->secret, 0, SECRET_BYTES);
    for (size_t i = 0; i < holders->threshold; i++)
        shamir_add(owner->secret, holders->notes[i]->shares.data + index * SECRET_BYTES,
                   holders->weights[i]);
    uint8_t found[SECRET_BYTES];
    const ProtobufCBinaryData *published =
        owner->is_counted ? &owner->keys->seed_hash : &owner->keys->mask_key;
    return (owner->is_counted ? masks_hash_seed : key_make_public)(owner->secret, found) &&
           memcmp(found, published->data, SECRET_BYTES) == 0;
}

/* Tries a spare in the place of each holder in turn, and then a second spare in case the first is
 * corrupt too. Returns the name of the holder that was replaced, or NULL. */
static const char *replace_corrupt_holder(struct share_holders *holders, size_t index,
                                          struct secret_owner *owner)
{
    for (size_t tries = 0; tries < 2 && holders->count > holders->threshold; tries++) {
        const size_t spare = --holders->count;
        for (size_t i = 0; i < holders->threshold; i++) {
            struct share_holders trial = *holders;
            trial.notes[i] = holders->notes[spare];
            trial.places[i] = holders->places[spare];
            shamir_weigh(trial.places, trial.threshold, trial.weights);
            if (!rebuild_secret(&trial, index, owner))
                continue;
            const char *culprit = holders->notes[i]->client;
            *holders = trial;
            return culprit;
        }
    }
    return NULL;
}

static muster_status rebuild_all_secrets(const struct note_store *note_store, size_t threshold,
                                         struct secret_owner *owners, struct log *log,
                                         muster_error *error)
{
    const struct notes *roster = &note_store->stages[STAGE_KEYS];
    const struct notes *sharers = &note_store->stages[STAGE_SHARES];
    const struct notes *counted = &note_store->stages[STAGE_UPDATE];
    const struct notes *revealed = &note_store->stages[STAGE_RECONSTRUCT];
    if (revealed->count < threshold)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "there are too few shares");
    struct share_holders holders = {.threshold = threshold, .count = revealed->count};
    for (size_t i = 0; i < revealed->count; i++) {
        holders.notes[i] = revealed->each[i];
        holders.places[i] = (uint8_t)notes_find(roster, revealed->each[i]->client);
    }
    shamir_weigh(holders.places, threshold, holders.weights);
    for (size_t i = 0; i < sharers->count; i++) {
        const char *name = sharers->each[i]->client;
        const size_t place = notes_find(roster, name);
        owners[i] = (struct secret_owner){.keys = roster->each[place],
                                          .place = place,
                                          .is_counted = notes_find(counted, name) < counted->count};
        if (rebuild_secret(&holders, i, &owners[i]))
            continue;
        const char *culprit = replace_corrupt_holder(&holders, i, &owners[i]);
        if (culprit == NULL)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "the shares that clients gave of client \"%s\"'s secret do not "
                             "rebuild it: some are corrupt",
                             name);
        log_write(
            log, LOG_LEVEL_WARNING,
            "client \"%s\" gave a corrupt share of client \"%s\"'s secret, and is passed over",
            culprit, name);
    }
    return MUSTER_OK;
}

/* Subtracts the counted clients' own masks. It then adds the pairwise masks that each client that
 * dropped out would have added, which cancel those that the counted clients did add. */
static bool remove_masks(const struct secret_owner *owners, size_t count, size_t part, size_t parts,
                         struct masks *masks, const struct masked *sum)
{
    for (size_t i = part; i < count; i += parts) {
        if (owners[i].is_counted)
            masks_add_own(masks, owners[i].place, owners[i].secret, true);
    }
    bool has_worked = masks_apply(masks, sum);
    for (const struct secret_owner *gone = owners; has_worked && gone < owners + count; gone++) {
        for (size_t i = part; !gone->is_counted && i < count; i += parts) {
            if (owners[i].is_counted)
                masks_add_pair(masks, gone->place, gone->secret, owners[i].place,
                               owners[i].keys->mask_key.data);
        }
        has_worked = masks->count == 0 ? !masks->has_failed : masks_apply(masks, sum);
    }
    return has_worked;
}

muster_status unmask_sum(const struct note_store *note_store, size_t threshold, size_t part,
                         size_t parts, const struct masked *sum, struct log *log,
                         muster_error *error)
{
    struct secret_owner owners[LIMIT_MASKED_CLIENTS];
    uint8_t roster[SECRET_BYTES];
    muster_status status = rebuild_all_secrets(note_store, threshold, owners, log, error);
    if (status == MUSTER_OK && (!notes_hash_roster(&note_store->stages[STAGE_KEYS], roster) ||
                                !remove_masks(owners, note_store->stages[STAGE_SHARES].count, part,
                                              parts, &(struct masks){.roster = roster}, sum)))
        status = error_set(error, MUSTER_INTERNAL, "OpenSSL could not make the masks");
    OPENSSL_cleanse(owners, sizeof owners);
    return status;
}
