# The scheduler, which registers nodes, gives ranks, forms groups and detects failures.
add_subdirectory(core)
add_subdirectory(store)
add_subdirectory(rpc)
