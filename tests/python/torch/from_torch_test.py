"""Models made of modules, against the modules."""

import contextlib
import copy
import io
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import tensortally as tly
import torch
import torchvision
from torch import nn
from torch.nn.functional import cross_entropy, dropout


class Network(nn.Module):
    """With constants, a layer used twice, one never used, and a second output."""

    def __init__(self, rate=0.0):
        super().__init__()
        self.rate = rate
        self.register_buffer("mean", torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1))
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.twice = self.again = nn.Conv2d(4, 4, 1)
        self.norm, self.spare, self.fc = nn.BatchNorm2d(4), nn.Linear(2, 2), nn.Linear(144, 3)

    def forward(self, images):
        maps = self.norm(self.again(self.twice(self.stem(images - self.mean)).relu()))
        return self.fc(dropout(maps.flatten(1), self.rate, self.training)), maps


class Moody(nn.Conv2d):
    def forward(self, images):
        return super().forward(images) + float(self.training)


def as_tensors(model):
    return {name: torch.from_numpy(array) for name, array in model.state_dict().items()}


class FromTorch(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        self.enterContext(contextlib.redirect_stderr(io.StringIO()))
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", UserWarning)
        torch.manual_seed(0)
        self.images, self.labels = torch.rand(6, 3, 8, 8), torch.arange(6) % 3

    def assert_steps_agree(self, module, images, steps=2, tolerance=1e-5):
        model = tly.from_torch(module, images[:1], optimizer="momentum lr=0.01")
        trained = copy.deepcopy(module)
        optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9)
        for _ in range(steps):
            optimizer.zero_grad()
            scores = module(images)
            loss = cross_entropy(scores[0] if isinstance(scores, tuple) else scores, self.labels)
            loss.backward()
            optimizer.step()
            self.assertAlmostEqual(model.step(images, self.labels), loss.item(), delta=tolerance)
        trained.load_state_dict(as_tensors(model))
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                found = trained.state_dict()[name]
                torch.testing.assert_close(found, tensor, atol=tolerance, rtol=0, msg=name)
        return model

    def test_steps_are_pytorchs_and_the_weights_go_back(self):
        self.assert_steps_agree(Network(), self.images)
        self.assert_steps_agree(nn.Linear(4, 3), torch.rand(6, 4))
        resnet = torchvision.models.resnet18(num_classes=3)
        self.assert_steps_agree(resnet, torch.rand(6, 3, 64, 64), steps=1, tolerance=1e-3)

    def test_frozen_parameters_stay(self):
        module = Network()
        module.stem.requires_grad_(False).eval()
        before = module.stem[0].weight.numpy().copy()
        model = self.assert_steps_agree(module, self.images)
        np.testing.assert_array_equal(model.state_dict()["stem.0.weight"], before)
        with self.assertWarnsRegex(UserWarning, "stem.1 is frozen, so it trains by its running"):
            tly.from_torch(module.train(), self.images)

    def test_the_module_is_left_as_it_was(self):
        for module in (Network(0.5), Network(0.5).eval()):
            before, generator = copy.deepcopy(module), torch.get_rng_state()
            model = tly.from_torch(module, self.images)
            torch.testing.assert_close(module.state_dict(), before.state_dict(), atol=0, rtol=0)
            self.assertEqual(*([part.training for part in m.modules()] for m in (module, before)))
            self.assertTrue(torch.equal(generator, torch.get_rng_state()))
            kinds = [layer["kind"] for layer in model.plan()["layers"]]
            self.assertEqual((kinds.count("batchnorm"), kinds.count("dropout")), (2, 1))

    def test_a_modules_state_loads(self):
        model, other = tly.from_torch(Network(), self.images), Network()
        other(self.images)
        model.load_state_dict(other.state_dict())
        expected = other.eval()(self.images.requires_grad_())[0].detach()
        np.testing.assert_allclose(model.predict(self.images), expected.numpy(), atol=1e-5)
        self.assertRaisesRegex(tly.Error, "fc.bias", model.load_state_dict, {"fc.weight": expected})

    def test_a_new_head_outlasts_fits_and_saving(self):
        for index in range(8):
            path = Path("pictures", "ab"[index % 2], f"{index}.ppm")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"P6 8 8 255\n" + bytes([200 * (index % 2) + index] * 192))
        for head, name in (("replace", "fc.weight"), ("add", "head.weight")):
            model = tly.from_torch(Network(), self.images, head=head, batch=4)
            model.fit("pictures", epochs=2)
            trained = model.state_dict()
            self.assertEqual(len(trained[name]), 2)
            model.fit("pictures", steps=0)
            np.testing.assert_array_equal(model.state_dict()[name], trained[name])
            model.save("trained.safetensors")
            self.assertIn(b"class_names", Path("trained.safetensors").read_bytes())
            again = tly.Model(model.path, "trained.safetensors")
            np.testing.assert_array_equal(again.predict(self.images), model.predict(self.images))
            self.assertEqual(again.plan()["parameters"], model.plan()["parameters"])

    def test_what_cannot_be_imported_is_refused(self):
        for module, message in [
            (Moody(3, 3, 8), "differs from the module's"),
            (nn.Linear(5, 2), "PyTorch cannot export Linear"),
            (nn.Sequential(nn.Flatten(2), nn.GRU(64, 2, batch_first=True)), "not supported"),
        ]:
            self.assertRaisesRegex(tly.Error, message, tly.from_torch, module, self.images)
