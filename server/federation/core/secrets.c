#include "server/federation/core/secrets.h"

#include <openssl/crypto.h>
#include <string.h>

#include "common/federated/shamir.h"

/* The clients whose shares are used: the first `threshold`, while the rest are spares. */
struct panel {
    size_t threshold;
    size_t count;
    const Muster__V1__Note *notes[LIMIT_MASKED_CLIENTS];
    uint8_t places[LIMIT_MASKED_CLIENTS];
    uint8_t weights[LIMIT_MASKED_CLIENTS];
};

/* One client of the shares round. Its secret is its seed if it is counted, and else its mask key.
 */
struct owner {
    const Muster__V1__Note *keys;
    size_t place;
    bool is_counted;
    uint8_t secret[SECRET_BYTES];
};

static bool rebuild(const struct panel *panel, size_t index, struct owner *owner)
{
    memset(owner->secret, 0, SECRET_BYTES);
    for (size_t i = 0; i < panel->threshold; i++)
        shamir_add(owner->secret, panel->notes[i]->shares.data + index * SECRET_BYTES,
                   panel->weights[i]);
    uint8_t found[SECRET_BYTES];
    const ProtobufCBinaryData *published =
        owner->is_counted ? &owner->keys->seed_hash : &owner->keys->mask_key;
    return (owner->is_counted ? masks_hash_seed : key_make_public)(owner->secret, found) &&
           memcmp(found, published->data, SECRET_BYTES) == 0;
}

/* Tries a spare in the place of each member; and another, in case that one is corrupt too. */
static const char *replace_culprit(struct panel *panel, size_t index, struct owner *owner)
{
    for (size_t tries = 0; tries < 2 && panel->count > panel->threshold; tries++) {
        const size_t spare = --panel->count;
        for (size_t i = 0; i < panel->threshold; i++) {
            struct panel trial = *panel;
            trial.notes[i] = panel->notes[spare];
            trial.places[i] = panel->places[spare];
            shamir_weigh(trial.places, trial.threshold, trial.weights);
            if (!rebuild(&trial, index, owner))
                continue;
            const char *culprit = panel->notes[i]->client;
            *panel = trial;
            return culprit;
        }
    }
    return NULL;
}

static muster_status rebuild_all(const struct board *board, size_t threshold, struct owner *owners,
                                 struct log *log, muster_error *error)
{
    const struct notes *roster = &board->stages[STAGE_KEYS];
    const struct notes *sharers = &board->stages[STAGE_SHARES];
    const struct notes *counted = &board->stages[STAGE_UPDATE];
    const struct notes *revealed = &board->stages[STAGE_RECONSTRUCT];
    if (revealed->count < threshold)
        return error_set(error, MUSTER_INVALID_ARGUMENT, "there are too few shares");
    struct panel panel = {threshold, revealed->count};
    for (size_t i = 0; i < revealed->count; i++) {
        panel.notes[i] = revealed->each[i];
        panel.places[i] = (uint8_t)notes_find(roster, revealed->each[i]->client);
    }
    shamir_weigh(panel.places, threshold, panel.weights);
    for (size_t i = 0; i < sharers->count; i++) {
        const char *name = sharers->each[i]->client;
        const size_t place = notes_find(roster, name);
        owners[i] =
            (struct owner){roster->each[place], place, notes_find(counted, name) < counted->count};
        if (rebuild(&panel, i, &owners[i]))
            continue;
        const char *culprit = replace_culprit(&panel, i, &owners[i]);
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

/* The masks that a client which is not counted would have added cancel those that others did. */
static bool take_off(const struct owner *owners, size_t count, size_t part, size_t parts,
                     struct masks *masks, const struct masked *sum)
{
    for (size_t i = part; i < count; i += parts) {
        if (owners[i].is_counted)
            masks_add_own(masks, owners[i].place, owners[i].secret, true);
    }
    bool has_worked = masks_apply(masks, sum);
    for (const struct owner *gone = owners; has_worked && gone < owners + count; gone++) {
        for (size_t i = part; !gone->is_counted && i < count; i += parts) {
            if (owners[i].is_counted)
                masks_add_pair(masks, gone->place, gone->secret, owners[i].place,
                               owners[i].keys->mask_key.data);
        }
        has_worked = masks->count == 0 ? !masks->has_failed : masks_apply(masks, sum);
    }
    return has_worked;
}

muster_status secrets_unmask(const struct board *board, size_t threshold, size_t part, size_t parts,
                             const struct masked *sum, struct log *log, muster_error *error)
{
    struct owner owners[LIMIT_MASKED_CLIENTS];
    uint8_t roster[SECRET_BYTES];
    muster_status status = rebuild_all(board, threshold, owners, log, error);
    if (status == MUSTER_OK && (!notes_hash_roster(&board->stages[STAGE_KEYS], roster) ||
                                !take_off(owners, board->stages[STAGE_SHARES].count, part, parts,
                                          &(struct masks){roster}, sum)))
        status = error_set(error, MUSTER_INTERNAL, "OpenSSL could not make the masks");
    OPENSSL_cleanse(owners, sizeof owners);
    return status;
}
