#!/bin/sh
# A stand-in for real work, which turns its input tree into its output tree.
set -e
mv input output
date > output/finished.txt
echo "done"
