# What federated clients and servers share: the plan, its privacy terms, masks, secret shares and
# noise.
muster_folder()

# For the vectoriser.
target_compile_options(muster_common_federated PRIVATE -O3)
