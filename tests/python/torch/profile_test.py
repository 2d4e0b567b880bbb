"""What the real profiler writes today, against a recording of the same loop."""

import json
from pathlib import Path

import tensortally as tly
import torch
from record_test import Recording


class Profiles(Recording):
    def test_a_profile_tells_what_a_recording_does(self):
        options = {"profile_memory": True, "record_shapes": True, "with_stack": True}
        with torch.profiler.profile(**options) as profiler:
            for _ in range(3):
                self.update(self.loss())
        profiler.export_chrome_trace("profile.json")
        with self.record() as recorded:
            self.update(self.loss())
        profile = tly.Trace("profile.json")
        summary = profile.summary()
        events = json.loads(Path("profile.json").read_text())["traceEvents"]
        totals = [e["args"]["Total Allocated"] for e in events if e["name"] == "[memory]"]
        self.assertEqual((summary["tensor_peak_bytes"], summary["steps"]), (max(totals), 3))
        self.assertTrue(profile.check()["ok"])
        for theirs, ours in [("Conv2d_0", "0"), ("ReLU_0", "2"), ("Conv2d_0.grad", "0.grad")]:
            found, known = profile.why(theirs)["lives"][0], recorded.why(ours)["lives"][0]
            for key in ("shape", "bytes", "category"):
                self.assertEqual(found["buffer"][key], known["buffer"][key], theirs)
        for category in ("optimizer", "weight_gradient"):
            found, known = (t.live(phase="update")["by_category"] for t in (profile, recorded))
            self.assertAlmostEqual(found[category], known[category], delta=32, msg=category)
