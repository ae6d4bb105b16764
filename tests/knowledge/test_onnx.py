"""ONNX models as they are published: their pooling, their inputs, and weights in a file of their own."""

import hashlib
import json

import numpy
import onnx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer
from huggingface_hub import constants
from onnx import TensorProto, helper, numpy_helper

from gql_server.base.config import Config
from gql_server.catalog.knowledge.onnx_model import OnnxModel
from gql_server.storage.jobs.kinds import JobFailure

# The vectors of the words a, b and c.
WORDS = numpy.array([[6, 0], [0, 12], [3, 3]], dtype=numpy.float32)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "vocab": {"a": 0, "b": 1, "c": 2}, "unk_token": "a"},
}


def write_model(folder, pooling=None, modules=(), inputs=("input_ids", "position_ids")):
    graph = helper.make_graph(
        [helper.make_node("Gather", ["words", "input_ids"], ["last_hidden_state"])],
        "words",
        [helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"]) for name in inputs],
        [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, [1, "tokens", 2])],
        [numpy_helper.from_array(WORDS, "words")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "onnx").mkdir(parents=True)
    onnx.save(
        model, folder / "onnx/model.onnx", save_as_external_data=True, location="model.onnx_data", size_threshold=0
    )
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    if modules:
        (folder / "modules.json").write_text(
            json.dumps([{"type": f"sentence_transformers.models.{m}"} for m in modules])
        )
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return str(folder)


async def embed(name):
    [vector], _ = await OnnxModel(name, Config()).embed(["a b c"])
    return vector


@pytest.mark.parametrize(
    ("pooling", "vector"),
    [
        (None, [3, 5]),
        ({"pooling_mode": "cls"}, [6, 0]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, [6, 0]),
        ({"pooling_mode": ["lasttoken"]}, [3, 3]),
        ({"pooling_mode_lasttoken": True}, [3, 3]),
        ({"pooling_mode_max_tokens": True}, [6, 12]),
        ({"pooling_mode": "weightedmean"}, [2.5, 5.5]),
    ],
)
async def test_a_model_is_pooled_as_it_says(tmp_path, pooling, vector):
    assert await embed(write_model(tmp_path, pooling, ["Transformer", "Pooling", "Normalize"])) == vector


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"pooling": {"pooling_mode": "latent"}}, "its pooling is latent"),
        ({"pooling": {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}}, "must be one of"),
        ({"modules": ["Transformer", "Pooling", "Dense"]}, "Dense layer"),
        ({"inputs": ["input_ids", "past_key_values.0.key"]}, "input past_key_values"),
    ],
)
async def test_a_model_that_would_give_wrong_vectors_is_refused(tmp_path, model, cause):
    with pytest.raises(JobFailure, match=cause):
        await embed(write_model(tmp_path, **model))


async def test_a_model_comes_from_the_hub_with_its_weights_and_then_works_offline(tmp_path, monkeypatch):
    write_model(tmp_path / "published", {"pooling_mode": "cls"})
    withheld = {"1_Pooling/config.json"}

    async def resolve(request):
        if request.match_info["path"] in withheld:
            return web.Response(status=403)
        file, headers = tmp_path / "published" / request.match_info["path"], {"X-Repo-Commit": "0" * 40}
        if not file.exists():
            return web.Response(status=404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content = file.read_bytes()
        return web.Response(body=content, headers=headers | {"ETag": hashlib.sha256(content).hexdigest()})

    app = web.Application()
    app.router.add_get("/acme/words/resolve/{revision}/{path:.+}", resolve)
    async with HttpServer(app) as hub:
        template = f"{hub.make_url('/')}{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "ENDPOINT", str(hub.make_url("")))
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        with pytest.raises(JobFailure, match="could not be loaded"):  # and not pooled by a guess
            await embed("acme/words")
        withheld.clear()
        assert await embed("acme/words") == [6, 0]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert await embed("acme/words") == [6, 0]
