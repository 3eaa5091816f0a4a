# Stand-ins for your own workloads. They need only the label, and Redis at 127.0.0.1:6380.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels: { forebay: sidecar }
spec:
  replicas: 2
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
    spec:
      containers:
        - name: shop
          image: redis:8
          command: [redis-cli, -p, "6380", -r, "-1", -i, "0.1", GET, "product:1"]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: warm-up
  labels: { forebay: sidecar }
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: warm-up
          image: redis:8
          command: [redis-cli, -e, -p, "6380", SET, "product:1", hello, EX, "600"]
