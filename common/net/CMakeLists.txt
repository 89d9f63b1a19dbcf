# Addresses, dialling, listening, TLS, and a non-blocking stream.
muster_folder(USES common/pki LIBRARIES PkgConfig::LIBEVENT)
