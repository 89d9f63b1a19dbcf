#include "common/trust/revocations.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/net/pem.h"

/* One from an intermediate that ca.crt does not hold cannot be checked. It can only shut out. */
static bool is_forged(X509_CRL *list, STACK_OF(X509) * authorities)
{
    bool has_issuer = false;
    bool is_signed = false;
    for (int i = 0; !is_signed && i < sk_X509_num(authorities); i++) {
        const X509 *authority = sk_X509_value(authorities, i);
        if (X509_NAME_cmp(X509_get_subject_name(authority), X509_CRL_get_issuer(list)) == 0) {
            has_issuer = true;
            is_signed = X509_CRL_verify(list, X509_get0_pubkey(authority)) == 1;
        }
    }
    ERR_clear_error();
    return has_issuer && !is_signed;
}

bool revocations_add(struct revocations *revocations, const char *certificate_id)
{
    const size_t count = revocations->count;
    /* It is full at each power of two. */
    if ((count & (count - 1)) == 0) {
        void *ids = reallocarray(revocations->ids, MAX(2 * count, 1), sizeof *revocations->ids);
        if (ids == NULL)
            return false;
        revocations->ids = ids;
    }
    TEXT_COPY(revocations->ids[count], certificate_id);
    revocations->count++;
    return true;
}

static bool add_list(struct revocations *revocations, X509_CRL *list)
{
    STACK_OF(X509_REVOKED) *entries = X509_CRL_get_REVOKED(list);
    for (int i = 0; i < sk_X509_REVOKED_num(entries); i++) {
        char id[CERTIFICATE_ID_DIGITS + 1];
        if (!certificate_id(X509_CRL_get_issuer(list),
                            X509_REVOKED_get0_serialNumber(sk_X509_REVOKED_value(entries, i)),
                            id) ||
            !revocations_add(revocations, id))
            return false;
    }
    return true;
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

void revocations_sort(struct revocations *revocations)
{
    if (revocations->count > 0)
        qsort(revocations->ids, revocations->count, sizeof *revocations->ids, compare_ids);
}

muster_status revocations_load(const char *path, STACK_OF(X509) * authorities,
                               struct revocations *out, muster_error *error)
{
    *out = (struct revocations){0};
    STACK_OF(X509_CRL) *lists = NULL;
    muster_status status = pem_read_revocation_lists(path, &lists, error);
    if (status == MUSTER_NOT_FOUND)
        return MUSTER_OK;
    for (int i = 0; status == MUSTER_OK && i < sk_X509_CRL_num(lists); i++) {
        if (is_forged(sk_X509_CRL_value(lists, i), authorities))
            status = error_set(error, MUSTER_INVALID_ARGUMENT,
                               "list %d in %s is not signed by the authority that it names; if "
                               "that has left ca.crt, remove its list too",
                               i + 1, path);
        else if (!add_list(out, sk_X509_CRL_value(lists, i)))
            status = error_no_memory(error);
    }
    sk_X509_CRL_pop_free(lists, X509_CRL_free);
    if (status != MUSTER_OK)
        revocations_fini(out);
    revocations_sort(out);
    return status;
}

void revocations_fini(struct revocations *revocations)
{
    free(revocations->ids);
    *revocations = (struct revocations){0};
}

bool revocations_has_id(const struct revocations *revocations, const char *certificate_id)
{
    return revocations->count > 0 && bsearch(certificate_id, revocations->ids, revocations->count,
                                             sizeof *revocations->ids, compare_ids) != NULL;
}

bool revocations_has(const struct revocations *revocations, const X509 *certificate)
{
    char id[CERTIFICATE_ID_DIGITS + 1];
    /* What cannot be looked up is not let in. */
    return revocations->count > 0 && (!certificate_id(X509_get_issuer_name(certificate),
                                                      X509_get0_serialNumber(certificate), id) ||
                                      revocations_has_id(revocations, id));
}

X509 *revocations_find(const struct revocations *revocations, STACK_OF(X509) * chain)
{
    for (int i = 0; i < sk_X509_num(chain); i++) {
        if (revocations_has(revocations, sk_X509_value(chain, i)))
            return sk_X509_value(chain, i);
    }
    return NULL;
}
