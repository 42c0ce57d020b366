"""The describer and its backends: SmolVLM, an OpenAI-compatible server and vLLM."""

import ast
import json
import os
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import psutil
import pytest
import urllib3

from passerby import ModelError
from passerby.descriptions import describe
from passerby.services.scene_graph import prompts, vllm_engine
from passerby.services.scene_graph.backend import MultipleChoiceQuestion
from passerby.services.scene_graph.describer import Describer
from passerby.services.scene_graph.graph import SCHEMA
from passerby.services.scene_graph.graph_files import read_graphs
from passerby.services.scene_graph.openai_server import OpenAiServer
from passerby.services.scene_graph.smolvlm import SmolVlm
from passerby.services.scene_graph.traits import extract_attributes
from passerby.shared.config.describer import DescriberSettings
from passerby.shared.errors import UnavailableError
from passerby.shared.runtime import hub
from scenes import CAT, WOMAN, save_image
from servers import find_free_port, wait_until
from synthetic_datasets import build_graph_json

SUIT_QUESTION = MultipleChoiceQuestion(
    "What color is her suit?\nGive a very brief answer.", ("blue", "orange", "green")
)
SUBJECT_QUESTION = MultipleChoiceQuestion(
    "What is in the picture?\nGive a very brief answer.", ("woman", "cat", "car")
)


@pytest.fixture(scope="module")
def smolvlm():
    return SmolVlm(DescriberSettings(), "cpu")


def test_smolvlm_answers_each_question_about_each_image(smolvlm):
    woman, cat = smolvlm.answer_questions([WOMAN, CAT], [SUIT_QUESTION, SUBJECT_QUESTION])
    assert (woman, cat[1]) == (["orange", "woman"], "cat")


def test_smolvlm_writes_only_what_the_schema_allows(smolvlm):
    (text,) = smolvlm.generate_json([(WOMAN, prompts.GRAPH_PROMPT)], SCHEMA, max_tokens=400)
    assert jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(text))
    assert smolvlm.generate_json([(None, prompts.GRAPH_PROMPT)], SCHEMA, max_tokens=3) == [None]


def test_a_real_openai_compatible_server_answers(tmp_path):
    port = find_free_port()
    snapshot = hub.fetch_snapshot(DescriberSettings().model)
    model_directory = tmp_path / "model"
    model_directory.mkdir()
    for file in Path(snapshot).iterdir():
        (model_directory / file.name).symlink_to(file)
    # One tile, as in process. The server would otherwise split each image into seventeen.
    config_file = model_directory / "preprocessor_config.json"
    config = json.loads(config_file.read_text()) | {"do_image_splitting": False}
    config_file.unlink()
    config_file.write_text(json.dumps(config))
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--dtype",
        "float32",
    ]
    server = psutil.Popen(
        command, env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    )

    def is_server_ready():
        assert server.poll() is None
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=False)

    try:
        wait_until(is_server_ready)
        settings = DescriberSettings(
            backend="server", url=f"http://127.0.0.1:{port}/v1", model=str(model_directory)
        )
        assert OpenAiServer(settings).answer_questions([WOMAN], [SUIT_QUESTION]) == [["orange"]]
    finally:
        server.kill()


@contextmanager
def run_mock_server(*replies):
    """Run a mock server, and yield the describer settings for it and the list of the requests it receives.

    It sends `replies` in order, then repeats the last. A reply is a status, a delay in seconds, or a text.
    A pair is a status with its Retry-After header, or a text with its finish_reason.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            reply = replies[min(len(requests), len(replies)) - 1]
            reply, detail = reply if isinstance(reply, tuple) else (reply, None)
            if isinstance(reply, float):
                time.sleep(reply)
                return
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Location", "/elsewhere")
            if isinstance(reply, int) and detail:
                self.send_header("Retry-After", detail)
            self.end_headers()
            choice = {"message": {"content": reply}, "finish_reason": detail or "stop"}
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield (
            {
                "backend": "server",
                "url": f"http://127.0.0.1:{server.server_port}/v1",
                "style": "graph",
                "timeout": 0.5,
            },
            requests,
        )
        server.shutdown()


def get_attribute_names(graph):
    """Return the canonical names of the person's attributes in `graph`, or None for None."""
    return graph and [attribute.name for attribute in extract_attributes(graph).person]


def test_a_busy_or_slow_server_is_retried_and_invalid_json_is_repaired():
    with run_mock_server(503, 1.0, build_graph_json("red shirt", "blue jeans")[:-16]) as (settings, requests):
        (graph,) = Describer(DescriberSettings(**settings), "cpu").describe_images([WOMAN])
    assert (get_attribute_names(graph), len(requests)) == (["red shirt", "blue jeans"], 3)
    assert requests[0]["response_format"]["json_schema"]["schema"] == SCHEMA


def test_a_truncated_reply_is_requested_again_with_a_higher_token_limit():
    complete = build_graph_json("red shirt", "blue jeans")
    with run_mock_server((build_graph_json("red shirt"), "length"), complete) as (settings, requests):
        (graph,) = Describer(DescriberSettings(**settings), "cpu").describe_images([WOMAN])
    assert get_attribute_names(graph) == ["red shirt", "blue jeans"]
    assert requests[1]["max_tokens"] > requests[0]["max_tokens"]


@pytest.mark.parametrize("finish_reason", ["length", "content_filter"])
def test_a_reply_that_stays_truncated_gives_no_graph(finish_reason):
    with run_mock_server((build_graph_json("red shirt", "blue jeans")[:-16], finish_reason)) as (
        settings,
        requests,
    ):
        assert Describer(DescriberSettings(**settings), "cpu").describe_images([WOMAN]) == [None]
    assert len(requests) == 2


@pytest.mark.parametrize(("header", "expected_delays"), [("7", [7]), ("soon", [])])
def test_a_retry_waits_as_long_as_retry_after_asks(header, expected_delays, monkeypatch):
    delays = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=delays.append, time=time.time))
    with run_mock_server((429, header), build_graph_json("red shirt")) as (settings, _):
        (graph,) = Describer(DescriberSettings(**settings), "cpu").describe_images([WOMAN])
    assert (get_attribute_names(graph), delays) == (["red shirt"], expected_delays)


def test_a_retry_after_of_hours_fails_without_a_retry():
    with (
        run_mock_server((429, "7200")) as (settings, requests),
        pytest.raises(UnavailableError, match="Retry-After: 7200"),
    ):
        Describer(DescriberSettings(**settings), "cpu").describe_images([WOMAN])
    assert len(requests) == 1


@pytest.mark.parametrize(
    ("status", "error", "expected_request_count"),
    [(503, UnavailableError, 3), (400, ModelError, 1), (307, ModelError, 1)],
)
def test_retries_are_bounded_and_no_redirect_is_followed(status, error, expected_request_count):
    with run_mock_server(status) as (settings, requests), pytest.raises(error, match=str(status)):
        Describer(DescriberSettings(**settings), "cpu").describe_images([WOMAN])
    assert len(requests) == expected_request_count


def test_a_model_may_repair_a_graph_but_not_hallucinate_one():
    with run_mock_server(build_graph_json("red shirt", "green hat")) as (settings, _):
        repaired = Describer(DescriberSettings(**settings), "cpu").repair_graphs(
            ["She wears a red shirt.", "I cannot say.", ""]
        )
    assert list(map(get_attribute_names, repaired)) == [["red shirt"], None, None]


def test_a_stopped_description_resumes_and_then_leaves_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSERBY_CACHE", str(tmp_path / "cache"))
    for number in range(10):
        save_image(tmp_path / f"photos/{number}.png", WOMAN[number:])
    (tmp_path / "photos/bad.jpg").write_text("no")
    with run_mock_server(build_graph_json("red shirt")) as (settings, requests):
        stopped = describe(tmp_path / "photos", **settings)
        next(stopped)
        stopped.close()
        assert [file.stat().st_mode & 0o077 for file in (tmp_path / "cache").glob("*/*")] == [0]
        descriptions = list(describe(tmp_path / "photos", **settings))
    assert len(requests) == 10
    assert [description.problem for description in descriptions] == [""] * 10 + ["not a photo"]
    assert not list((tmp_path / "cache").iterdir())


def test_the_command_writes_graphs_that_an_audit_reads(tmp_path):
    for name in ("ann/1.png", "ann/2.png", "bo/1.png", "bo/2.png"):
        save_image(tmp_path / "people" / name, WOMAN[len(name) :, int(name[-5]) :])
    file = tmp_path / "graphs.jsonl"
    with run_mock_server(build_graph_json("red shirt")) as (settings, _):
        options = ["--url", settings["url"], "--style", "graph", "--out", file, "--json"]
        command = [sys.executable, "-m", "passerby", "describe", tmp_path / "people", *options]
        stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert stdout == file.read_text()
    assert [(record.sample.identity, get_attribute_names(record.graph)) for record in read_graphs(file)] == [
        (identity, ["red shirt"]) for identity in ("ann", "ann", "bo", "bo")
    ]


def test_the_cache_key_of_a_question_does_not_depend_on_its_class_name():
    assert (
        repr(MultipleChoiceQuestion("Hat?", ("yes", "no"))) == "Question(text='Hat?', options=('yes', 'no'))"
    )


def test_the_calls_to_vllm_match_the_signatures_in_its_wheel():
    """vLLM cannot be imported beside our PyTorch, so its source is read."""
    wheel = os.environ.get("PASSERBY_VLLM_WHEEL")
    if not wheel:
        pytest.skip("PASSERBY_VLLM_WHEEL is not set")

    def get_parameter_names(file, name, method=None):
        """Return the parameters of `method` of the class `name` in `file`, or the class's fields."""
        source = ast.parse(zipfile.ZipFile(wheel).read(f"vllm/{file}.py"))
        (body,) = (node.body for node in source.body if isinstance(node, ast.ClassDef) and node.name == name)
        if not method:
            return {node.target.id for node in body if isinstance(node, ast.AnnAssign)}
        (function,) = (node for node in body if getattr(node, "name", "") == method)
        return {argument.arg for argument in function.args.args + function.args.kwonlyargs}

    signatures = {
        "LLM": get_parameter_names("entrypoints/llm", "LLM", "__init__")
        | get_parameter_names("engine/arg_utils", "EngineArgs"),
        "chat": get_parameter_names("entrypoints/llm", "LLM", "chat"),
        "SamplingParams": get_parameter_names("sampling_params", "SamplingParams"),
        "StructuredOutputsParams": get_parameter_names("sampling_params", "StructuredOutputsParams"),
    }
    keywords_by_function = {}
    for call in ast.walk(ast.parse(Path(vllm_engine.__file__).read_text())):
        if isinstance(call, ast.Call) and call.keywords:
            function_name = getattr(call.func, "id", None) or call.func.attr
            keywords_by_function[function_name] = {keyword.arg for keyword in call.keywords}
    for name, parameters in signatures.items():
        assert keywords_by_function[name] <= parameters, name
    assert "outputs" in get_parameter_names("outputs", "RequestOutput", "__init__")
    assert {"text", "finish_reason"} <= get_parameter_names("outputs", "CompletionOutput")
