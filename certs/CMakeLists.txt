# The certificate authority behind `muster certs`: issuing, renewing and revoking.
muster_folder(USES common/net)
