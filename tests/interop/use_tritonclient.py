"""Run by test_triton.py in tritonclient's own environment. Prints what it saw, as JSON."""

import json
import sys

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException


def tensor(name, *values):
    is_text = isinstance(values[0], str)
    array = np.array([value.encode() for value in values], object) if is_text else np.array(values)
    return triton.InferInput(name, array.shape, "BYTES" if is_text else "BOOL").set_data_from_numpy(array)


def value(result, name):
    array = result.as_numpy(name)
    if array is None:
        return None
    return array[0].decode() if array.dtype == object else array[0].item()


def error_of(attempt):
    try:
        attempt()
    except InferenceServerException as error:
        return str(error)
    return None


def stream(client, requests):
    responses, errors = {}, []

    def receive(result, error):
        if error:
            errors.append(error.message())
            return
        response = result.get_response()
        is_final = response.parameters["triton_final_response"].bool_param
        part = [value(result, "text_output"), value(result, "finish_reason"), is_final]
        responses.setdefault(response.id, []).append(part)

    client.start_stream(receive)
    for request_id, inputs in requests.items():
        client.async_stream_infer("smollm", inputs, request_id=request_id, enable_empty_final_response=True)
    client.stop_stream()  # half-closes at once, and waits
    return {"responses": responses, "errors": errors}


def further_outputs(client, inputs):
    """The values in each response of a stream that asks for all of them, and has a priority and a timeout."""
    names = ("finish_reason", "cumulative_logprob", "logprobs", "num_input_tokens", "num_output_tokens")
    results = []
    client.start_stream(lambda result, error: results.append(result or error))
    switches = [tensor(f"return_{name}", True) for name in names]
    client.async_stream_infer("smollm", [*inputs, *switches], priority=1, timeout=600_000_000)
    client.stop_stream()
    return [{name: value(result, name) for name in ("text_output", *names)} for result in results]


def main(address, prompt, settings, texts):
    def inputs(streams, **more):
        sampling = tensor("sampling_parameters", json.dumps(settings | more))
        return [tensor("text_input", prompt), tensor("stream", streams), sampling]

    client = triton.InferenceServerClient(address)

    def state():
        return {
            "live": client.is_server_live(),
            "ready": [client.is_server_ready(), client.is_model_ready("smollm")],
            "index": client.get_model_repository_index(as_json=True)["models"],
        }

    seen = {"before": state(), "server": client.get_server_metadata(as_json=True)}
    seen["override"] = error_of(lambda: client.load_model("smollm", config="{}"))
    for model in ("smollm", "minilm"):
        client.load_model(model)
    seen["loaded"] = state()
    seen["metadata"] = client.get_model_metadata("minilm", as_json=True)
    seen["config"] = client.get_model_config("smollm", "1", as_json=True)["config"]
    requests = {"a": inputs(True), "bad": inputs(True, best_of=3), "b": inputs(True, seed=1)}
    seen["stream"] = stream(client, requests)
    seen["whole"] = value(client.infer("smollm", inputs(False)), "text_output")
    seen["vectors"] = client.infer("minilm", [tensor("text_input", *texts)]).as_numpy("embedding").tolist()
    seen["statistics"] = client.get_inference_statistics("smollm", as_json=True)["model_stats"]
    seen["further"] = further_outputs(client, inputs(True, logprobs=2))
    seen["late"] = error_of(lambda: client.infer("smollm", inputs(False), timeout=1))
    asked = [tensor("embedding_request", json.dumps({"input": texts[0], "pooling_params": {}}))]
    seen["json_vector"] = json.loads(value(client.infer("minilm", asked, priority=2), "text_output"))
    for model in ("smollm", "minilm"):
        client.unload_model(model)
    seen["after"] = state()
    seen["unloaded"] = [
        error_of(lambda: client.infer("smollm", inputs(False))),
        error_of(lambda: client.get_model_metadata("smollm")),
    ]
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
