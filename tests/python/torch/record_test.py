"""Recordings, against PyTorch's profiler and what is known of small networks."""

import contextlib
import copy
import inspect
import json
import os
import tempfile
import unittest
import warnings
from pathlib import Path

import tensortally as tly
import torch
import torchvision
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint


def small():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(144, 5)), (6, 3, 8, 8)


def resnet():
    return torchvision.models.resnet18(num_classes=5), (8, 3, 128, 128)


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    return nn.Sequential(encoder, nn.Flatten(), nn.Linear(96 * 64, 5)), (8, 96, 64)


class Doubler(nn.Module):
    def forward(self, values):
        return values * 2


def train(module, optimizer, shape, steps=2):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy(module(torch.randn(shape)), torch.arange(shape[0]) % 5)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return losses


def here(lines_on=0):
    return f"record_test.py:{inspect.currentframe().f_back.f_lineno + lines_on}"


def peak_without_scratch(profile):
    """The profiler's peak, less the blocks that an innermost call both makes and frees."""
    events = json.loads(Path(profile).read_text())["traceEvents"]
    calls = [e for e in events if e.get("cat") == "cpu_op" and e["name"].startswith("aten::")]
    ends = [(e["ts"], e["ts"] + e["dur"]) for e in calls]
    changes, live = [], {}
    for event in sorted((e for e in events if e["name"] == "[memory]"), key=lambda e: e["ts"]):
        size, address = event["args"]["Bytes"], event["args"]["Addr"]
        if size > 0:
            live[address] = event["ts"], size
        elif address in live:
            made, _ = live.pop(address)
            if not any(first <= made and event["ts"] <= last for first, last in ends):
                changes += [(made, -size), (event["ts"], size)]
    total = peak = 0
    for _, size in sorted([*changes, *live.values()]):
        total += size
        peak = max(peak, total)
    return peak


class Recording(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        self.module, self.shape = small()
        self.optimizer = torch.optim.Adam(self.module.parameters())
        self.images, self.labels = torch.randn(self.shape), torch.arange(6) % 5

    def record(self):
        return tly.record("run.jsonl", self.module, self.optimizer)

    def loss(self):
        return cross_entropy(self.module(self.images), self.labels)

    def update(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def allocations(self, step=1):
        events = map(json.loads, Path("run.jsonl").read_text().splitlines())
        return {e["name"]: e for e in events if e["event"] == "alloc" and e["step"] <= step}

    def assert_leak(self, *words):
        trace = tly.Trace("run.jsonl")
        leaks = trace.summary()["leaks"]
        self.assertTrue(any(all(word in leak for word in words) for leak in leaks), (words, leaks))
        self.assertFalse(trace.check()["ok"])


class Tensors(Recording):
    def test_each_has_its_module_shape_category_and_phase(self):
        with self.record() as trace:
            for _ in range(3):
                self.update(self.loss())
        made = self.allocations()
        for name, *expected in [
            ("0", "0", [6, 4, 6, 6], "activation", "forward", "1"),
            ("2", "2", [6, 4, 6, 6], "activation", "forward", "2"),
            ("3", "3", [6, 4, 6, 6], "activation", "forward", "5"),
            ("0.grad", "1", [6, 4, 6, 6], "gradient", "backward", None),
            ("0.weight", "0", [4, 3, 3, 3], "weight", "setup", None),
            ("1.running_var", "1", [4], "weight", "setup", None),
            ("0.weight.grad", "0", [4, 3, 3, 3], "weight_gradient", "backward", None),
            ("5.weight.exp_avg", "optimizer", [5, 144], "optimizer", "update", None),
        ]:
            keys = ("op", "shape", "category", "phase", "kept_for")
            self.assertEqual([made[name].get(key) for key in keys], expected, name)
        self.assertNotIn("4", made)  # flattening gives a view
        self.assertLessEqual(self.module.state_dict().keys(), made.keys())
        self.assertIn(
            "kept for 1's backward step (NativeBatchNormBackward0)", trace.why("0")["why"]
        )
        self.assertEqual(trace.why("aten::convolution")["lives"][0]["buffer"]["name"], "0")
        summary = trace.summary()
        self.assertEqual((summary["steps"], summary["leaks"]), (3, []))
        self.assertFalse(summary["growth"]["grows"])
        self.assertIn("scratch", summary["notes"][0])
        self.assertTrue(trace.check()["ok"])
        self.assertIn("NativeBatchNormBackward0", trace._repr_html_())

    def test_the_peak_is_the_profilers(self):
        for make in (resnet, transformer):
            with torch.profiler.profile(profile_memory=True) as profiler:
                module, shape = make()
                train(module, torch.optim.Adam(module.parameters()), shape)
            profiler.export_chrome_trace(f"{make.__name__}.json")
            module, shape = make()
            optimizer = torch.optim.Adam(module.parameters())
            with tly.record("run.jsonl", module, optimizer) as trace:
                train(module, optimizer, shape)
            ratio = trace.summary()["tensor_peak_bytes"] / peak_without_scratch(
                f"{make.__name__}.json"
            )
            self.assertAlmostEqual(ratio, 1, delta=0.05, msg=make.__name__)

    def test_no_result_changes(self):
        for make in (small, transformer):
            results = []
            for is_recorded in (False, True):
                torch.manual_seed(0)
                module, shape = make()
                optimizer = torch.optim.AdamW(module.parameters())
                recording = tly.record("run.jsonl", module, optimizer)
                with recording if is_recorded else contextlib.nullcontext():
                    results.append([train(module, optimizer, shape), module.state_dict()])
            torch.testing.assert_close(*results, rtol=0, atol=0)

    def test_pytorchs_check_of_work_in_place_stays(self):
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace"), self.record():
            self.module(self.images).exp().add_(1).sum().backward()
        self.assertFalse(torch.nn.modules.module._has_any_global_hook())

    def test_fake_tensors_give_the_real_peak(self):
        peaks = []
        for mode in (contextlib.nullcontext(), FakeTensorMode()):
            with mode:
                module, shape = resnet()
                optimizer = torch.optim.Adam(module.parameters())
                with tly.record("run.jsonl", module, optimizer) as trace:
                    train(module, optimizer, shape)
            peaks.append(trace.summary()["tensor_peak_bytes"])
        self.assertAlmostEqual(peaks[1] / peaks[0], 1, delta=0.01)

    def test_fake_tensors_may_exceed_any_memory(self):
        with FakeTensorMode():
            module = nn.Linear(1 << 20, 1 << 20, bias=False)
            with tly.record("run.jsonl", module) as trace:
                module(torch.ones(1, 1 << 20)).sum().backward()
        self.assertEqual(trace.summary()["peak_by_category"]["weight_gradient"], 4 << 40)

    def test_a_refusal_is_the_headline(self):
        module = nn.Sequential(nn.Upsample(scale_factor=1 << 24))
        with self.assertRaises(RuntimeError), tly.record("run.jsonl", module):
            module(torch.ones(1, 1, 8, 8))
        summary = tly.Trace("run.jsonl").summary()
        self.assertEqual(summary["last_refused"]["bytes"], 256 << 48)
        self.assertTrue(summary.text().startswith("Out of memory: 0 was refused"))

    def test_a_closure_keeps_its_phases(self):
        with self.record():
            self.optimizer.step(lambda: self.loss().backward())
        made = self.allocations()
        phases = [made[name]["phase"] for name in ("0", "0.grad", "0.bias.exp_avg")]
        self.assertEqual(phases, ["forward", "backward", "update"])

    def test_a_checkpoint_recomputes(self):
        for reentrant in (False, True):
            with self.record() as trace:
                images = self.images.requires_grad_()
                self.update(checkpoint(self.module, images, use_reentrant=reentrant).sum())
            phases = [life["made"]["phase"] for life in trace.why("0")["lives"]]
            self.assertEqual(phases, ["forward", "recompute"])
            self.assertEqual(trace.summary()["leaks"], [])

    def test_unusual_tensors_and_modules(self):
        table = nn.Embedding(9, 4, sparse=True)
        module = nn.Sequential(table, nn.LazyLinear(4), nn.LSTM(4, 4))
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        with tly.record("run.jsonl", module, optimizer) as trace:
            for _ in range(2):
                optimizer.zero_grad()
                module(torch.tensor([[1, 2], [3, 4]]))[0].sum().backward()
                torch.add(torch.ones(50), 1, out=torch.empty(0))
                optimizer.step()
            with torch.inference_mode():
                copy.deepcopy(module)(torch.tensor([[1]]))
        made = self.allocations()
        self.assertEqual(made["1.weight"]["category"], "weight")
        self.assertEqual(made["0.weight.grad"]["category"], "weight_gradient")
        self.assertIn(200, [each["bytes"] for each in made.values() if each["op"] == "aten::add"])
        self.assertTrue(trace.check()["ok"])

    def test_without_an_optimizer_each_call_is_a_step(self):
        with tly.record("run.jsonl", self.module.eval()) as trace, torch.no_grad():
            for _ in range(3):
                self.module(self.images)
        self.assertEqual(trace.summary()["steps"], 3)
        self.assertTrue(trace.check()["ok"])

    def test_a_compiled_module_is_compiled_again_afterwards(self):
        graphs = []
        module = torch.compile(Doubler(), backend=lambda graph, _: graphs.append(graph) or graph)
        with tly.record("run.jsonl", module):
            module(self.images)
        self.assertEqual(self.allocations()["_orig_mod"]["shape"], list(self.shape))
        module(self.images)
        self.assertEqual(len(graphs), 1)

    def test_what_was_compiled_is_said_first(self):
        in_place = copy.deepcopy(self.module)
        in_place.compile()
        for run in (torch.compile(self.module), in_place, torch.compile(lambda x: self.module(x))):
            with tly.record("run.jsonl") as trace:
                run(self.images)
            self.assertIn("compile", trace.summary().text().splitlines()[0])

    def test_control_flow_operators_give_their_gradients(self):
        layer = nn.Linear(4, 4)

        def branch(x):
            return torch.cond(x.sum() > 0, lambda x: layer(x).sin(), lambda x: x.cos(), (x,))

        def repeat(x):
            body = lambda count, x: (count + 1, layer(x))
            return torch.while_loop(lambda count, _: count < 2, body, (torch.tensor(0), x))[1]

        x = torch.ones(2, 4)
        for run, plain in ((branch, layer(x).sin()), (repeat, layer(layer(x)))):
            with tly.record("run.jsonl"):
                found = torch.autograd.grad(run(x).sum(), layer.weight)
            torch.testing.assert_close(found, torch.autograd.grad(plain.sum(), layer.weight))

    def test_a_gradient_that_would_be_lost_is_refused(self):
        query, bias = torch.randn(1, 1, 16, 16, requires_grad=True), torch.randn(16)

        def attend():
            add_bias = lambda score, batch, head, row, column: score + bias[column]
            return torch.autograd.grad(flex_attention(query, query, query, add_bias).sum(), query)

        with tly.record("run.jsonl"):
            found = attend()
        plain = nn.functional.scaled_dot_product_attention(query, query, query, bias[None])
        torch.testing.assert_close(found, torch.autograd.grad(plain.sum(), query))
        bias.requires_grad_()
        with self.assertRaisesRegex(tly.Error, "flex_attention"), tly.record("run.jsonl"):
            attend()

    def test_modules_and_optimizers_are_found(self):
        self.update(self.loss())
        peaks = []
        for given in ((self.module, self.optimizer), ()):
            with tly.record("run.jsonl", *given) as trace:
                self.update(self.loss() + self.loss())
            peaks.append(trace.summary()["tensor_peak_bytes"])
            self.assertLessEqual({"0", "0.weight", "5.bias.exp_avg"}, self.allocations().keys())
        self.assertEqual(*peaks)

    def test_a_second_model_is_named_after_its_variable_and_may_die(self):
        teacher = copy.deepcopy(self.module).requires_grad_(False)
        with self.record() as trace:
            self.update((self.module(self.images) * teacher(self.images)).sum())
            del teacher
        self.assertEqual(self.allocations()["teacher.0.weight"]["category"], "weight")
        self.assertRegex(Path(trace).read_text(), r'"free","id":\d+,"name":"teacher.0.weight"')

    def test_optimizers_in_a_row_make_one_step(self):
        optimizers = [torch.optim.Adam([each]) for each in self.module.parameters()]
        with tly.record("run.jsonl") as trace:
            for _ in range(3):
                self.loss().backward()
                for each in optimizers:
                    each.step()
        self.assertEqual(trace.summary()["steps"], 3)

    def test_a_forked_loader_writes_nothing(self):
        data = torch.utils.data.TensorDataset(self.images, self.labels)
        with self.record() as trace:
            for images, labels in torch.utils.data.DataLoader(data, 3, num_workers=1):
                self.update(cross_entropy(self.module(images), labels))
        self.assertEqual(self.allocations()["input"]["category"], "input")
        self.assertEqual((trace.summary()["steps"], trace.check()["ok"]), (2, True))

    def test_a_path_that_cannot_be_written(self):
        with self.assertRaisesRegex(tly.Error, "cannot write"), tly.record(os.curdir, self.module):
            pass


class Leaks(Recording):
    def test_a_list_of_losses(self):
        history = []
        with self.assertWarnsRegex(UserWarning, "kept with its graph"), self.record():
            for _ in range(2):
                loss, made = cross_entropy(self.module(self.images), self.labels), here()
                self.update(loss)
                history.append(loss)
                kept = here(-1)
        self.assert_leak(made, f"`history` ({Path(__file__).parent}/{kept})")

    def test_a_running_total(self):
        for in_place in (False, True):
            total = 0
            with self.record():
                for _ in range(3):
                    loss = self.loss()
                    self.update(loss)
                    if in_place:
                        total += loss
                    else:
                        total = total + loss
            self.assert_leak(here(-3 if in_place else -1), "`total`")

    def test_evaluation_with_gradients(self):
        with self.record():
            self.update(self.loss())
            self.module.eval()
            self.module(self.images).argmax(1)
        self.assert_leak(here(-1), "no_grad")

    def test_sound_loops_have_none(self):
        with self.record() as trace:
            for step in range(4):
                self.module.train()
                if step == 0:
                    seldom = self.module(self.images).sum()
                    seldom.backward()
                self.loss().backward()  # gradients that add up, and a loss of two passes
                loss = self.loss() + self.loss()
                self.update(loss)
                scaled = loss * len(self.labels)
                scaled.item()
                with torch.no_grad():
                    self.module.eval()(self.images)
        self.assertEqual(trace.check()["faults"], [])
