#!/bin/sh
# Prints alerts.yml as the Prometheus Operator wants it: prometheus-rule.sh | kubectl apply -f -
set -eu
cat <<'HEAD'
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: forebay
spec:
HEAD
sed 's/^/  /' "$(dirname "$0")/alerts.yml"
