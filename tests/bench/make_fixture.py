"""Trains each .net file for a few steps in PyTorch, and writes the results beside it.

The file holds `pixels` and `labels` for each step, the `losses`, every weight and statistic at the
`start.` and the `end.`, and the `output` of inference on the first batch afterwards. PyTorch works
in double precision, so that any disagreement is not its own rounding.
"""

import sys
from pathlib import Path

import torch
from network import Network
from safetensors.torch import save_file
from torch import Tensor, nn

STEPS = 3


def weights(network: Network, prefix: str) -> dict[str, Tensor]:
    state = network.layers.state_dict()
    return {
        prefix + name: values.float().clone()
        for name, values in state.items()
        if values.is_floating_point() and "share" not in network.lines[name.split(".")[0]].keys
    }


def unsettle_batch_norms(network: Network) -> None:
    """Scales of 1 and means of 0 would hide a missing term."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                values.data += torch.rand_like(values) - 0.5


def write_fixture(model: Path) -> None:
    torch.manual_seed(1)
    network = Network(model)
    unsettle_batch_norms(network)
    tensors = weights(network, "start.")
    optimizer = network.double().optimizer()
    pixels = [network.random_pixels(network.batch) for _ in range(STEPS)]
    labels = [network.random_labels(network.batch) for _ in range(STEPS)]
    images = [network.normalise(batch).double() for batch in pixels]
    losses = [network.train_step(optimizer, *batch) for batch in zip(images, labels, strict=True)]
    tensors |= weights(network, "end.")
    tensors["pixels"] = torch.stack(pixels).permute(0, 1, 3, 4, 2).contiguous()
    tensors["labels"] = torch.stack(labels)
    tensors["losses"] = torch.tensor(losses)
    tensors["output"] = network.eval()(images[0]).detach().float().contiguous()
    save_file(tensors, model.with_suffix(".safetensors"))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        write_fixture(Path(argument))
