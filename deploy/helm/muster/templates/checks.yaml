{{- /* What values.schema.json cannot say, or cannot say clearly. This renders nothing. */}}

{{- /* A Service's name is a DNS label, and a StatefulSet's leaves room for a hash in another. */}}
{{- $scheduler := include "muster.scheduler" . }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" $scheduler) }}
  {{- fail (printf "the release's name makes the scheduler's %q, which must start with a letter, have no dot, and be at most 52 characters" $scheduler) }}
{{- end }}

{{- with .Values.tls.certManager }}
  {{- if and .enabled (not .issuerRef.name) (or $.Values.scheduler.address (ne .issuerRef.kind "Issuer")) }}
    {{- fail "another release's scheduler, or another kind of issuer, needs tls.certManager.issuerRef.name" }}
  {{- end }}
  {{- if and (not .enabled) (or .issuerRef.name .dnsNames .ipAddresses) }}
    {{- fail "an issuer or hosts under tls.certManager need tls.certManager.enabled" }}
  {{- end }}
  {{- $taken := list $scheduler (include "muster.schedulerSecret" $) }}
  {{- if not .issuerRef.name }}
    {{- $taken = append $taken (include "muster.authority" $) }}
  {{- end }}
  {{- if $.Values.servers.replicas }}
    {{- $taken = concat $taken (list (include "muster.server" $) (include "muster.serverSecret" $)) }}
  {{- end }}
  {{- range ternary .callers list (not (not .enabled)) }}
    {{- $secret := printf "%s-%s" (include "muster.prefix" $) .name }}
    {{- if has $secret $taken }}
      {{- fail (printf "tls.certManager.callers: %q would share the name %q with another certificate" .name $secret) }}
    {{- end }}
    {{- $taken = append $taken $secret }}
  {{- end }}
{{- end }}

{{- with .Values.scheduler }}
  {{- if and .enabled .address }}
    {{- fail "scheduler.address names another scheduler, so it needs scheduler.enabled=false" }}
  {{- end }}
  {{- if and (not .enabled) (or (not $.Values.servers.replicas) $.Values.relay.enabled) }}
    {{- fail "scheduler.enabled=false needs servers.replicas, and leaves no relay" }}
  {{- end }}
  {{- if and (not .enabled) (ne (empty .address) (empty $.Values.servers.job)) }}
    {{- fail "with scheduler.enabled=false, servers.job and scheduler.address need each other" }}
  {{- end }}
{{- end }}

{{- range $index, $rule := .Values.policy.rules }}
  {{- if ne (len (pick $rule "dns" "uri" "subject")) 1 }}
    {{- fail (printf "policy.rules[%d] needs exactly one of dns, uri and subject" $index) }}
  {{- end }}
{{- end }}

{{- if and .Values.relay.advertise (not .Values.relay.enabled) }}
  {{- fail "relay.advertise needs relay.enabled" }}
{{- end }}
{{- range $name, $address := dict "relay.advertise" .Values.relay.advertise "scheduler.address" .Values.scheduler.address }}
  {{- if gt ($address | default "" | splitList ":" | last | atoi) 65535 }}
    {{- fail (printf "%s is %q: a port is 1 to 65535" $name $address) }}
  {{- end }}
{{- end }}

{{- range $label, $_ := include "muster.labels" . | fromYaml }}
  {{- if hasKey ($.Values.podLabels | default dict) $label }}
    {{- fail (printf "podLabels has %s, which the chart sets itself" $label) }}
  {{- end }}
{{- end }}
