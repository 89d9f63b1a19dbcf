#include "common/protocol/scheduler/member_list.h"

#include <endian.h>
#include <string.h>

#include "common/base/text.h"

static void keep_if(struct members_digest *digest, bool has_worked)
{
    if (has_worked)
        return;
    EVP_MD_CTX_free(digest->hashing);
    digest->hashing = NULL;
}

struct members_digest members_digest_begin(void)
{
    struct members_digest digest = {EVP_MD_CTX_new()};
    keep_if(&digest, digest.hashing != NULL && EVP_DigestInit(digest.hashing, EVP_sha256()));
    return digest;
}

static void add_bytes(struct members_digest *digest, const void *bytes, size_t size)
{
    if (digest->hashing != NULL && size > 0)
        keep_if(digest, EVP_DigestUpdate(digest->hashing, bytes, size));
}

void members_digest_add(struct members_digest *digest, const Muster__V1__Member *member)
{
    const uint64_t numbers[] = {htobe64((uint32_t)member->rank), htobe64((uint32_t)member->device),
                                htobe64((uint32_t)member->task), htobe64(member->step),
                                htobe64(member->inbound),        htobe64(member->cpu_mask.len)};
    const char *texts[] = {member->node_id, member->locality, member->address, member->fingerprint};
    add_bytes(digest, numbers, sizeof numbers);
    add_bytes(digest, member->cpu_mask.data, member->cpu_mask.len);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        add_bytes(digest, texts[i], strlen(texts[i]) + 1);
}

bool members_digest_end(struct members_digest *digest, char out[MEMBERS_DIGEST_DIGITS + 1])
{
    uint8_t bytes[EVP_MAX_MD_SIZE];
    const bool has_worked =
        digest->hashing != NULL && EVP_DigestFinal(digest->hashing, bytes, NULL);
    keep_if(digest, false);
    text_hex(out, bytes, has_worked ? MEMBERS_DIGEST_DIGITS / 2 : 0);
    return has_worked;
}
