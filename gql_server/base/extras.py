"""The optional groups of dependencies, and what to say when one is not installed."""

from importlib.util import find_spec

from gql_server.base.errors import StartupError

_MODULES = {
    "documents": ("pypdfium2", "pdf_inspector", "anydoc", "markdownify", "lxml"),
    "embeddings": ("onnxruntime", "tokenizers", "huggingface_hub"),
    "s3": ("obstore",),
    "traces": ("opentelemetry.sdk", "opentelemetry.exporter"),
}


def missing_extra(extra: str) -> str | None:
    """The end of a sentence that says how to install it, or None if it is installed."""
    if all(map(find_spec, _MODULES[extra])):
        return None
    return f'needs the extra "{extra}". In the server\'s checkout, run: pip install ".[{extra}]"'


def require_extra(setting: str, extra: str) -> None:
    if advice := missing_extra(extra):
        raise StartupError(f"{setting} {advice}")
