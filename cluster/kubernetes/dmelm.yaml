apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dmelm-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dmelm
spec:
  worker:
    replicas: 4
    spec:
      securityContext: {fsGroup: 1000}
      containers:
        - name: worker
          image: dmelm
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 4GB]
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: dmelm-data}}]
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: dmelm
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: dmelm, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
---
# Whoever reaches the scheduler can run code, so admit only this namespace and the operator's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dmelm
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dmelm}
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: dmelm-driver
spec:
  # Each new try resumes.
  backoffLimit: 6
  template:
    spec:
      restartPolicy: OnFailure
      securityContext: {fsGroup: 1000}
      containers:
        - name: driver
          image: dmelm
          args: [dmelm, run, workflow.toml, --scheduler, "tcp://dmelm-scheduler:8786"]
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: dmelm-data}}]
