#include "common/rpc/endpoint.h"

#include "common/base/text.h"

muster_status rpc_endpoint_parse(const char *text, int default_port, struct address *address,
                                 muster_error *error)
{
    const muster_status status = address_parse(text, ADDRESS_DIAL, address, error);
    if (address->port < 0)
        address->port = address->last_port = default_port;
    return status;
}

muster_status rpc_endpoint_load_credentials(const char *directory, const char *fallback_ca,
                                            const char *origin, struct credentials_source *source,
                                            struct credentials **credentials, muster_error *error)
{
    *source = (struct credentials_source){.side = TLS_CLIENT};
    TEXT_COPY(source->directory, directory);
    TEXT_COPY(source->fallback_ca, fallback_ca);
    const muster_status status = credentials_load(source, credentials, error);
    return status == MUSTER_OK ? status : error_wrap(error, status, "%s", origin);
}
