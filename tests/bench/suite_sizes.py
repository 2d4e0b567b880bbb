"""What plans need today, beside release 8b01651. Nothing runs, so no figure depends on the machine."""

from functools import partial

from measure import MIB, Bench, Suite

# A pool's size stands for a budget, whose overhead varies.
PLANS = {
    "fashion": "fashion",
    "vgg": "vgg",
    "resnet18": "resnet18",
    "resnet50": "resnet50",
    "unet": "unet",
    "patches": "patches",
    "resnet18-keep-all": "resnet18 --policy keep-all",
    "resnet18-last-use": "resnet18 --policy last-use",
    "resnet18-infer": "resnet18 --mode infer",
    "resnet18-towers": "resnet18 --devices 2",
    "resnet18-frozen": "resnet18 --freeze ..conv10",
    "fashion-48MiB": "fashion --pool-size 48MiB",
    "vgg-48MiB": "vgg --pool-size 48MiB",
    "resnet18-400MiB": "resnet18 --batch 32 --pool-size 400MiB",
    "resnet18-256MiB": "resnet18 --batch 32 --pool-size 256MiB",
    "patches-800MiB": "patches --pool-size 800MiB",
}

# The arena's bytes and a step's FLOPs, with those recomputed.
RELEASED = {
    "fashion": (15363840, 8337424384),
    "vgg": (87364352, 58838679552),
    "resnet18": (580763200, 340749189120),
    "resnet50": (2394066496, 777570484224),
    "unet": (913965056, 440603246592),
    "patches": (2209082624, 5513832102912),
    "resnet18-keep-all": (2294889344, 340749189120),
    "resnet18-last-use": (796496384, 340749189120),
    "resnet18-infer": (175247040, 116100694016),
    "resnet18-towers": (597791680, 340749189120),
    "resnet18-frozen": (219966272, 221392928768),
    "fashion-48MiB": (15363840, 8337424384),
    "vgg-48MiB": (49664256, 61481091072),
    "resnet18-400MiB": (418594368, 362945445888),
    "resnet18-256MiB": (266059328, 407954522112),
    "patches-800MiB": (832826624, 6211135142912),
}


def measure(row: str, bench: Bench) -> tuple[int, int]:
    plan = bench.plan(*PLANS[row].split(), "--kernels", "portable", "--threads", "2")
    return plan["arena_bytes"], plan["flops"] + plan["recomputed_flops"]


def sizes(row: str, bench: Bench) -> list[str]:
    cells = []
    for today, released, unit in zip(measure(row, bench), RELEASED[row], (MIB, 1e9), strict=True):
        cells += [f"{today / unit:,.1f}", f"{released / unit:,.1f}", f"{today / released:.3f}"]
    return cells


SUITE = Suite(
    "The sizes of plans, beside release 8b01651",
    ["arena MiB", "released", "ratio", "GFLOPs", "released", "ratio"],
    {row: partial(sizes, row) for row in PLANS},
)
