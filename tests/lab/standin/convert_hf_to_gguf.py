#!/usr/bin/env python3
"""Stand-in converter: checks that the download is all there, and writes a GGUF with no tensors."""

import argparse
import struct
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("model", type=Path)
parser.add_argument("--outfile", type=Path, required=True)
parser.add_argument("--outtype", choices=["f32", "f16", "bf16", "q8_0", "auto"], default="auto")
args = parser.parse_args()

for needed in ("config.json", "*.safetensors"):
    if not any(args.model.glob(needed)):
        sys.exit(f"{args.model} has no {needed}")
args.outfile.write_bytes(struct.pack("<4sIQQ", b"GGUF", 3, 0, 0) + f"converted to {args.outtype}\n".encode())
