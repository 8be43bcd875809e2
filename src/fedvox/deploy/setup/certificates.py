"""A deployment's TLS certificates, and a node's key pair."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from fedvox.deploy.setup.defaults import LOOPBACK
from fedvox.files import write_text

VALID = timedelta(days=730)


def write_certificates(host: str, authority: Path, certificate: Path, key: Path) -> None:
    """A server certificate for `host` and loopback. Its authority's key is not kept, so it signs no other."""
    signer, server = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN=fedvox {role}") for role in ("authority", "server"))
    now = datetime.now(UTC)

    def signed(name: x509.Name, own: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        builder = x509.CertificateBuilder(
            issuer, name, own.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + VALID
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(own.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM).decode()

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    write_text(authority, signed(issuer, signer, x509.BasicConstraints(True, 0), signs_certificates))
    names = x509.SubjectAlternativeName([_name(address) for address in dict.fromkeys([host, LOOPBACK])])
    write_text(certificate, signed(subject, server, x509.BasicConstraints(False, None), names))
    write_text(key, _secret(server, PrivateFormat.PKCS8), private=True)


def write_node_key(path: Path) -> None:
    """What `ssh-keygen -t ecdsa -b 384` writes: `path` and `path`.pub."""
    key = ec.generate_private_key(ec.SECP384R1())
    write_text(path, _secret(key, PrivateFormat.OpenSSH), private=True)
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    write_text(path.with_name(f"{path.name}.pub"), public.decode())


def _secret(key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> str:
    return key.private_bytes(Encoding.PEM, form, serialization.NoEncryption()).decode()


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
