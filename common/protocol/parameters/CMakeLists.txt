# What parameter servers and workers must agree on: sharding, valid settings, keys and framing.
muster_folder(USES client/include proto)
