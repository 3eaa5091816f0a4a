import os

import pytest

from forebay.config.addresses import Address, parse_upstream
from forebay.config.loading import ConfigError, load_settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("FOREBAY_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)

    def load(text="", variables=None, **flags):
        for name, value in (variables or {}).items():
            monkeypatch.setenv(f"FOREBAY_{name}", value)
        file = tmp_path / "f.toml"
        file.write_bytes(text.encode())
        return load_settings(file.relative_to(tmp_path), flags)

    return load


def test_flags_win_over_variables_which_win_over_the_file(load):
    settings = load(
        'listen = "a:1"\nadmin = "a:1"\nupstream = "redis://a"\n'
        '[cache]\nmax_age = "2s"\nmax_memory = "1MiB"',
        {"LISTEN": "b:2", "ADMIN": "b:2", "CACHE__MAX_AGE": "3m", "PORT": "set by Kubernetes"},
        listen="c:3",
    )
    assert (settings.listen, settings.admin) == (Address("c", 3), Address("b", 2))
    assert (settings.cache.max_age, settings.cache.max_memory) == (180, 2**20)
    assert str(settings.upstream) == "a:6379"


def test_the_choice_of_upstream_follows_the_same_order(load):
    assert load('upstream = "redis://a"', embedded=True).upstream is None
    assert load("embedded = true", upstream=["redis://a"]).upstream is not None


def test_a_cache_prefix_is_a_rule_with_the_defaults(load):
    text = '[[rule]]\nprefix = "a:"\ngrace = "1s"'
    first, second = load(text, {"CACHE_PREFIX": "a:, b:"}, embedded=True).all_rules()
    assert (first.prefix, first.grace) == ("a:", 1)
    assert (second.prefix, second.grace, second.max_staleness, second.lease) == ("b:", 30, 0.5, 5)
    assert (second.jitter.share, second.rebuild_wait, second.bloom) == (0.1, 0.5, False)


@pytest.mark.parametrize("size", ["64MiB", "64mb", "64 MB", "64Mi", "67108864"])
def test_a_file_from_windows_reads_like_a_clean_one(load, size):
    text = f'\ufeffembedded = true\r\n\r\n[cache]\r\nmax_memory = "{size}"\r\n'
    assert load(text).cache.max_memory == 64 * 2**20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('lisen = "a:1"', r"f.toml: lisen: unknown key; did you mean `listen`\?"),
        ('[[rule]]\nprefix = "a"\njiter = "1s"', r"f.toml: rule\[1\].jiter: .*`jitter`"),
        ("[cache]\nmax_age = 10", r'f.toml: cache.max_age: 10 is not understood; .*"30s"'),
        ('[rule]\nprefix = "a"', r"f.toml: rule: .*\[\[rule\]\]"),
        ('[[rule]]\nprefix = "a"\n[[rule]]\nprefix = "a"', "two rules have the prefix 'a'"),
        ('listen = "6380"', "f.toml: listen: '6380' is not an address"),
        ("[guard]\nrate_limt = 1", r"f.toml: guard.rate_limt: .*`rate_limit`"),
        ('deny = ["keys"]', r"f.toml: deny: unknown key; it belongs under \[guard\]"),
        ('[cache]\nlisten = "a:1"', "f.toml: cache.listen: .*above the first table"),
        ("[[guard]]\nthrottle = true", r"f.toml: guard: .*under \[guard\], with single"),
        ("[[rule]]\ngrace = '1s'", r"f.toml: rule\[1\].prefix: it is missing"),
        ('[tls]\ncert_file = "none.pem"', "f.toml: tls.cert_file: there is no such file"),
        ('[jwt]\nissuer = "a"', "f.toml: jwt: give `issuer`, `audience`"),
        ('[jwt]\nissuer = "a"\naudience = "b"\njwks_url = "http://c"', "must start with https"),
        ("[upstream_tls]\nverify = false", "f.toml: .*starts with rediss"),
        ('[guard]\nnamespace = ["a:*"]', r"f.toml: guard.namespace: .*leave out the \*"),
        ("listen = ", "f.toml: it is not valid TOML: .*"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text, embedded=True)


def test_an_error_names_the_variable_or_the_flag(load):
    with pytest.raises(ConfigError, match=r"(?s)--listen: .*FOREBAY_CACHE__MAX_MEMORY: 'lots'"):
        load("", {"CACHE__MAX_MEMORY": "lots"}, embedded=True, listen="nowhere")


def test_a_sidecar_that_holds_a_password_stays_private(load):
    with pytest.raises(ConfigError, match="listen on loopback"):
        load(upstream=["redis://:secret@a"], listen="0.0.0.0:6380")
    for held in ("[credentials]\npassword_file", "[upstream_tls]\ncert_file"):
        with pytest.raises(ConfigError, match="listen on loopback"):
            load(f'{held} = "f.toml"', upstream=["rediss://a"], listen="[::]:6380")
    variables = {"AUTH__PASSWORD": "12345"}
    settings = load("", variables, upstream=["redis://:secret@a"], listen="0.0.0.0:6380")
    assert settings.auth.password.get_secret_value() == "12345"
    assert "secret" not in repr(settings).replace("SecretStr", "")


@pytest.mark.parametrize(
    "text",
    [
        'listen = "redis://:secret@a:1"',
        '[auth]\npassword_file = "secret"',
        "[auth]\npasword = 'secret'",
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(load, text):
    with pytest.raises(ConfigError) as caught:
        load(text, embedded=True)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["redis://:secret/x@a", "http://:secret@a", "redis://:secret@a:x", "redis://:secret@/"]
)
def test_an_error_never_shows_the_password(load, url):
    with pytest.raises(ConfigError) as caught:
        load(upstream=[url])
    assert "secret" not in str(caught.value)


def test_urls_give_seeds_login_and_database():
    upstream = parse_upstream("rediss://u:p%40,x@a:1/2, rediss://u:p%40,x@[::1]/2")
    assert upstream.seeds == (Address("a", 1), Address("::1", 6379))
    assert (upstream.login, upstream.database, upstream.tls) == ((b"u", b"p@,x"), 2, True)
    assert parse_upstream("unix:///run/r.sock?db=3").seeds == (Address(path="/run/r.sock"),)
    sentinel = parse_upstream("redis+sentinel://a,b:1/cache/4")
    assert (str(sentinel), sentinel.database) == ("cache at the Sentinels a:26379, b:1", 4)


def test_a_prefix_that_is_written_as_a_pattern_gets_a_warning(load, caplog):
    load('[[rule]]\nprefix = "session:*"\nmode = "off"', embedded=True)
    assert caplog.messages == ["the prefix 'session:*' is not a pattern: its * matches only a *"]


def test_a_misspelt_variable_gets_a_warning(load, caplog):
    load("", {"UPSTREM": "redis://a", "SERVICE_HOST": "10.0.0.1"}, embedded=True)
    assert caplog.messages == ["FOREBAY_UPSTREM is ignored; did you mean FOREBAY_UPSTREAM?"]


@pytest.mark.parametrize("value", ["FLUSHALL, KEYS", '["FLUSHALL", "KEYS"]'])
def test_a_list_in_a_variable_has_commas_or_is_json(load, value):
    assert load("", {"GUARD__DENY": value}, embedded=True).guard.deny == ["FLUSHALL", "KEYS"]


def test_an_empty_secret_does_not_turn_its_check_off(load):
    with pytest.raises(ConfigError, match="FOREBAY_AUTH__PASSWORD: it is empty"):
        load("", {"AUTH__PASSWORD": ""}, embedded=True)
