muster_part(certs
  SOURCES authority.c profile.c renewal.c revocation.c signer.c
  USES muster_net)
