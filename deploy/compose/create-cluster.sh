#!/bin/sh
# Joins the nodes at these addresses into a Cluster, unless they are one already.
set -eu
if ! redis-cli -u "redis://$1" cluster info | grep -q cluster_slots_assigned:16384; then
  redis-cli --cluster create "$@" --cluster-replicas 1 --cluster-yes
fi
