"""An embedding model that runs in this process, from a folder or from Hugging Face."""

import asyncio
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError
from tokenizers import Tokenizer, Truncation

from gql_server.base.config import Config
from gql_server.catalog.knowledge.embedders import Embedded
from gql_server.storage.jobs.kinds import JobFailure

_MOST_TOKENS = 512
_Array = numpy.ndarray[Any, Any]

# How the tokens' vectors become one, by the names of sentence-transformers. Its length does not matter.
_POOLINGS: dict[str, Callable[[_Array], _Array]] = {
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.mean(axis=0),
    "weightedmean": lambda states: numpy.average(states, axis=0, weights=range(1, len(states) + 1)),
}
# That library writes either `"pooling_mode": "cls"` or `"pooling_mode_cls_token": true`.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_lasttoken": "lasttoken",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
}
_INPUTS: dict[str, Callable[[_Array], _Array]] = {
    "input_ids": lambda ids: ids,
    "attention_mask": numpy.ones_like,
    "token_type_ids": numpy.zeros_like,
    "position_ids": lambda ids: numpy.arange(ids.size).reshape(ids.shape),
}
_POOLED_OUTPUT = "sentence_embedding"


class OnnxModel:
    """A local model. It is loaded at its first use, so that a failed download does not stop the server's start."""

    def __init__(self, name: str, config: Config) -> None:
        self._name = name
        self._folder = config.directory / Path(name).expanduser()
        self._threads = config.knowledge.embedding_threads
        self._loading = threading.Lock()
        self._session: onnxruntime.InferenceSession | None = None

    async def embed(self, texts: list[str], key: str | None = None) -> Embedded:
        # One at a time: on a CPU a batch gains little, and its padding costs.
        return Embedded([await asyncio.to_thread(self._embed, text) for text in texts])

    async def close(self) -> None:
        self._session = None

    def _embed(self, text: str) -> list[float]:
        with self._loading:
            session = self._session = self._session or self._load()
        ids = numpy.array([self._tokenizer.encode(text, padding=None, truncation=Truncation(_MOST_TOKENS)).ids])
        inputs = {input.name: _INPUTS[input.name](ids) for input in session.get_inputs()}
        [[states]] = session.run([self._output], inputs)
        return list((self._pool(states) if states.ndim == 2 else states).tolist())

    def _load(self) -> onnxruntime.InferenceSession:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        try:
            self._tokenizer = Tokenizer.from_file(str(self._file("tokenizer.json"))).compile()
            # A large model has its weights beside it.
            for weights in ("onnx/model.onnx_data", "onnx/model.onnx.data"):
                with suppress(EntryNotFoundError):
                    self._file(weights)
            session = onnxruntime.InferenceSession(self._file("onnx/model.onnx"), options, ["CPUExecutionProvider"])
            if unknown := [input.name for input in session.get_inputs() if input.name not in _INPUTS]:
                raise ValueError(f"it needs the input {unknown[0]}. Export it for feature extraction.")
            outputs = [output.name for output in session.get_outputs()]
            self._output = _POOLED_OUTPUT if _POOLED_OUTPUT in outputs else outputs[0]
            self._pool = _POOLINGS["mean" if self._output == _POOLED_OUTPUT else self._pooling_mode()]
            return session
        except Exception as error:  # the three libraries' errors have no common base
            cause = str(error).partition("\n")[0]
            raise JobFailure(f"The embedding model {self._name} could not be loaded: {cause}") from None

    def _pooling_mode(self) -> str:
        """Refuses a model that does more to its tokens' vectors than one known pooling."""
        for module in self._json("modules.json") or []:
            if (kind := module["type"].rpartition(".")[2]) not in ("Transformer", "Pooling", "Normalize"):
                raise ValueError(f"its {kind} layer is not in model.onnx. Export it with the output {_POOLED_OUTPUT}.")
        settings = self._json("1_Pooling/config.json", must_know=True) or {}
        flagged = [mode for flag, mode in _POOLING_FLAGS.items() if settings.get(flag)]
        match settings.get("pooling_mode") or flagged or "mean":
            case str(mode) | [str(mode)] if mode in _POOLINGS:
                return mode
            case other:
                raise ValueError(f"its pooling is {other}, and must be one of {', '.join(_POOLINGS)}.")

    def _json(self, path: str, *, must_know: bool = False) -> Any:
        """Reads one of the model's files. None if there is none or, unless `must_know`, if the hub can't say."""
        try:
            return json.loads(self._file(path).read_bytes())
        except LocalEntryNotFoundError as error:
            # A mirror answers a plain 404. Offline, the cache is all there is.
            is_absent = isinstance(error.__cause__, HfHubHTTPError) and error.__cause__.response.status_code == 404
            if must_know and not (is_absent or constants.HF_HUB_OFFLINE or try_to_load_from_cache(self._name, path)):
                raise
        except (FileNotFoundError, EntryNotFoundError):
            pass
        return None

    def _file(self, path: str) -> Path:
        return self._folder / path if self._folder.is_dir() else Path(hf_hub_download(self._name, path))
