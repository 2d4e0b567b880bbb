"""Writes CUDA memory snapshots as PyTorch does, into the folder that is named."""

import os
import pickle
import random
import sys

TORCH = "/env/lib/python3.12/site-packages/torch/"
MIB = 1 << 20


def python(file, line, name):
    return {"name": name, "filename": file, "line": line}


def native(name):
    return {"name": name, "filename": "??", "line": 0}


def operator(name):
    return [native("torch::unwind::unwind()"), native(f"at::_ops::{name}::call(at::Tensor const&)")]


CALL = python(TORCH + "nn/modules/module.py", 1790, "_call_impl")
MODEL = [CALL, python("train.py", 30, "<module>")]
BLOCK = [CALL, python("net/model.py", 50, "forward"), *MODEL]
LINEAR = [python(TORCH + "nn/modules/linear.py", 134, "forward"), CALL]
STACKS = {
    "load": [*operator("to_device"), python("train.py", 29, "<module>")],
    "linear": [*operator("addmm"), *LINEAR, python("net/model.py", 11, "forward"), *BLOCK],
    "softmax": [*operator("exp"), python("net/model.py", 12, "forward"), *BLOCK],
    "backward": [*operator("mm"), native("torch::autograd::generated::AddmmBackward0::apply()")],
    "step": [python(TORCH + "optim/adam.py", 9, "step"), python("train.py", 33, "<module>")],
    "zero": [python(TORCH + "optim/sgd.py", 7, "zero_grad"), python("train.py", 34, "<module>")],
    "none": [],
}


class Device:
    """A caching allocator that gives each block a segment of its own."""

    time_us = 1_700_000_000_000_000

    def __init__(self, index=0):
        self.index, self.events, self.live, self.spare = index, [], {}, {}
        self.top, self.allocated, self.peak = 0x7F00_0000_0000, 0, 0

    def log(self, action, size, stack, **more):
        Device.time_us += 10
        event = {"action": action, **more, "size": size, "stream": 0, "time_us": Device.time_us}
        self.events.append({**event, "compile_context": "N/A", "frames": list(STACKS[stack])})

    def alloc(self, size, stack):
        if self.spare.get(size):
            address = self.spare[size].pop()
        else:
            address, self.top = self.top, self.top + size
            self.log("segment_alloc", size, stack, addr=address)
        self.live[address] = size
        self.allocated += size
        self.peak = max(self.peak, self.allocated)
        self.log("alloc", size, stack, addr=address)
        return address

    def free(self, address, stack="none"):
        size = self.live.pop(address)
        self.allocated -= size
        self.spare.setdefault(size, []).append(address)
        self.log("free_requested", size, stack, addr=address)
        self.log("free_completed", size, stack, addr=address)

    def segments(self):
        blocks = [(address, size, "active_allocated") for address, size in self.live.items()]
        blocks += [(each, size, "inactive") for size, spare in self.spare.items() for each in spare]
        return [
            {"device": self.index, "address": address, "total_size": size, "segment_pool_id": (0, 0),
             "is_expandable": False, "blocks": [
                 {"address": address, "size": size, "requested_size": size, "state": state,
                  "frames": []}]}
            for address, size, state in blocks
        ]  # fmt: skip


def train(device, steps, backward="backward", leaks=False):
    """Weights of 4 MiB that are older than the history, with 8 MiB of optimizer state."""
    device.alloc(4 * MIB, "none")
    device.events.clear()
    for step in range(steps):
        batch = device.alloc(MIB, "load")
        hidden = device.alloc(16 * MIB, "linear")
        device.free(device.alloc(3 * MIB, "linear"), "linear")
        scores = device.alloc(32 * MIB, "softmax")
        gradient = device.alloc(16 * MIB, backward)
        weight_gradient = device.alloc(4 * MIB, backward)
        for address in (scores, gradient, hidden) if leaks else (scores, gradient, hidden, batch):
            device.free(address)
        if step == 0:
            device.alloc(8 * MIB, "step")
        device.free(device.alloc(2 * MIB, "step"), "step")
        device.free(weight_gradient, "zero")
    return device


def snapshot(*devices):
    return {
        "segments": [segment for device in devices for segment in device.segments()],
        "device_traces": [device.events for device in devices],
        "allocator_settings": {"max_split_size": -1, "garbage_collection_threshold": 0.0},
        "external_annotations": [{"stage": "START", "name": "Optimizer.step#Adam.step"}],
    }


def true_peak(device):
    """The most that is allocated from the history's start on, by undoing its events."""
    allocated = peak = device.allocated
    for event in reversed(device.events):
        allocated += {"alloc": -1, "free_completed": 1}.get(event["action"], 0) * event["size"]
        peak = max(peak, allocated)
    return peak


def ring(seed):
    """Allocations at random, of which the history keeps only the last."""
    device, draw = Device(), random.Random(seed)
    for _ in range(3000):
        if device.live and draw.random() < 0.48:
            device.free(draw.choice(list(device.live)), draw.choice(list(STACKS)))
        else:
            device.alloc(draw.randrange(1, 50) * 512, draw.choice(list(STACKS)))
    device.events = [event for event in device.events if event["action"] != "free_requested"][-1500:]
    return device


def out_of_memory():
    device = Device()
    for address in [device.alloc(10 * MIB, "linear") for _ in range(10)][::2]:
        device.free(address)
    device.log("oom", 30 * MIB, "softmax", device_free=2 * MIB)
    return device


def expandable():
    """A segment that grows by 600 MiB for a tensor of 100, and then returns 200."""
    device = Device()
    device.log("segment_map", 600 * MIB, "linear", addr=4096)
    device.log("alloc", 100 * MIB, "linear", addr=4096)
    device.log("segment_unmap", 200 * MIB, "none", addr=4096 + 400 * MIB)
    block = {"address": 4096, "size": 100 * MIB, "state": "active_allocated"}
    segment = {"address": 4096, "total_size": 400 * MIB, "is_expandable": True, "blocks": [block]}
    return {"segments": [segment], "device_traces": [device.events]}


class Command:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def examples():
    plain = snapshot(train(Device(), 4))
    requested = train(Device(), 4)
    requested.events = [event for event in requested.events if event["action"] != "free_completed"]
    second = Device(1)
    second.alloc(200 * MIB, "linear")
    old = {"size": 1024, "state": "active_allocated",
           "history": [{"addr": 4096, "real_size": 1000, "frames": STACKS["softmax"]}]}  # fmt: skip
    idle = {"size": 3072, "requested_size": 77, "state": "inactive"}
    circle = []
    circle.append(circle)
    return {
        "train": plain,
        "reordered": {"host_traces": [ring(0).events], **dict(reversed(plain.items()))},
        "windows": snapshot(train(Device(), 4, backward="none")),
        "leak": snapshot(train(Device(), 4, leaks=True)),
        "requested": snapshot(requested),
        "devices": snapshot(train(Device(), 4), second),
        "oom": snapshot(out_of_memory()),
        "expandable": expandable(),
        "long": {"segments": ["x" * (16 * MIB + 1)]},
        "far": {"segments": [{"device": 256}]},
        "old": {"segments": [{"address": 1024, "total_size": 4096, "blocks": [idle, old]}]},
        "code": {"segments": [], "device_traces": [Command()]},
        "other": {"weights": [1, 2]},
        "circle": {"segments": circle},
        "bomb": {"segments": [{"blocks": [old] * 3000}] * 3000},
        "sizeless": {"device_traces": [[{"action": "alloc", "addr": 1}]]},
    }


def main(folder):
    os.chdir(folder)
    for name, value in examples().items():
        with open(f"{name}.pickle", "wb") as file:
            pickle.dump(value, file, protocol=4)
    for protocol in range(2, 6):
        device = ring(protocol)
        with open(f"ring-{protocol}.pickle", "wb") as file:
            pickle.dump(snapshot(device), file, protocol=protocol)
        with open(f"ring-{protocol}.expected", "w") as file:
            file.write(f"[{true_peak(device)},{device.allocated},{device.top - Device().top}]")


if __name__ == "__main__":
    main(sys.argv[1])
