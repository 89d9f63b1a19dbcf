# Errors, text, containers, files, threads and every limit. Any folder may use it.
muster_folder(LIBRARIES PkgConfig::OPENSSL Threads::Threads m)

target_include_directories(muster_common_base PUBLIC ../include)
