/* Facts about the library itself. */
#ifndef MUSTER_VERSION_H
#define MUSTER_VERSION_H

#include <muster/error.h>

#ifdef __cplusplus
#define MUSTER_API extern "C" __attribute__((visibility("default")))
#else
#define MUSTER_API __attribute__((visibility("default")))
#endif

/* The release that is loaded, such as "0.1.0". Both functions give static strings. */
MUSTER_API const char *muster_version(void);

/* "ABORTED" for MUSTER_ABORTED; "UNKNOWN" for a number that is no status. */
MUSTER_API const char *muster_status_name(muster_status status);

#endif
