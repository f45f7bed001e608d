{{- define "tuner.labels" -}}
app.kubernetes.io/name: tuner
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "tuner.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- if contains "${HELM_RELEASE}" .Values.spec }}
{{- fail "spec: its claims and Secrets lack their release. Import your values again with --release NAME" }}
{{- end }}
{{- if .Values.spec }}
{{- $engine := (fromYaml .Values.spec).engine | required "spec: expected a spec with an engine, as `tuner import` writes" }}
{{- $own := dict "vllm" (pick $engine "kind" "image" "command" "container") }}
{{- $_ := set $settings "engines" (merge (default dict $settings.engines) $own) }}
{{- $values := dict "values" (pick $engine "kind" "flags" "env") }}
{{- $_ := set $settings "allow" (merge (default dict $settings.allow) $values) }}
{{- end }}
{{- if not $settings.engines }}
{{- fail "name an engine, with --set-file spec=chat.yaml or under settings.engines" }}
{{- end }}
{{- range $name, $engine := $settings.engines }}
{{- if not (or (dig "container" "pod" "" $engine) (eq (dig "container" "runtime" "" $engine) "kubernetes")) }}
{{- fail (printf "the engine %s must have an image, and container.runtime: kubernetes" $name) }}
{{- end }}
{{- end }}
{{- if not (or .Values.readNodes $settings.devices) }}
{{- fail "without readNodes, describe the devices under settings.devices" }}
{{- end }}
{{- toYaml $settings }}
{{- end }}
