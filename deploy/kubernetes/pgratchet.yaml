# Two replicas of one stream: one drives it, and the other takes over if that one goes.
#
#   kubectl create secret generic pgratchet --from-env-file=stream.env
#   kubectl apply -f deploy/kubernetes/pgratchet.yaml
#
# stream.env sets PGRATCHET_SOURCE and PGRATCHET_TARGET. Delete the Deployment
# after a cutover: a finished stream does not run again.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgratchet
  labels:
    app.kubernetes.io/name: pgratchet
spec:
  replicas: 2
  strategy:
    # A standby is ready, so a rollout always has a process that can take over.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: pgratchet
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pgratchet
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9187"
    spec:
      automountServiceAccountToken: false
      # A Service named pgratchet would otherwise add PGRATCHET_* variables of its own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: pgratchet
      containers:
        - name: pgratchet
          image: registry.example/pgratchet:VERSION # built from deploy/Dockerfile
          args: [sync, "--listen=:9187"]
          envFrom:
            - secretRef: {name: pgratchet}
          ports:
            - {name: http, containerPort: 9187}
          # Liveness ignores the databases: a restart does not mend an outage.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # A refusal's cause and fix then show in kubectl describe.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi} # pg_dump, and the largest row, come on top of the process's own
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pgratchet
spec:
  maxUnavailable: 1
  # During a database's outage neither pod is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: pgratchet
