"""Runs one kernel, for compute-sanitizer: python -m tests.mistakes NAME wrong|fixed"""

import sys

import kaio
from tests.mistakes import catalogue

name, version = sys.argv[1:]
catalogue()[name].run(kaio.Device("cuda:0"), version == "fixed")
