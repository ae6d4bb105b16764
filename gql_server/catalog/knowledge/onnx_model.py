"""An embedding model that runs in this process, from a folder or from Hugging Face."""

import asyncio
import json
import threading
from contextlib import suppress
from pathlib import Path

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer, Truncation

from gql_server.base.config import Config
from gql_server.storage.jobs.kinds import JobFailure

_MOST_TOKENS = 512


class OnnxModel:
    """It is loaded at its first use, so that a download that fails does not keep the server from starting."""

    def __init__(self, name: str, config: Config) -> None:
        self._name = name
        self._folder = config.directory / Path(name).expanduser()
        self._threads = config.knowledge.embedding_threads
        self._loading = threading.Lock()
        self._session: onnxruntime.InferenceSession | None = None

    async def embed(self, texts: list[str]) -> list[list[float]]:
        # One at a time: on a CPU a batch gains little, and its padding costs.
        return [await asyncio.to_thread(self._embed, text) for text in texts]

    async def close(self) -> None:
        self._session = None

    def _embed(self, text: str) -> list[float]:
        with self._loading:
            session = self._session = self._session or self._load()
        ids = numpy.array([self._tokenizer.encode(text, padding=None, truncation=Truncation(_MOST_TOKENS)).ids])
        known = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        outputs = [output.name for output in session.get_outputs()]
        wanted = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        [[states]] = session.run([wanted], {input.name: known[input.name] for input in session.get_inputs()})
        if states.ndim == 2:  # one vector for each token
            states = states[0] if self._pools_first_token else states.mean(axis=0)
        return list(states.tolist())

    def _load(self) -> onnxruntime.InferenceSession:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        try:
            self._tokenizer = Tokenizer.from_file(str(self._file("tokenizer.json"))).compile()
            self._pools_first_token = False
            with suppress(FileNotFoundError, EntryNotFoundError):
                pooling = json.loads(self._file("1_Pooling/config.json").read_bytes())
                self._pools_first_token = pooling.get("pooling_mode_cls_token", False)
            return onnxruntime.InferenceSession(self._file("onnx/model.onnx"), options, ["CPUExecutionProvider"])
        except Exception as error:  # the three libraries' errors have no common base
            cause = str(error).partition("\n")[0]
            raise JobFailure(f"The embedding model {self._name} could not be loaded: {cause}") from None

    def _file(self, path: str) -> Path:
        return self._folder / path if self._folder.is_dir() else Path(hf_hub_download(self._name, path))
