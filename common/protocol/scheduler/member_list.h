/* A large group's list of members travels down a tree of the members themselves. Otherwise the
 * scheduler would send every member the whole list, which grows with the square of the group. */
#pragma once

#include <openssl/evp.h>

#include "common/protocol/scheduler/methods.h"

#define FEATURE_MEMBER_TREE "member-tree"

enum {
    TREE_FANOUT = 4,
    MEMBERS_DIGEST_DIGITS = 64
};

/* Rank 0 has no parent. A member's children are TREE_FANOUT ranks in a row, if the group has them.
 */
static inline int32_t tree_parent(int32_t rank)
{
    return (rank - 1) / TREE_FANOUT;
}

static inline int32_t tree_first_child(int32_t rank)
{
    return rank * TREE_FANOUT + 1;
}

/* A running SHA-256 of the fields of a member list that are the same for every reader. */
struct members_digest {
    EVP_MD_CTX *hashing; /* NULL once anything has failed. */
};

struct members_digest members_digest_begin(void);
void members_digest_add(struct members_digest *digest, const Muster__V1__Member *member);

/* Writes the digest in hexadecimal, and frees its state. Returns false if any step failed. */
bool members_digest_end(struct members_digest *digest, char out[MEMBERS_DIGEST_DIGITS + 1]);
