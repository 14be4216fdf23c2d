#!/usr/bin/env python3
"""Stand-in llama-imatrix: its matrix is the text that it was given, for tests to find in the quantised file."""

import argparse
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--model", type=Path, required=True)
parser.add_argument("--file", type=Path, required=True)
parser.add_argument("-o", type=Path, required=True)
parser.add_argument("--ctx-size", type=int)
parser.add_argument("--threads", type=int)
parser.add_argument("--no-ppl", action="store_true")
args = parser.parse_args()

assert args.model.read_bytes().startswith(b"GGUF")
args.o.write_bytes(args.file.read_bytes())
