#!/usr/bin/env python3
"""Stand-in llama-quantize: copies the model, and notes the type at its end for tests to find."""

import argparse
import re
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--allow-requantize", action="store_true")
parser.add_argument("--repack", action="store_true")
parser.add_argument("--imatrix", type=Path)
parser.add_argument("source", type=Path)
parser.add_argument("target", type=Path)
parser.add_argument("type", type=str.upper)
parser.add_argument("threads", type=int, nargs="?")
args = parser.parse_args()

if not re.fullmatch(r"I?Q[1-8]_\w+|B?F16|F32|COPY", args.type):
    sys.exit(f"invalid ftype '{args.type}'")
model = args.source.read_bytes()
if not model.startswith(b"GGUF"):
    sys.exit(f"{args.source} is not a GGUF file")
if args.repack and b"repacked" in model:
    print("nothing to do for only_repack option")
    sys.exit()
if args.repack:
    args.target.write_bytes(model + b"repacked\n")
    sys.exit()
if b"quantized to" in model and not args.allow_requantize:
    sys.exit("requantizing is disabled")
model += args.imatrix.read_bytes() if args.imatrix else b""
args.target.write_bytes(model + f"quantized to {args.type}\n".encode())
