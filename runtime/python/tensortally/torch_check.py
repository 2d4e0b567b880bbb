"""One training step of a module, to hold an imported model to."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor
from torch.nn import functional

from .library import Error
from .tensors import tensors_in

TOLERANCE = 1e-3  # of a tensor's length
NUDGE = 1e-5  # more than any kernel's rounding, and far less than any fault
RATE = 2.0**16  # so large that the weights after a step hold the gradient to full precision
DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, torch.dropout)

Results = dict[str, Tensor]  # "loss", a parameter's gradient, or a buffer's new value


class WithoutDropout(torch.overrides.TorchFunctionMode):
    """Replaces each random mask by its mean, since two runtimes never draw alike."""

    noise: Tensor | None = None

    def __torch_function__(self, function: Any, _: Any, args: Any = (), keys: Any = None) -> Any:
        name, keys = getattr(function, "__name__", ""), keys or {}
        if function in DROPOUTS or name in ("dropout_", "bernoulli"):
            return args[0]
        if name == "bernoulli_":
            return args[0].fill_(args[1] if len(args) > 1 else keys.get("p", 0.5))
        if name in ("lt", "__lt__") and self.noise is not None and args[0] is self.noise:
            return torch.zeros_like(self.noise) + args[1]
        result = function(*args, **keys)
        if name in ("rand", "rand_like"):
            self.noise = result
        return result


def copy_with_hooks(module: torch.nn.Module) -> torch.nn.Module:
    """A plain copy would lose the hooks on parameters, which may change their gradients."""
    twin = copy.deepcopy(module)
    for original, parameter in zip(module.parameters(), twin.parameters(), strict=True):
        if parameter.requires_grad:
            for hook in (original._backward_hooks or {}).values():
                parameter.register_hook(hook)  # type: ignore[no-untyped-call]
            for hook in (original._post_accumulate_grad_hooks or {}).values():
                parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]
    return twin


class Trial(NamedTuple):
    """The loss is half the squared error of a random sum of the outputs, which suits any module."""

    images: Tensor
    projection: Tensor
    targets: Tensor

    def step(self, module: torch.nn.Module, nudge: float = 0) -> Results:
        """Leaves the module alone. A nudge moves each weight and pixel by about that share."""
        twin, images = copy_with_hooks(module), self.images.clone()
        noise = torch.Generator().manual_seed(1)
        for tensor in (images, *twin.parameters()):
            if nudge and tensor.is_floating_point():
                tensor.data *= 1 + nudge * torch.randn(tensor.shape, generator=noise)
        with WithoutDropout():
            output = tensors_in([twin(images)])[0]
        errors = output.reshape(len(images), -1) @ self.projection - self.targets
        loss = errors.square().mean() / 2
        if loss.requires_grad:
            torch.autograd.backward(loss)
        gradients = {name: each.grad for name, each in twin.named_parameters()}
        learned = {name: each for name, each in gradients.items() if each is not None}
        before = dict(module.named_buffers())
        return {"loss": loss.detach(), **learned} | {
            name: each
            for name, each in twin.named_buffers()
            if not name.endswith("num_batches_tracked") and not torch.equal(each, before[name])
        }

    def add_loss(self, model: onnx.ModelProto) -> None:
        """Makes the file compute the sum, without dropout."""
        graph, node = model.graph, onnx.helper.make_node
        graph.initializer.append(onnx.numpy_helper.from_array(self.projection.numpy(), "/weights"))
        graph.node.append(node("Flatten", [graph.output[0].name], ["/flat"]))
        graph.node.append(node("MatMul", ["/flat", "/weights"], ["/sum"], "/checked sum/MatMul"))
        graph.output[0].name = "/sum"
        onnx.helper.set_model_props(model, {"from_torch": "check"})

    def compare(self, module: torch.nn.Module, wanted: Results, found: Results) -> None:
        """Deep networks magnify rounding, so PyTorch itself is asked how much this one does."""
        largest = max(float(each.norm()) for name, each in wanted.items() if name != "loss")
        nudged: list[Results] = []
        for name, tensor in wanted.items():
            error = float((found[name] - tensor).norm())
            allowed = TOLERANCE * float(tensor.norm()) + 1e-6 * largest
            if error <= allowed:
                continue
            nudged = nudged or [self.step(module, NUDGE), self.step(module, -NUDGE)]
            if not error <= allowed + 4 * sum(float((run[name] - tensor).norm()) for run in nudged):
                share = error / max(float(tensor.norm()), float(found[name].norm()))
                raise differs(name, f"is {share:.1%} away from PyTorch's")


def differs(name: str, how: str) -> Error:
    return Error(
        f"the imported model would not train as the module does: in one step, {name} {how}"
    )


def make_trial(example: Tensor, output: Tensor) -> Trial:
    """Blank or equal images would prove little, and a batch norm needs values to average."""
    count = 4 if example[0].numel() <= 1 << 16 else 2
    images = example.repeat(count // 2, *[1] * (example.dim() - 1))
    for index, image in enumerate(images):
        image += torch.rand_like(image) * (float(example.std()) or 1) * (index + 1) / 4
    projection = torch.randn(output[0].numel(), 1) / output[0].numel() ** 0.5
    targets = torch.linspace(-1, 2, count)[:, None] * (1 + output.abs().max())
    return Trial(images, projection, targets)


def vary(state: Mapping[str, Tensor]) -> None:
    """Weights that start equal or at zero would hide a mix-up, or all the gradients behind them."""
    for tensor in state.values():
        noise = 0.05 * torch.randn_like(tensor)
        tensor.data += noise * tensor.data if tensor.any() else noise
