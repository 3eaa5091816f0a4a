"""A client can log in with a JWT, whose scopes say what it may do."""

import asyncio
import json
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from forebay.identity.issuer import IssuerKeys
from support import eventually
from support.wire import OK, QUEUED, bulk

KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
JWT = '[jwt]\nissuer = "https://issuer.example"\naudience = "cache"\n'


def public(key):
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.PEM, form)


def token(scope="redis:read redis:write", key=KEY, algorithm="ES256", **changes):
    claims = {"iss": "https://issuer.example", "aud": "cache", "sub": "shop", "scope": scope}
    claims |= {"exp": time.time() + 600} | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, key, algorithm, headers={"kid": "1"})


@pytest.fixture
def sidecar(standalone, start, tmp_path):
    (tmp_path / "key.pem").write_bytes(public(KEY))
    return start(standalone, JWT + f'key_file = "{tmp_path}/key.pem"')


def test_only_a_valid_token_logs_in(sidecar, tmp_path):
    wire = sidecar.wire()
    for reason, refused in (
        (b"expired", token(exp=time.time() - 1)),
        (b"not valid yet", token(nbf=time.time() + 300)),
        (b"another audience", token(aud="other")),
        (b"another issuer", token(iss="https://issuer.example.org")),
        (b"lacks", token(exp=None)),
        (b"not signed", token(key=OTHER_KEY)),
        (b"not signed", token(key=None, algorithm="none")),
        (b"not signed", token(key="k" * 32, algorithm="HS256")),
        (b"not signed", token(key=rsa.generate_private_key(65537, 2048), algorithm="RS256")),
        (b"malformed", b"\xff.\0."),
    ):
        verdict, after = wire.pipeline(["AUTH", refused], "GET k")
        assert verdict.startswith(b"-WRONGPASS")
        assert reason in verdict
        assert after.startswith(b"-NOAUTH")
    assert "eyJ" not in sidecar.log()
    assert sidecar.client(username="anyone", password=token()).set("k", 1)
    (tmp_path / "key.pem").write_bytes(public(OTHER_KEY))
    assert wire.call(["AUTH", token(key=OTHER_KEY)]) == OK


def test_scopes_grant_reading_and_writing(sidecar):
    sidecar.warm(sidecar.client(password=token()), "GET", "k")
    needs = {
        "": ["PING", "INFO server", "CLIENT SETNAME a", "SELECT 0", "NOSUCH"],
        "read": ["GET k", "MGET k", "SCAN 0", "EVAL_RO return 0", "FOREBAY HOTKEYS"],
        "write": ["SET k 1", "DEL k", "ZADD z 0 a", "HSET h f 1", "PUBLISH c m"],
        "read write": [
            "SET k 1 get",
            "GETDEL k",
            "INCR n",
            "XCLAIM x g c 0 1",
            "ZADD z INCR 0 a",
            "EVAL return 0",
        ],
        "admin": ["FLUSHALL", "CONFIG GET port", "ACL USERS", "CLIENT LIST", "DEBUG SLEEP 0"],
    }
    for held in needs:
        wire = sidecar.wire()
        scopes = [f"redis:{name}" for name in held.split()]
        assert wire.call(["AUTH", token(None, scp=scopes)]) == OK
        for needed, commands in needs.items():
            for command in commands:
                allowed = not wire.call(command).startswith(b"-NOPERM")
                assert allowed == (set(needed.split()) <= set(held.split())), (held, command)
    wire.call(["AUTH", token("redis:read")])
    replies = wire.pipeline("MULTI", "GET k", "SET k 2", "EXEC")
    assert [reply[:7] for reply in replies[1:]] == [QUEUED[:7], b"-NOPERM", b"-EXECAB"]
    assert sidecar.audit("scope")[0]["user"] == "shop"


def test_a_login_ends_with_its_token(sidecar):
    wire, subscriber, pending = sidecar.wire(), sidecar.wire(), sidecar.wire()
    login = ["AUTH", token(exp=time.time() + 3)]
    assert subscriber.pipeline(login, "SUBSCRIBE c")[0] == OK
    assert pending.pipeline(login, "MULTI", "SET k 2") == [OK, OK, QUEUED]
    assert wire.pipeline(login, "SET k 1") == [OK, OK]
    eventually(lambda: wire.call("GET k").startswith(b"-NOAUTH forebay: the token has expired"))
    assert subscriber.read_to_end() == b""
    assert pending.call("EXEC").startswith(b"-EXECABORT")
    assert wire.pipeline(["AUTH", token()], "GET k") == [OK, bulk(1)]


def test_keys_can_come_from_the_issuer(standalone, start, keep, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    issuer = keep(HTTPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=issuer.serve_forever, daemon=True).start()
    config = JWT + f'jwks_url = "http://127.0.0.1:{issuer.server_port}/keys"'
    wire = start(standalone, config, variables={"no_proxy": "127.0.0.1"}).wire()
    assert b"cannot be fetched" in wire.call(["AUTH", token()])
    key = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "1"}
    (tmp_path / "keys").write_text(json.dumps({"keys": [key]}))
    assert wire.call(["AUTH", token()]) == OK
    assert wire.call(["AUTH", token(key=OTHER_KEY)]).startswith(b"-WRONGPASS")
    issuer.shutdown()


def test_the_last_keys_outlive_an_outage_of_the_issuer(keep, tmp_path, monkeypatch):
    key = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "1"}
    (tmp_path / "keys").write_text(json.dumps({"keys": [key]}))
    fetches, clock = [], [0.0]

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, status, *_):
            fetches.append(status)

    issuer = keep(HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)))
    threading.Thread(target=issuer.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("forebay.identity.issuer.monotonic", lambda: clock[0])
    keys = IssuerKeys(f"http://127.0.0.1:{issuer.server_port}/keys")

    async def log_in():
        assert await keys.find(token()) == KEY.public_key()
        (tmp_path / "keys").unlink()
        clock[0] += 3600
        for _ in range(5):
            assert await keys.find(token()) == KEY.public_key()
            with pytest.raises(jwt.PyJWKClientConnectionError):
                await keys.find(jwt.encode({}, KEY, "ES256", headers={"kid": "retired"}))

    asyncio.run(log_in())
    assert fetches == [200, 404]
    issuer.shutdown()
