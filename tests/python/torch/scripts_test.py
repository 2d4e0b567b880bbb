"""`python -m tensortally` on scripts that know nothing of it."""

import contextlib
import io
import json
import runpy
import signal
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path
from unittest import mock

import tensortally as tly

PLAIN = """import sys
import torch
from torch import nn
model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 4))
optimizer = torch.optim.Adam(model.parameters(), foreach=True)
for step in range(3):
    optimizer.zero_grad()
    logits = model(torch.randn(1024, 256))
    loss = logits.square().mean()
    loss.backward()
    optimizer.step()
"""
LIGHTNING = """import lightning, torch
from torch import nn
class Coder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(256, 512), nn.ReLU())
        self.decoder = nn.Linear(512, 256)
    def training_step(self, batch, index):
        loss = nn.functional.mse_loss(self.decoder(self.encoder(batch)), batch)
        self.log("loss", loss, on_epoch=True)
        return loss
    def validation_step(self, batch, index):
        self.log("error", nn.functional.mse_loss(self.decoder(self.encoder(batch)), batch))
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
loader = torch.utils.data.DataLoader(torch.randn(320, 256), 64)
lightning.Trainer(max_epochs=2, accelerator="cpu", enable_model_summary=False).fit(Coder(), loader, loader)
"""
TRANSFORMERS = """import torch, transformers
config = transformers.GPT2Config(vocab_size=500, n_positions=32, n_embd=32, n_layer=2, n_head=2)
model = transformers.GPT2LMHeadModel(config)
data = [{"input_ids": row, "labels": row} for row in torch.randint(500, (64, 32))]
options = transformers.TrainingArguments(
    "out", use_cpu=True, per_device_train_batch_size=4, gradient_accumulation_steps=2, report_to=[])
transformers.Trainer(model, options, train_dataset=data).train()
"""


class Scripts(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        self.enterContext(warnings.catch_warnings(action="ignore"))

    def command(self, script, *arguments):
        """Runs in this process, since importing PyTorch takes seconds. Returns the status."""
        Path("train.py").write_text(script)
        self.output = io.StringIO()
        with (
            mock.patch.object(sys, "argv", ["tensortally", *arguments]),
            mock.patch.object(sys, "path", [str(Path.cwd()), *sys.path]),
            contextlib.redirect_stdout(self.output),
            contextlib.redirect_stderr(self.output),
            self.assertRaises(SystemExit) as ending,
        ):
            runpy.run_module("tensortally", run_name="__main__")
        return ending.exception.code

    def events(self, kind):
        events = map(json.loads, Path("run.jsonl").read_text().splitlines())
        return [event for event in events if event["event"] == kind]

    def assert_sound(self, steps, *names):
        trace = tly.Trace("run.jsonl")
        self.assertEqual((trace.summary()["steps"], trace.check()["faults"]), (steps, []))
        made = {event["name"]: event for event in self.events("alloc")}
        self.assertLessEqual(set(names), made.keys())
        self.assertEqual(
            {event["source"].partition(":")[0] for event in made.values()}, {"train.py"}
        )
        return made

    def test_names_lines_and_the_summary(self):
        self.assertEqual(self.command(PLAIN, "--report", "page.html", "train.py"), 0)
        made = self.assert_sound(3)
        for name, *expected in [
            ("0.weight", "weight", "train.py:4", None),
            ("1", "activation", "train.py:8", None),
            ("2", "activation", "train.py:8", "logits"),
            ("0.weight.grad", "weight_gradient", "train.py:8", None),
            ("0.weight.exp_avg", "optimizer", "train.py:11", None),
        ]:
            keys = ("category", "source", "variable")
            self.assertEqual([made[name].get(key) for key in keys], expected, name)
        self.assertEqual([each["name"] for each in self.events("module")], ["Sequential", *"012"])
        self.assertTrue(self.events("optimizer")[0]["foreach"])
        self.assertIn(tly.Trace("run.jsonl").summary().text(), self.output.getvalue())
        self.assertTrue("0.weight.exp_avg" in Path("page.html").read_text())

    def test_arguments_and_statuses_are_the_scripts(self):
        script = PLAIN + "assert __name__ == '__main__'\nsys.exit(len(sys.argv[1:]) + 4)"
        self.assertEqual(self.command(script, "train.py", "--steps", "1", "-o"), 7)
        self.assert_sound(3)
        self.assertEqual(self.command(script, "-m", "train", "--help"), 5)
        self.assertEqual(self.command(script, "--steps", "2", "train.py"), 0)
        self.assert_sound(2)
        self.assertEqual(self.command(PLAIN + "1 / 0", "train.py"), 1)
        self.assertRegex(self.output.getvalue(), r'last\):\n  File ".*train.py", line 12')
        self.assertEqual(self.command(PLAIN + "torch.ones(1 << 56)", "train.py"), 3)
        self.assertEqual(self.events("refused")[0]["source"], "train.py:12")

    def test_nothing_is_lost(self):
        Path("run.jsonl").write_text('{"loss": 1}\n')
        self.assertEqual(self.command(PLAIN, "train.py"), 2)
        self.assertEqual(Path("run.jsonl").read_text(), '{"loss": 1}\n')
        self.assertEqual(self.command(PLAIN, "--overwrite", "-o", "train.py", "train.py"), 2)
        self.assertEqual(self.command(PLAIN, "--overwrite", "train.py"), 0)
        self.assertEqual(self.command(PLAIN, "missing.py"), 2)
        self.assertEqual(self.command("raise SystemExit(9)", "train.py"), 9)
        self.assert_sound(3)

    def test_the_page_is_checked_first_and_can_be_overwritten(self):
        for page in ("missing/page.html", "run.jsonl"):
            self.assertEqual(self.command(PLAIN, "--report", page, "train.py"), 2)
            self.assertFalse(Path("run.jsonl").exists())
        Path("page.html").write_text("mine")
        self.assertEqual(self.command(PLAIN, "--report", "page.html", "--overwrite", "train.py"), 0)
        self.assertTrue("0.weight" in Path("page.html").read_text())

    def test_the_summary_is_shown_though_the_script_closed_its_own_output(self):
        script = PLAIN + "sys.stdout = open('log', 'w')\nsys.stdout.close()"
        self.assertEqual(self.command(script, "train.py"), 0)
        self.assertIn("The trace is in run.jsonl.", self.output.getvalue())

    def test_steps_are_whole_iterations_with_two_optimizers(self):
        script = PLAIN.replace("for step", "other = torch.optim.SGD(model.parameters())\nfor step")
        script += "    other.step()\n    print('iteration', step)\n"
        for options in ([], ["--budget", "1GiB"]):
            self.assertEqual(self.command(script, *options, "--steps", "3", "train.py"), 0)
            self.assertIn("iteration 1", self.output.getvalue())
            self.assertNotIn("iteration 2", self.output.getvalue())

    def test_a_budget_refuses_training_on_another_thread(self):
        script = (
            PLAIN
            + "import threading\nthread = threading.Thread(target=model, args=[torch.ones(256)])\n"
        )
        script += "thread.start()\nthread.join()"
        self.assertEqual(self.command(script, "--budget", "1GiB", "train.py"), 1)
        self.assertIn("tensortally: --budget holds only the main thread", self.output.getvalue())

    def test_steps_stop_a_script_that_catches_everything(self):
        catching = "try: optimizer.step()\n    except: print('caught')"
        script = PLAIN.replace("optimizer.step()", catching) + "print('the end')"
        Path("train.py").write_text(script)
        command = [sys.executable, "-m", "tensortally", "--steps", "1", "train.py"]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        self.assertRegex(output, r"(?s)^caught\n\npeak.*The trace is in run.jsonl.\n$")
        self.assert_sound(2)

    def test_a_kill_in_the_first_step_leaves_its_events(self):
        Path("train.py").write_text(
            PLAIN.replace("loss.backward()", "__import__('os').kill(__import__('os').getpid(), 9)")
        )
        ending = subprocess.run([sys.executable, "-m", "tensortally", "train.py"], check=False)
        self.assertEqual(ending.returncode, -signal.SIGKILL)
        trace = tly.Trace("run.jsonl")
        weights = 4 * (257 * 512 + 513 * 4)
        self.assertEqual(trace.summary()["peak_by_category"]["weight"], weights)
        self.assertEqual(trace.summary()["tensor_peak_bytes"], weights + 4 * 1024 * (256 + 2 * 512))
        self.assertEqual(self.events("op")[-1]["action"], "aten::mean")
        self.assertGreater(
            self.events("pool")[-1]["resident_bytes"], self.events("start")[0]["resident_bytes"]
        )
        self.assertFalse(trace.check()["ok"])

    def test_a_budget_is_held_and_recorded_only_if_asked(self):
        layers = (
            "*(layer for _ in range(8) for layer in (nn.Linear(512, 512), nn.Tanh())), nn.ReLU()"
        )
        script = PLAIN.replace("nn.ReLU()", layers).replace("foreach=True", "foreach=False")
        self.assertEqual(self.command(script, "--budget", "1MiB", "train.py"), 3)
        self.assertRegex(self.output.getvalue(), r"(?s)^  File .*line 4.*\ntensortally: the budget")
        self.assertEqual(self.command(script, "--budget", "1GiB", "--steps", "1", "train.py"), 0)
        self.assertRegex(self.output.getvalue(), r"peaked at [\d.]+ MiB of 1GiB.* added 0.0%")
        self.assertFalse(Path("run.jsonl").exists())
        options = ["--budget", "42MiB", "--steps", "2", "-o", "run.jsonl", "train.py"]
        self.assertEqual(self.command(script, *options), 0, self.output.getvalue())
        self.assert_sound(2)
        self.assertLessEqual(tly.Trace("run.jsonl").summary()["tensor_peak_bytes"], 42 << 20)
        replayed = {each["name"] for each in self.events("alloc") if each["phase"] == "recompute"}
        self.assertTrue(replayed & set(map(str, range(17))), replayed)

    def test_lightning(self):
        self.assertEqual(self.command(LIGHTNING, "train.py"), 0, self.output.getvalue())
        self.assert_sound(10, "encoder.1", "decoder.weight.exp_avg")

    def test_transformers(self):
        self.assertEqual(
            self.command(TRANSFORMERS, "--steps=5", "train.py"), 0, self.output.getvalue()
        )
        self.assert_sound(5, "transformer.h.1.mlp.c_fc", "transformer.wte.weight.exp_avg")
