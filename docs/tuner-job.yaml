# One run inside the cluster, with the rights of the chart's service account. kubernetes.md has the steps.
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app.kubernetes.io/name: tuner, sidecar.istio.io/inject: "false"}
    spec:
      serviceAccountName: tuner-ci
      restartPolicy: Never
      enableServiceLinks: false
      shareProcessNamespace: true
      containers:
        - name: tuner
          image: TUNER_IMAGE
          # Its log is the result.json alone, or else what went wrong.
          command:
            - sh
            - -c
            - |
              tuner run /spec/chat.yaml > run.log 2>&1 || { status=$?; cat run.log; exit $status; }
              tuner export chat --format result 2> /dev/null
          workingDir: /data
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: spec, mountPath: /spec}
            - {name: data, mountPath: /data}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: spec, configMap: {name: tune}}
        - {name: data, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
