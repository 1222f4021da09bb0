#!/bin/sh
# A stand-in for real work: checksum the inputs into results/.
set -e
mkdir results
sha256sum "$@" > results/checksums.txt
cat "$@" > results/joined.dat
