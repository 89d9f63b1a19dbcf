/* Facts about the library itself. */
#ifndef MUSTER_VERSION_H
#define MUSTER_VERSION_H

#include <muster/error.h>

#ifdef __cplusplus
#define MUSTER_API extern "C" __attribute__((visibility("default")))
#else
#define MUSTER_API __attribute__((visibility("default")))
#endif

/* Gives the release that is loaded, such as "0.1.0", as a static string. */
MUSTER_API const char *muster_version(void);

/* Gives a status's name as a static string: "ABORTED" for MUSTER_ABORTED, and "UNKNOWN" for a
 * number that is no status. */
MUSTER_API const char *muster_status_name(muster_status status);

#endif
