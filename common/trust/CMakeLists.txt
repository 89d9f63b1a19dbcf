# Deciding whom to trust: credentials, revocation lists and the policy file, and reloading them.
muster_folder(USES common/net LIBRARIES PkgConfig::JANSSON PkgConfig::UTF8PROC)
