apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tuner.labels" . | nindent 4 }}
data:
  service.yaml: {{ include "tuner.settings" . | quote }}
{{- if not .Values.existingSecret }}
---
{{- $kept := dig "data" "token" "" (lookup "v1" "Secret" .Release.Namespace .Release.Name) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tuner.labels" . | nindent 4 }}
data:
  token: {{ $kept | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- if not .Values.storage.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tuner.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- if kindIs "string" .Values.storage.storageClassName }}
  storageClassName: {{ .Values.storage.storageClassName | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.storage.size }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tuner.labels" . | nindent 4 }}
spec:
  selector: {{- include "tuner.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 8765}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tuner.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # its queue has one owner
  selector:
    matchLabels: {{- include "tuner.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tuner.labels" . | nindent 8 }}
        sidecar.istio.io/inject: "false"  # a proxy would be measured along with the engine
      annotations:
        checksum/settings: {{ include "tuner.settings" . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false  # which would set TUNER_PORT and the like
      shareProcessNamespace: true  # so that the Pod's first process reaps orphans
      terminationGracePeriodSeconds: 60  # it stops its own jobs
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: tuner
          image: {{ required "image: name the image that you built from the Dockerfile" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [serve, --config, /etc/tuner/service.yaml, --out, /data, --host, 0.0.0.0]
          workingDir: /data
          env:
            - {name: HOME, value: /data}
            - {name: USER, value: tuner}
            - name: TUNER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.existingSecret | default .Release.Name }}
                  key: token
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8765}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 3
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/tuner}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.storage.existingClaim | default .Release.Name }}
        - name: settings
          configMap:
            name: {{ .Release.Name }}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
