"""Play an exported policy along recorded episodes, with no Offbeat: FILE EPISODES.npz OUTPUT.npz"""

import json
import sys

import numpy as np

sys.modules.update(offbeat=None, torchrl=None, tensordict=None)  # importing one now fails


def load(path):
    if path.endswith(".onnx"):
        sys.modules["torch"] = None
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        stored = session.get_modelmeta().custom_metadata_map
        metadata = {key: json.loads(text) for key, text in stored.items()}
        return lambda inputs: session.run(list(metadata["outputs"]), inputs), metadata

    import torch

    files = {"metadata.json": ""}
    module = torch.export.load(path, extra_files=files).module()

    def call(inputs):
        return [output.numpy() for output in module(*map(torch.from_numpy, inputs.values()))]

    return call, json.loads(files["metadata.json"])


def play(call, inputs, observations, rewards):
    """Its own actions and state are fed back, so an error would build up."""
    given = {name: np.zeros((observations.shape[1], size), "f") for name, size in inputs.items()}
    if "previous_reward" in given:
        given["previous_reward"] += 7  # the first step must ignore it
    for observation, reward in zip(observations, rewards, strict=True):
        action, *state, valid = call(given | {"observation": observation})
        assert valid.all()
        following = {"previous_reward": reward, "state": state and state[0]}
        given = {name: following.get(name) for name in given}
        yield action


if __name__ == "__main__":
    call, metadata = load(sys.argv[1])
    episodes, inputs = np.load(sys.argv[2]), metadata["inputs"]
    batches = {
        str(rows): list(play(call, inputs, *(episodes[key][:, :rows] for key in episodes)))
        for rows in (1, 3)
    }
    np.savez(sys.argv[3], **batches)
    json.dump(metadata, sys.stdout)
