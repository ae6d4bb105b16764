"""`tenants list`, `apply --all-tenants` and `secrets rotate`."""

from gql_server.catalog.credentials.keyring import Keyring
from gql_server.testing.postgres import sql
from tests.accounts.steps import caller, store


async def test_apply_reaches_every_tenant_that_the_file_fits(server, database_url, cli, tmp_path):
    for tenant in ("acme", "zeta"):
        await (await caller(server, tenant=tenant)).data("{ viewer { tenant } }")
    env = {"GQL_DATABASE_URL": database_url}
    (tmp_path / "gql-server.toml").write_text('[providers.openai]\nkind = "hosted"\ntenants = ["acme", "zeta"]')
    (tmp_path / "agents.toml").write_text('[agents.sales]\nname = "Sales"\nmodel = "openai:gpt-5"')

    listed = await cli("tenants", "list", env=env)
    applied = await cli("apply", "agents.toml", "--all-tenants", env=env)

    assert [line.split("\t")[0] for line in listed.stdout.splitlines()] == ["tenant", "acme", "default", "zeta"]
    assert (applied.returncode, applied.stderr.splitlines()[-1]) == (1, "Error: It was not applied to default.")
    have_it = await sql(database_url, "SELECT tenant_id FROM agents WHERE handle = 'sales' ORDER BY 1")
    assert [tenant for (tenant,) in have_it] == ["acme", "zeta"]
    on_record = """SELECT audit_entries.tenant_id, handle FROM audit_entries
    LEFT JOIN agents ON (agents.tenant_id, agents.id) = (audit_entries.tenant_id, target_id)
    WHERE action = 'apply' ORDER BY 1"""
    assert [tuple(row) for row in await sql(database_url, on_record)] == [("acme", "sales"), ("zeta", "sales")]


async def test_rotate_moves_every_secret_to_the_first_key(server, database_url, cli, secret_key):
    await store(server, provider="lab", secret="tenants-key")
    new_key = "n" * 32

    lacking = await cli("secrets", "rotate", env={"GQL_DATABASE_URL": database_url, "GQL_SECRET_KEY": new_key})
    await cli("secrets", "rotate", env={"GQL_DATABASE_URL": database_url, "GQL_SECRET_KEY": f"{new_key},{secret_key}"})

    assert (lacking.returncode, "1 can't be decrypted" in lacking.stderr) == (1, True)
    assert [id for (id,) in await sql(database_url, "SELECT key_id FROM credentials")] == [
        Keyring(new_key).current_key_id
    ]
