# Build and push the Dockerfile's image, put its name below, then `kubectl apply -f` this file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: googlenet
spec:
  replicas: 2
  selector:
    matchLabels: {app: googlenet}
  template:
    metadata:
      labels: {app: googlenet}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/arch: amd64}
      containers:
        - name: server
          image: googlenet
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          # The status route gives 200 for a version that is still loading; metadata does not.
          startupProbe:
            httpGet: {path: /v1/models/googlenet/metadata, port: rest}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /v1/models/googlenet/metadata, port: rest}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: grpc}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
---
apiVersion: v1
kind: Service
metadata:
  name: googlenet
spec:
  selector: {app: googlenet}
  ports:
    - {name: grpc, port: 8500}
    - {name: rest, port: 8501}
