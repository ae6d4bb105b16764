"""A real model: SmolLM2-135M-Instruct, served by llama.cpp or Ollama."""

import json
import os
import signal
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import gguf
import httpx2
import numpy as np
from huggingface_hub import snapshot_download

from gql_server.base import programs
from gql_server.testing.waiting import eventually

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
HYPERPARAMETERS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "rope_freq_base": "rope_theta",
    "layer_norm_rms_eps": "rms_norm_eps",
}


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def _serving(command, log_path, health_url, env=None):
    options = {"env": env, "start_new_session": True}
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as process:

        def is_ready():
            if process.poll() is not None:
                raise RuntimeError(log_path.read_text())
            try:
                return httpx2.get(health_url, trust_env=False).is_success
            except httpx2.TransportError:
                return False

        try:
            await eventually(is_ready, 90)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@asynccontextmanager
async def llama_server(log_path, *more_options):
    """Yields the base URL. Samples greedily, and stops a reply at 40 tokens."""
    program, port = programs.find_or_install("llama-server", "llama.cpp * cpu*"), _free_port()
    options = f"--port {port} --ctx-size 2048 --jinja --temp 0 --predict 40 --threads 1 --parallel 1".split()
    command = [program, "--model", model_file(), *options, *more_options]
    async with _serving(command, log_path, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@asynccontextmanager
async def ollama_server(folder):
    """Yields the base URL of an Ollama with its default settings, which has the model `smollm2`."""
    program, host = programs.find_or_install("ollama", "ollama * cpu*"), f"127.0.0.1:{_free_port()}"
    env = {"HOME": str(folder), "PATH": os.environ["PATH"], "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    (folder / "Modelfile").write_text(f"FROM {model_file()}\n")
    async with _serving([program, "serve"], folder / "ollama.log", f"http://{host}/api/version", env):
        subprocess.run([program, "create", "smollm2"], cwd=folder, env=env, check=True, capture_output=True)
        yield f"http://{host}/v1"


def model_file():
    path = programs.cache_dir() / "smollm2-135m-instruct.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        source = snapshot_download(REPOSITORY, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
        draft = path.with_suffix(f".{os.getpid()}")
        _convert(Path(source), draft)
        draft.rename(path)
    return path


def _convert(source, target):
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    for name, key in HYPERPARAMETERS.items():
        getattr(writer, f"add_{name}")(config[key])
    _add_tokenizer(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in _read_bfloat16(source / "model.safetensors"):
        if heads := rotated_heads.get(name.split(".")[-2]):
            # The checkpoint pairs the halves of a head for the rotary embedding; llama.cpp pairs neighbours.
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(ids))])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def _read_bfloat16(path):
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.read()
    for name, tensor in header.items():
        if name != "__metadata__":
            start, end = tensor["data_offsets"]
            upper_halves = np.frombuffer(data[start:end], "<u2").astype("<u4")
            yield name, (upper_halves << 16).view("<f4").reshape(tensor["shape"])
