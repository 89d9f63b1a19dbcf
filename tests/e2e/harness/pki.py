"""Authorities other than ours, and certificates that `muster certs` would never make."""

import datetime
import ipaddress
import os

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

DAY = 86400
PEM = serialization.Encoding.PEM
CLIENT, SERVER = ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH
ATTRIBUTES = {"CN": NameOID.COMMON_NAME, "O": NameOID.ORGANIZATION_NAME}


def moment(seconds):
    return datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=seconds)


def general_name(text):
    if "://" in text:
        return x509.UniformResourceIdentifier(text)
    return x509.IPAddress(ipaddress.ip_address(text)) if text[0].isdigit() else x509.DNSName(text)


class Holder:
    """A key and its certificate. Without an issuer, it is a root."""

    def __init__(self, *names, issuer=None, life=(-DAY, 400 * DAY), **options):
        self.issuer = issuer
        self.key = options.get("key") or ec.generate_private_key(ec.SECP256R1())
        subject = options.get("subject", {"CN": os.urandom(4).hex()})
        if not isinstance(subject, x509.Name):
            subject = x509.Name([x509.NameAttribute(ATTRIBUTES[k], v) for k, v in subject.items()])
        is_authority = issuer is None or options.get("is_authority", False)
        builder = x509.CertificateBuilder(
            issuer.certificate.subject if issuer else subject,
            subject,
            self.key.public_key(),
            x509.random_serial_number(),
        )
        builder = builder.not_valid_before(moment(life[0])).not_valid_after(moment(life[1]))
        builder = builder.add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        signer = (issuer or self).key.public_key()
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer),
        ):
            builder = builder.add_extension(identifier, critical=False)
        if names:
            alternatives = x509.SubjectAlternativeName([general_name(name) for name in names])
            builder = builder.add_extension(alternatives, critical=False)
        if not is_authority:
            usage = x509.ExtendedKeyUsage(options.get("usage", [CLIENT, SERVER]))
            builder = builder.add_extension(usage, critical=False)
        self.certificate = builder.sign((issuer or self).key, hashes.SHA256())
        self.pem = self.certificate.public_bytes(PEM)

    def issue(self, *names, **options):
        return Holder(*names, issuer=self, **options)

    def scheduler(self, **options):
        return self.issue("muster://scheduler/s", "127.0.0.1", **options)

    def revocation_list(self, *revoked, encoding=PEM, age=9 * DAY):
        """Returns a revocation list whose next update is long overdue."""
        builder = x509.CertificateRevocationListBuilder().issuer_name(self.certificate.subject)
        builder = builder.last_update(moment(-age)).next_update(moment(DAY - age))
        for holder in revoked:
            entry = x509.RevokedCertificateBuilder().serial_number(holder.certificate.serial_number)
            builder = builder.add_revoked_certificate(entry.revocation_date(moment(-DAY)).build())
        return builder.sign(self.key, hashes.SHA256()).public_bytes(encoding)

    def files(self, *trusted, key_format=serialization.PrivateFormat.PKCS8):
        """Returns the holder's TLS files. It trusts its own root, unless others are given."""
        chain = [self]
        while chain[-1].issuer:
            chain.append(chain[-1].issuer)
        return {
            "tls.crt": b"".join(link.pem for link in chain[:-1]),
            "tls.key": self.key.private_bytes(PEM, key_format, serialization.NoEncryption()),
            "ca.crt": b"".join(authority.pem for authority in trusted or chain[-1:]),
        }


def publish(directory, files):
    """Writes files as the kubelet updates a Secret: each file is a link through ..data, which is
    swapped."""
    version = directory / f"..{os.urandom(4).hex()}"
    version.mkdir(parents=True)
    for name, contents in files.items():
        (version / name).write_bytes(contents)
    (directory / "..next").symlink_to(version.name)
    (directory / "..next").replace(directory / "..data")
    for name in files:
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(f"..data/{name}")
    return directory
