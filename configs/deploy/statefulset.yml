# First: kubectl create secret generic forward-receiver --from-literal=shared-key=...
apiVersion: v1
kind: ConfigMap
metadata: {name: forward-receiver}
data:
  receiver.yml.liquid: |
    listen: {host: 0.0.0.0, port: 24224}
    data_dir: data
    security:
      shared_key: "{{ env.FORWARD_SHARED_KEY }}"
    admin:
      host: 0.0.0.0
      # Narrow these to the nodes, whose kubelets probe, and to Prometheus.
      allow: [127.0.0.1, 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]
      show_records: false
    journal: {max_size: 8GiB}
    routes:
      - name: archive
        match: "**"
        flush_interval: 10
        tag_key: tag
        time_key: time
        out: {type: file, path_prefix: "archive/%Y-%m-%d/", file_ext: jsonl, formatter: {type: jsonl}}
---
# Senders list the pods by name, such as forward-receiver-0.forward-receiver. A resend is recognised, and
# a transaction finished, only by the daemon that first took it.
apiVersion: v1
kind: Service
metadata: {name: forward-receiver}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A full journal pauses agents, but jobs go on.
  selector: {app: forward-receiver}
  ports:
    - {name: forward, port: 24224}
    - {name: admin, port: 24220}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: forward-receiver}
spec:
  serviceName: forward-receiver
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: forward-receiver}
  template:
    metadata:
      labels: {app: forward-receiver}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: forward-receiver
          image: forward-fanout:0.1.0  # Your build of the Dockerfile.
          env:
            - name: FORWARD_SHARED_KEY
              valueFrom:
                secretKeyRef: {name: forward-receiver, key: shared-key}
          ports:
            - {name: forward, containerPort: 24224}
            - {name: admin, containerPort: 24220}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/forward-receiver, readOnly: true}
            - {name: state, mountPath: /var/lib/forward-receiver}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: forward-receiver}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
