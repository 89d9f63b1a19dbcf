# The rules that parameter servers and their workers must apply alike, such as sharding.
muster_folder(USES client/include proto)
