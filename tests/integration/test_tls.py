"""TLS on both sides: verified, with client certificates, and reloaded on change."""

import ssl
from contextlib import suppress

import pytest
import redis
import trustme

from support.load import Load
from support.servers import Standalone, free_port
from support.wire import OK, bulk

FIRST, SECOND = trustme.CA(), trustme.CA()


def issue(authority, path, name="127.0.0.1"):
    """Writes PATH.crt and PATH.key, and returns the settings that name them."""
    certificate = authority.issue_cert(name)
    certificate.cert_chain_pems[0].write_to_path(f"{path}.crt")
    certificate.private_key_pem.write_to_path(f"{path}.key")
    return f'cert_file = "{path}.crt"\nkey_file = "{path}.key"\n'


def trust(path, *authorities):
    path.write_bytes(b"".join(authority.cert_pem.bytes() for authority in authorities))
    return f'ca_file = "{path}"\n'


def client_side(trusted, signed_by=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusted.configure_trust(context)
    if signed_by:
        signed_by.issue_cert("application").configure_cert(context)
    return context


def is_served(sidecar, context):
    with suppress(OSError, EOFError):
        return sidecar.wire(tls=context).call("PING") == b"+PONG\r\n"
    return False


@pytest.fixture
def secure(keep, tmp_path):
    upstream, port = keep(Standalone()), free_port()

    def certify(authority, name="127.0.0.1", clients=None):
        issue(authority, tmp_path / "redis", name)
        trust(tmp_path / "clients.pem", *clients or [authority])
        files = {"cert": "redis.crt", "key": "redis.key", "ca-cert": "clients.pem"}
        settings = {f"tls-{kind}-file": str(tmp_path / file) for kind, file in files.items()}
        settings |= {"tls-auth-clients": "yes" if clients else "no", "tls-port": port}
        upstream.server.run("CONFIG", "SET", *(word for pair in settings.items() for word in pair))
        # Redis reads the files again only for a setting that has changed.
        upstream.server.run("CONFIG", "SET", "tls-session-cache-size", free_port())

    try:
        certify(FIRST)
    except redis.RedisError:  # the embedded extra's server knows the options, and dies of them
        pytest.skip("this server is built without TLS")
    upstream.url, upstream.certify = f"rediss://127.0.0.1:{port}", certify
    return upstream


def test_upstream_is_verified_by_default(secure, start, tmp_path):
    def ping(settings, **more):
        return start(secure, "[upstream_tls]\n" + settings, **more).wire().call("PING")

    trusted = trust(tmp_path / "ca.pem", FIRST)
    assert b"certificate verify failed" in ping("")
    assert ping("", variables={"SSL_CERT_FILE": str(tmp_path / "ca.pem")}) == b"+PONG\r\n"
    secure.certify(FIRST, "cache.example")
    assert b"certificate is not valid for" in ping(trusted)
    assert ping(trusted + 'server_name = "cache.example"') == ping("verify = false") == b"+PONG\r\n"


def test_the_listener_can_require_a_client_certificate(standalone, start, tmp_path):
    config = "[tls]\n" + issue(FIRST, tmp_path / "own") + trust(tmp_path / "ca.pem", FIRST)
    sidecar = start(standalone, config)
    contexts = [client_side(FIRST, signer) for signer in (FIRST, SECOND, None)]
    assert [is_served(sidecar, context) for context in [*contexts, None]] == [True] + [False] * 3
    wire, value = sidecar.wire(3, contexts[0]), b"x" * 5_000_000
    assert wire.pipeline(["SET", "k", value], *["GET k"] * 3) == [OK] + [bulk(value)] * 3
    trust(tmp_path / "ca.pem", SECOND)
    assert [is_served(sidecar, context) for context in contexts] == [False, True, False]
    assert "warning" not in sidecar.log()


@pytest.mark.slow
def test_tls_buffers_stay_small_after_replies_and_count_after_requests(standalone, start, tmp_path):
    config = '[limits]\nmax_buffers = "16MiB"\n[tls]\n' + issue(FIRST, tmp_path / "own")
    sidecar, context, value = start(standalone, config), client_side(FIRST), b"x" * 400_000
    standalone.server.client.set("k", value)
    wires, before = [sidecar.wire(tls=context) for _ in range(300)], sidecar.memory()
    assert all(wire.call("GET k") == bulk(value) for wire in wires)
    assert sidecar.memory() - before < 40 << 20
    for wire in wires:
        with suppress(OSError, EOFError):
            wire.call(["SET", "k", value])
    assert sidecar.memory() - before < 85 << 20
    assert sidecar.guarded("buffers")


def test_certificates_rotate_on_both_sides_under_load_without_an_error(secure, start, tmp_path):
    secure.certify(FIRST, clients=[FIRST])
    config = "[tls]\n" + issue(FIRST, tmp_path / "own") + "[upstream_tls]\n"
    config += issue(FIRST, tmp_path / "client") + trust(tmp_path / "ca.pem", FIRST)
    sidecar = start(secure, config)

    def connects_anew(authority):
        wire = sidecar.wire(tls=client_side(authority))
        assert wire.pipeline("CLIENT NO-EVICT on", "SET k 1") == [OK, OK]  # on a new link
        wire.close()
        load.go_round()

    with Load(sidecar, tls=client_side(FIRST)) as load:
        SECOND.issue_cert("127.0.0.1").cert_chain_pems[0].write_to_path(tmp_path / "own.crt")
        connects_anew(FIRST)  # its key has not arrived yet
        issue(SECOND, tmp_path / "own")
        trust(tmp_path / "ca.pem", FIRST, SECOND)
        secure.certify(SECOND, clients=[FIRST, SECOND])
        connects_anew(SECOND)
        issue(SECOND, tmp_path / "client")
        secure.certify(SECOND, clients=[SECOND])
        connects_anew(SECOND)
    assert (load.outcome.errors, load.outcome.faults) == ([], [])
    assert not is_served(sidecar, client_side(FIRST))
