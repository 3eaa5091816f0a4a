apiVersion: apps/v1
kind: Deployment
metadata:
  name: forebay-follow
spec:
  replicas: 2 # one is elected, and the other stands by
  selector:
    matchLabels: { forebay: follow }
  template:
    metadata:
      labels: { forebay: follow }
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: follow
          image: forebay
          args: [follow, --config, /config/forebay.toml, --admin, "0.0.0.0:9380"]
          env:
            - name: FOREBAY_FOLLOW__DSN # only these pods get the database's credentials
              valueFrom:
                secretKeyRef: { name: forebay-follow, key: dsn }
          ports: [{ name: forebay-admin, containerPort: 9380 }]
          livenessProbe:
            httpGet: { path: /metrics, port: 9380 }
            initialDelaySeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 1Gi } # building a filter takes 16 bytes for each ID
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /config, readOnly: true }
            - { name: secrets, mountPath: /etc/forebay-secrets, readOnly: true }
      volumes:
        - name: config
          configMap: { name: forebay }
        - name: secrets
          secret: { secretName: forebay, optional: true }
