"""The stand-in server, after taking `--take-gib` of a real GPU's memory through torch."""

import sys

import stand_in
import torch

if "--take-gib" in sys.argv:
    gib = int(sys.argv[sys.argv.index("--take-gib") + 1])
    held = torch.zeros(gib * 2**30, dtype=torch.uint8, device="cuda")
    stand_in.note("cards.jsonl", uuid=f"GPU-{torch.cuda.get_device_properties(0).uuid}", gib=gib)
stand_in.main()
