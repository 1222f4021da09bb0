#!/bin/sh
# A stand-in for long work in three steps. Status 85 has HTCondor save a checkpoint and start it again.
date >> steps
[ "$(wc -l < steps)" -ge 3 ] || exit 85
