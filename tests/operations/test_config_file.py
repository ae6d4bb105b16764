import pytest

from gql_server.base.config_file import check_api_needs, check_worker_needs, load_config
from gql_server.base.errors import StartupError

LAB = '[providers.lab]\nkind = "openai"\nbase_url = "http://127.0.0.1:8080/v1"\n'
JWT = '[auth.jwt]\nissuer = "i"\naudience = "a"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "gql-server.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "gql-server.toml")

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[run]", "run: unknown key (the nearest is runs)"),
        ("[Runs]", "Runs: unknown key (the nearest is runs)"),
        ("[runs]\nconcurency = 1", "runs.concurency: unknown key (the nearest is concurrency)"),
        ("[files]\nx = 1", "files.x: unknown key (the keys here are roots)"),
        (LAB + "apikey_env = 'K'", "providers.lab.apikey_env: unknown key (the nearest is api_key_env)"),
        ("[providers.lab]\nkind = 'openai'", "providers.lab.base_url: is required"),
        ("[providers.lab]\nbase_url = 'http://x'", "providers.lab.kind: is required"),
        (
            "[providers.lab]\nkind = 'ollama'",
            "providers.lab.kind: must be one of 'hosted', 'openai', 'agui', 'acp', 'python'",
        ),
        (LAB.replace("http://", ""), "providers.lab.base_url: must be a URL that starts with http:// or https://"),
        (
            LAB + "api_key_env = 'sk-secret'",
            "providers.lab.api_key_env: must be the name of an environment variable, not its value",
        ),
        (LAB.replace("lab", "echo"), "providers.echo: that provider is built in; choose another name"),
        (LAB.replace("lab", "'a:b'"), "providers.a:b: a name may hold only letters, digits, '_', '-' and '.'"),
        ("[providers.lab]\nkind = 'hosted'", 'providers.lab.kind: "hosted" is only for openai, anthropic'),
        ("[providers]\nkind = 'openai'", "providers.kind: must be a table"),
        ("[[providers]]\nkind = 'openai'", "providers: must be a table, such as [providers.NAME]"),
        ("[tool_servers.t]", "tool_servers.t: give exactly one of command and url"),
        ("[tool_servers.t]\ncommand = ['x']\nurl = 'http://x'", "tool_servers.t: give exactly one of command and url"),
        ("[tool_servers.t]\ncommand = 'python t.py'", "tool_servers.t.command: must be a list"),
        ("[tool_servers.t]\ncommand = ['x', 1]", "tool_servers.t.command[1]: must be text in quotes"),
        ("[tool_servers.t]\ncommand = []", "tool_servers.t.command: must not be empty"),
        ("[tool_servers.t]\ncommand = ['x']\n[tools.t]\ntarget = 'a:b'", "tools.t: a tool server has that name"),
        (JWT, "auth.jwt: give exactly one of jwks_url and secret_env"),
        ("[runs]\nattempts = 0", "runs.attempts: must be greater than 0"),
        ("[runs]\nattempts = true", "runs.attempts: must be a whole number"),
        ("[runs]\nlease_seconds = '10s'", "runs.lease_seconds: must be a number"),
        ("[runs]\nstall_seconds = inf", "runs.stall_seconds: must be a finite number"),
        ("[limits]\nstatement_seconds = 1e9", "limits.statement_seconds: must be less than or equal to 86400"),
        ("[runs]\nattempts = 0\nsteps = 0", "runs.attempts: must be greater than 0; runs.steps: must be greater"),
        ("[runs]\nattempts = five", "not valid TOML: Invalid value (at line 2, column 12)"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(load, tmp_path, text, message):
    with pytest.raises(StartupError) as refusal:
        load(text)
    assert str(refusal.value).startswith(f"{tmp_path}/gql-server.toml: {message}")
    assert "sk-secret" not in str(refusal.value)


def test_a_file_saved_on_windows_reads_like_any_other(load):
    assert load(LAB.replace("\n", " # größer\r\n\r\n"), "utf-8-sig") == load(LAB)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named(load, encoding):
    with pytest.raises(StartupError, match="not UTF-8"):
        load(f"# größer\n{LAB}", encoding)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(StartupError, match=r"gone\.toml: No such file"):
        load_config(tmp_path / "gone.toml")


def test_paths_are_relative_to_the_file(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    config = load("[files]\nroots = ['projects', '/srv', '~/code']")
    assert list(map(str, config.files.roots)) == [f"{tmp_path}/projects", "/srv", "/home/ada/code"]
    assert config.directory == tmp_path
    with pytest.raises(StartupError, match=f"files.roots: {tmp_path}/projects is not a directory"):
        check_worker_needs(config)


@pytest.mark.parametrize(
    ("text", "key", "check", "other_check"),
    [
        (LAB + "api_key_env = 'A_KEY'", "providers.lab.api_key_env", check_worker_needs, check_api_needs),
        (JWT + "secret_env = 'A_KEY'", "auth.jwt.secret_env", check_api_needs, check_worker_needs),
    ],
)
def test_a_variable_must_be_set_only_where_it_is_used(load, monkeypatch, text, key, check, other_check):
    config = load(text)
    other_check(config)
    with pytest.raises(StartupError, match=f"{key}: the environment variable A_KEY is not set"):
        check(config)
    monkeypatch.setenv("A_KEY", "x")
    check(config)
