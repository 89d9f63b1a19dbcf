#include "common/trust/issuer.h"

#include "common/net/tls.h"

static bool has_subject(const X509 *certificate, const X509_NAME *name)
{
    return X509_NAME_cmp(X509_get_subject_name(certificate), name) == 0;
}

/* A reissued authority with the same name and key counts as the same authority. */
static bool is_same(const X509 *a, const X509 *b)
{
    return a == b || (X509_subject_name_cmp(a, b) == 0 &&
                      EVP_PKEY_eq(X509_get0_pubkey(a), X509_get0_pubkey(b)) == 1);
}

/* Prefers a root to a copy of it that another root has signed. */
static X509 *find_named(const X509_NAME *name, STACK_OF(X509) * candidates)
{
    X509 *found = NULL;
    for (int i = 0; i < sk_X509_num(candidates); i++) {
        X509 *candidate = sk_X509_value(candidates, i);
        if (has_subject(candidate, name) &&
            (found == NULL || X509_NAME_cmp(X509_get_issuer_name(candidate), name) == 0))
            found = candidate;
    }
    return found;
}

static int place_of(const struct issuer *issuer, const X509_NAME *name)
{
    for (int i = 0; i < issuer->name_count; i++) {
        if (X509_NAME_cmp(issuer->names[i], name) == 0)
            return i;
    }
    return -1;
}

muster_status issuer_init(struct issuer *issuer, const X509 *leaf, STACK_OF(X509) * others,
                          STACK_OF(X509) * authorities, muster_error *error)
{
    *issuer = (struct issuer){authorities};
    for (const X509 *link = leaf; link != NULL;) {
        const X509_NAME *name = X509_get_issuer_name(link);
        if (place_of(issuer, name) >= 0)
            break;
        if (issuer->name_count == LIMIT_ISSUERS)
            return error_set(error, MUSTER_INVALID_ARGUMENT,
                             "the certificate has more than the limit of %d authorities above it",
                             LIMIT_ISSUERS);
        if ((issuer->names[issuer->name_count] = X509_NAME_dup(name)) == NULL)
            return error_no_memory(error);
        X509 *above = find_named(name, authorities);
        link = above = above != NULL ? above : find_named(name, others);
        if (issuer->name_count++ == 0 && above != NULL && X509_up_ref(above))
            issuer->certificate = above;
    }
    return MUSTER_OK;
}

void issuer_fini(struct issuer *issuer)
{
    X509_free(issuer->certificate);
    for (int i = 0; i < issuer->name_count; i++)
        X509_NAME_free(issuer->names[i]);
}

enum trust_level {
    UNLISTED,
    VOUCHES_FOR_OUR_ISSUER,
    VOUCHES_FOR_ALL
};

static enum trust_level trust_level_of(const struct issuer *issuer, const X509 *link)
{
    enum trust_level trust_level = UNLISTED;
    for (int i = 0; i < sk_X509_num(issuer->authorities); i++) {
        X509 *authority = sk_X509_value(issuer->authorities, i);
        if (!is_same(link, authority))
            continue;
        if (place_of(issuer, X509_get_subject_name(authority)) <= 0 ||
            X509_get0_trust_objects(authority) != NULL)
            return VOUCHES_FOR_ALL;
        trust_level = VOUCHES_FOR_OUR_ISSUER;
    }
    return trust_level;
}

/* Whether the chain, from `top` down, has the names that lead to our issuer. Every name must match,
 * since a sibling intermediate could create an authority with our issuer's name. If our issuer's
 * name is empty it identifies nothing, so then the key must match too. */
static bool leads_to_our_issuer(const struct issuer *issuer, STACK_OF(X509) * chain, int top)
{
    const int start = top - place_of(issuer, X509_get_subject_name(sk_X509_value(chain, top)));
    for (int i = MAX(start, 1); i < top; i++) {
        if (!has_subject(sk_X509_value(chain, i), issuer->names[i - start]))
            return false;
    }
    if (start < 1)
        return issuer->admits_ancestors;
    return X509_NAME_entry_count(issuer->names[0]) > 0 ||
           is_same(sk_X509_value(chain, start), issuer->certificate);
}

bool issuer_admits(const struct issuer *issuer, STACK_OF(X509) * chain)
{
    for (int i = sk_X509_num(chain) - 1; i >= 0; i--) {
        const enum trust_level trust_level = trust_level_of(issuer, sk_X509_value(chain, i));
        if (trust_level == VOUCHES_FOR_ALL ||
            (trust_level == VOUCHES_FOR_OUR_ISSUER && leads_to_our_issuer(issuer, chain, i)))
            return true;
    }
    return false;
}

/* OpenSSL calls this for each link that it has checked, and for the leaf last. */
static int check_link(int is_good, X509_STORE_CTX *verifying)
{
    const struct issuer *issuer = X509_STORE_get_ex_data(X509_STORE_CTX_get0_store(verifying), 0);
    if (!is_good || X509_STORE_CTX_get_error_depth(verifying) > 0 ||
        issuer_admits(issuer, X509_STORE_CTX_get0_chain(verifying)))
        return is_good;
    X509_STORE_CTX_set_error(verifying, TLS_OTHER_ISSUER);
    return 0;
}

bool issuer_restrict_store(struct issuer *issuer, X509_STORE *store)
{
    X509_STORE_set_verify_cb(store, check_link);
    return X509_STORE_set_ex_data(store, 0, issuer) == 1;
}
