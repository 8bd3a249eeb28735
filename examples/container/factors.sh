#!/bin/sh
# Both programs are the image's, whatever the node has.
busybox | head -1 | cut -d' ' -f1
factor "$1"
