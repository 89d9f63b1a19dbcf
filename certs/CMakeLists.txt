muster_part(certs SOURCES authority.c profile.c USES muster_net)
