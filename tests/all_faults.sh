#!/usr/bin/env bash
# The fault tests in full: 20 kills, each signal on each host, and memory over 5,000 steps.
cd "$(dirname "$0")/.." && ALL_FAULTS=1 exec pytest -n 0 -rP tests/test_faults.py "$@"
