{{- /* What values.schema.json cannot say, or cannot say clearly. This renders nothing. */}}

{{- /* A Service's name is a DNS label, and a StatefulSet's leaves room for a hash in another. */}}
{{- $scheduler := include "muster.scheduler" . }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" $scheduler) }}
  {{- fail (printf "the release's name makes the scheduler's %q, which must start with a letter, have no dot, and be at most 52 characters" $scheduler) }}
{{- end }}

{{- with .Values.tls.certManager }}
  {{- if and .enabled (not .issuerRef.name) }}
    {{- fail "tls.certManager.enabled needs tls.certManager.issuerRef.name" }}
  {{- end }}
  {{- if and (not .enabled) (or .issuerRef.name .dnsNames .ipAddresses) }}
    {{- fail "an issuer or hosts under tls.certManager need tls.certManager.enabled" }}
  {{- end }}
  {{- $taken := list $scheduler (include "muster.schedulerSecret" $) }}
  {{- range ternary .callers list (not (not .enabled)) }}
    {{- $secret := printf "%s-%s" (include "muster.prefix" $) .name }}
    {{- if has $secret $taken }}
      {{- fail (printf "tls.certManager.callers: %q would share the name %q with another certificate" .name $secret) }}
    {{- end }}
    {{- $taken = append $taken $secret }}
  {{- end }}
{{- end }}

{{- range $index, $rule := .Values.policy.rules }}
  {{- if ne (len (pick $rule "dns" "uri" "subject")) 1 }}
    {{- fail (printf "policy.rules[%d] needs exactly one of dns, uri and subject" $index) }}
  {{- end }}
{{- end }}

{{- with .Values.relay.advertise }}
  {{- if not $.Values.relay.enabled }}
    {{- fail "relay.advertise needs relay.enabled" }}
  {{- end }}
  {{- if gt (splitList ":" . | last | atoi) 65535 }}
    {{- fail (printf "relay.advertise is %q: a port is 1 to 65535" .) }}
  {{- end }}
{{- end }}

{{- range $label, $_ := include "muster.labels" . | fromYaml }}
  {{- if hasKey ($.Values.podLabels | default dict) $label }}
    {{- fail (printf "podLabels has %s, which the chart sets itself" $label) }}
  {{- end }}
{{- end }}
