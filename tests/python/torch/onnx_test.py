"""A seeded part of tests/onnx/peers.py: ONNX files against ONNX Runtime, with default kernels."""

import contextlib
import io
import logging
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import load_file, save_file
from torch import nn

sys.path.append(str(Path(__file__).resolve().parents[2] / "onnx"))
import peers


class ChannelsLast(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 4, 3), nn.Linear(4 * 6 * 6, peers.CLASSES)

    def forward(self, images):
        return self.fc(self.conv(images).tanh().permute(0, 2, 3, 1).flatten(1))


class AgainstOnnxRuntime(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        self.printed = self.enterContext(contextlib.redirect_stdout(io.StringIO()))
        self.enterContext(warnings.catch_warnings(action="ignore"))
        logging.disable(logging.WARNING)
        self.addCleanup(logging.disable, logging.NOTSET)
        torch.manual_seed(0)

    def test_random_graphs(self):
        self.assertTrue(peers.check_random_graphs(80), self.printed.getvalue())

    def test_networks_predict_and_take_a_step(self):
        for name in ("layers", "oddments", "unet"):
            passed = peers.check_network(name, newer_exporter=name == "unet")
            self.assertTrue(passed, self.printed.getvalue())

    def assert_node_agrees(self, kind, sides, inputs, **keys):
        weights = [
            numpy_helper.from_array(np.asarray(each, "float32"), f"w{index}")
            for index, each in enumerate(inputs)
            if each is not None
        ]
        names = ["" if each is None else f"w{index}" for index, each in enumerate(inputs)]
        graph = helper.make_graph(
            [helper.make_node(kind, ["x", *names], ["y"], **keys)],
            "one node",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", *sides])],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
            weights,
        )
        opset = [helper.make_opsetid("", 18)]
        onnx.save(helper.make_model(graph, opset_imports=opset, ir_version=8), "model.onnx")
        images = torch.randn(2, *sides).view(2, sides[0], -1, sides[-1])
        with self.subTest(kind=kind, **keys):
            self.assertLess(peers.output_error("model.onnx", images), 1e-5)

    def test_forms_that_exporters_seldom_write(self):
        for sides in ([6, 2, 3], [6, 5]):
            self.assert_node_agrees(
                "GroupNormalization", sides, [[2, -3], [0.5, 1]], num_groups=2, epsilon=0.1
            )
        for shape, rule in [([8, 10], "NOTSET"), ([7, 8], "SAME_UPPER"), ([9, 12], "NOTSET")]:
            keys = {"strides": [2, 2], "output_shape": shape, "auto_pad": rule}
            self.assert_node_agrees("ConvTranspose", [2, 4, 5], [torch.randn(2, 3, 3, 3)], **keys)
        keys = {"strides": [3], "output_shape": [14]}
        self.assert_node_agrees("ConvTranspose", [2, 5], [torch.randn(2, 3, 3)], **keys)
        for sides, scales in [([2, 8], [1, 1, 0.5]), ([2, 8, 1], [1, 1, 0.25, 1])]:
            keys = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
            self.assert_node_agrees("Resize", sides, [None, scales], **keys)

    def test_weights_train_and_go_back_as_they_came(self):
        plain_norm = nn.Sequential(
            nn.Conv2d(3, 4, 3),
            nn.BatchNorm2d(4, affine=False),
            nn.Flatten(),
            nn.Linear(4 * 6 * 6, peers.CLASSES),
        )
        images = torch.randn(peers.BATCH, 3, 8, 8)
        for network in (plain_norm, ChannelsLast()):
            self.assertLess(peers.update_errors(network, images)[0], 1e-5)
            path = peers.export(network.eval(), images, dynamo=False, do_constant_folding=False)
            self.assertLess(peers.output_error(path, images), 1e-5)

    def test_an_exported_file_can_normalise_its_own_pixels(self):
        network, images = ChannelsLast(), torch.rand(2, 3, 8, 8)
        peers.export(network, images, dynamo=False)
        peers.tensortally("convert model.onnx --normalize imagenet --normalize-inside -o all.onnx")
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
        wanted = network((images - mean) / std).detach().numpy()
        np.testing.assert_allclose(peers.by_runtime("all.onnx", images)[0], wanted, atol=1e-5)

    def test_an_earlier_release_kept_such_weights_channels_first(self):
        network, images = ChannelsLast(), torch.randn(2, 3, 8, 8)
        peers.export(network, images, dynamo=False)
        state = network.state_dict()
        reordered = state["fc.weight"].view(-1, 36, 4).transpose(1, 2).flatten(1).contiguous()
        lines = (
            "input 8x8x3 name=input\nconv 4 pad=0 name=conv\ntanh name=tanh1\n"
            f"dense {peers.CLASSES} name=fc\nloss softmax name=loss1\nbatch 32 subdivisions=1\n"
        )
        metadata = {"producer": "tensortally", "format_version": "1", "step": "0", "model": lines}
        save_file(state | {"fc.weight": reordered}, "earlier.safetensors", metadata)
        peers.tensortally("convert model.onnx --weights earlier.safetensors -o back.safetensors")
        torch.testing.assert_close(load_file("back.safetensors"), dict(state), atol=0, rtol=0)
