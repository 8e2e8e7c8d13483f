"""Converts an encoder for OpenVINO from PyTorch, as its makers advise. Usage: export_encoder.py HUB_ID PEERS.

Unlike its neighbours it needs a Python with torch, transformers and openvino.
"""

import sys
from pathlib import Path

import openvino
import torch
import transformers


class States(torch.nn.Module):
    def __init__(self, hub_id: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(hub_id, dtype=torch.float32)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def main(hub_id: str, peers: str) -> None:
    # With padding, and longer than any window, so that the trace leaves out no mask.
    mask = (torch.arange(200) < torch.tensor([[200], [9]])).long()
    example = {"input_ids": torch.full_like(mask, 100), "attention_mask": mask}
    model = openvino.convert_model(States(hub_id).eval(), example_input=example)
    openvino.save_model(model, Path(peers, f"{Path(hub_id).name}.xml"), compress_to_fp16=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
