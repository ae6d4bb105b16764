"""Names the sandbox of an experiment: a tenant of its own, for which no credential is accepted.

Every list, search, feed, export and budget is one tenant's, so none of them has to leave experiments out.
"""

_SEPARATOR = "\x1f"


def sandbox_of(tenant: str, experiment_id: str) -> str:
    return f"{tenant}{_SEPARATOR}{experiment_id}"


def is_sandbox(tenant: str) -> bool:
    return _SEPARATOR in tenant


def is_sandbox_sql(tenant: str) -> str:
    return f"strpos({tenant}, chr({ord(_SEPARATOR)})) > 0"


def real_tenant(tenant: str) -> str:
    """The tenant whose keys, files and notes a sandbox reads. Any other tenant is its own."""
    return tenant.partition(_SEPARATOR)[0]


def real_tenant_sql(tenant: str) -> str:
    return f"split_part({tenant}, chr({ord(_SEPARATOR)}), 1)"


def experiment_id_of(sandbox: str) -> str:
    return sandbox.partition(_SEPARATOR)[2]
