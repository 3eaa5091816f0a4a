apiVersion: apps/v1
kind: Deployment # the target in kustomization.yaml decides
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        forebay: sidecar
    spec:
      initContainers:
        - name: forebay
          image: forebay
          # A native sidecar starts before the application, stops after it, and lets a Job finish.
          restartPolicy: Always
          env:
            - name: FOREBAY_CONFIG
              value: /etc/forebay/forebay.toml
            - name: FOREBAY_ADMIN
              value: 0.0.0.0:9380
          ports:
            - name: forebay-admin
              containerPort: 9380
          # No probe depends on Redis, so its outage restarts nothing and unreadies nothing.
          startupProbe:
            httpGet: { path: /readyz, port: 9380 }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: 9380 }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: 9380 }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi } # no CPU limit: throttling would delay every command
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # Whole folders, since a file mounted with subPath is never updated.
          volumeMounts:
            - { name: forebay-config, mountPath: /etc/forebay, readOnly: true }
            - { name: forebay-secrets, mountPath: /etc/forebay-secrets, readOnly: true }
      volumes:
        - name: forebay-config
          configMap: { name: forebay }
        - name: forebay-secrets
          secret: { secretName: forebay, optional: true }
