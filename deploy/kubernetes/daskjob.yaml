# One fit on a Dask cluster that the operator creates for it and then removes.
# Edit the image, the volume claim and the job's arguments. If you rename the job, change
# dask.org/cluster-name here and in networkpolicy.yaml too.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: daskdr-fit
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: job
          image: &image registry.example.org/daskdr:0.2.0
          # The operator gives the scheduler's address in DASK_SCHEDULER_ADDRESS.
          command: [daskdr, fit]
          args:
            - /data/catalog.zarr
            - --target=ssfr
            - --method=sir
            - --select=css
            - --output=/data/fit
            - --wait=600
          # A text catalog is parsed once, into a folder that every worker must see.
          env:
            - {name: DASK_TEMPORARY_DIRECTORY, value: /data/tmp}
          # For s3:// catalogs and outputs: a Secret with AWS_ACCESS_KEY_ID,
          # AWS_SECRET_ACCESS_KEY and, off AWS, AWS_ENDPOINT_URL.
          envFrom: &storage-credentials
            - secretRef: {name: daskdr-storage, optional: true}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes: &volumes
        # The job and every worker mount it, so it must be ReadWriteMany.
        - name: data
          persistentVolumeClaim: {claimName: catalogs}
        - &tmp {name: tmp, emptyDir: {}}

  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: worker
              image: *image
              command: [dask, worker]
              # Keep the threads and the memory limit in step with `resources`.
              args:
                - --name=$(DASK_WORKER_NAME)
                - --host=$(POD_IP)
                - --nthreads=2
                - --memory-limit=3.5GiB
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env:
                - &pod-address
                  name: POD_IP
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
                # Dask's own malloc setting would slow the fit.
                - name: DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON
                  value: "{'MALLOC_TRIM_THRESHOLD_': None}"
              envFrom: *storage-credentials
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
              securityContext: *container-security
              volumeMounts: *mounts
          volumes: *volumes

      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              args:
                - --host=$(POD_IP)
                - --port=8786
                - --no-dashboard
                - --dashboard-address=$(POD_IP):8787
              env: [*pod-address]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
                periodSeconds: 5
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {cpu: "1", memory: 2Gi}
              securityContext: *container-security
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          volumes: [*tmp]
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: daskdr-fit
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
