"""One real broker with an authorizer, and a listener for each way to connect."""

import contextlib
import secrets
from dataclasses import dataclass

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization

from tests.broker import HOST, QUICK, available_ports, java_nodes, settings, wait_until_ready
from tests.kafka.cluster import eventually

PROTOCOLS = {"PLAINTEXT": "PLAINTEXT", "TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL"}
PLAIN_USER, PLAIN_PASSWORD = "plain", "plain-password-5f1c9a"
_MODULES = "org.apache.kafka.common.security"


@dataclass
class User:
    name: str
    password: str
    kafka: dict
    """A topology's `kafka` block."""


class Secured:
    """A right is (kind, name, operation), such as ("topic", "flights.*", "read"). A star ends a prefix."""

    def __init__(self, folder, ports):
        self.folder, self.authority = folder, trustme.CA()
        self.addresses = {name: f"{HOST}:{port}" for name, port in zip(PROTOCOLS, ports, strict=True)}
        self.plain = self.addresses["PLAINTEXT"]
        """Whoever connects here may do everything."""
        self.admin = AdminClient({"bootstrap.servers": self.plain, "log_level": 0})
        self.authority.cert_pem.write_to_path(folder / "ca.pem")

    def over(self, listener):
        """The settings that reach a listener and trust its certificate, with no identity."""
        return {
            "bootstrap.servers": self.addresses[listener],
            "security.protocol": PROTOCOLS[listener],
            "ssl.ca.location": str(self.folder / "ca.pem"),
        }

    def login(self, mechanism, name, password):
        identity = {"sasl.mechanism": mechanism, "sasl.username": name, "sasl.password": password}
        return self.over("SASL") | identity

    def user(self, rights=(), mechanism="SCRAM-SHA-512"):
        """A new SCRAM user with just these rights."""
        name, password = f"u{secrets.token_hex(4)}", f"password-{secrets.token_hex(8)}"
        self.set_password(name, password, mechanism)
        self.grant(name, rights)
        return User(name, password, self.login(mechanism, name, password))

    def set_password(self, name, password, mechanism="SCRAM-SHA-512"):
        kind = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = UserScramCredentialUpsertion(name, kind, password.encode())
        self.admin.alter_user_scram_credentials([change])[name].result()
        eventually(lambda: not self.admin.describe_user_scram_credentials([name])[name].exception(), name)

    def certificate(self, name, password=None, authority=None):
        """Write a key and its certificate to one file. Its principal is the name."""
        issued = (authority or self.authority).issue_cert(HOST, common_name=name)
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        lock = serialization.BestAvailableEncryption(password.encode()) if password else None
        # Java reads no other form of key.
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            lock or serialization.NoEncryption(),
        )
        path = self.folder / f"{name}.pem"
        path.write_bytes(pem + issued.cert_chain_pems[0].bytes())
        return str(path)

    def grant(self, name, rights):
        if rights:
            for done in self.admin.create_acls(
                [AclBinding(*_acl(name, *right)) for right in rights]
            ).values():
                done.result()
            eventually(lambda: all(self._has(name, right) for right in rights), "the rights")

    def revoke(self, name, right):
        (done,) = self.admin.delete_acls([AclBindingFilter(*_acl(name, *right))]).values()
        assert done.result(), f"{name} never had {right}"
        eventually(lambda: not self._has(name, right), "the right to go")

    def _has(self, name, right):
        return self.admin.describe_acls(AclBindingFilter(*_acl(name, *right))).result()


def _acl(user, kind, name, operation):
    pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
    resource = ResourceType[kind.upper()], name.removesuffix("*"), pattern
    return *resource, f"User:{user}", "*", AclOperation[operation.upper()], AclPermissionType.ALLOW


@contextlib.contextmanager
def secured_broker(folder):
    controller, *ports = available_ports(1 + len(PROTOCOLS))
    secured = Secured(folder, ports)
    listeners = ",".join(f"{name}://{address}" for name, address in secured.addresses.items())
    protocols = PROTOCOLS | {"CONTROLLER": "PLAINTEXT"}
    logins = {
        "plain": f'plain.PlainLoginModule required user_{PLAIN_USER}="{PLAIN_PASSWORD}"',
        "scram-sha-256": "scram.ScramLoginModule required",
        "scram-sha-512": "scram.ScramLoginModule required",
        # With no handler set, Kafka takes unsigned tokens.
        "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
    }
    security = {
        "listeners": f"{listeners},CONTROLLER://{HOST}:{controller}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": secured.certificate("broker"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
    } | {
        f"listener.name.sasl.{name}.sasl.jaas.config": f"{_MODULES}.{rest};" for name, rest in logins.items()
    }
    with java_nodes([settings(ports[0], controller) | QUICK | security]) as [node]:
        wait_until_ready(secured.plain, node.require_alive)
        yield secured
