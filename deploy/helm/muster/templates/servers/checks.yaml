{{- /* Values of the servers that do not go together. This renders nothing. */}}
{{- with .Values.servers }}

{{- if and (not .replicas) (or .job .plan) }}
  {{- fail "servers.job and servers.plan need servers.replicas" }}
{{- end }}
{{- if and (not .job) (or (gt (int .replicas) 1) .workers .settings) }}
  {{- fail "servers.replicas above 1, servers.workers and servers.settings need servers.job" }}
{{- end }}

{{- $open := list "ON_FAILURE" "MIN_WORKERS" "SETTLE_TIME" "ORDER" "TRANSPORT" "NODE_TIMEOUT" "JOIN_TIMEOUT" "OP_TIMEOUT" "SCHEDULER_TIMEOUT" "FINISH_TIMEOUT" "RUN_ID" "TLS_SERVER_NAME" "INTERFACE" }}
{{- range $setting, $_ := .settings }}
  {{- if not (and (hasPrefix "MUSTER_" $setting) (has (trimPrefix "MUSTER_" $setting) $open)) }}
    {{- fail (printf "servers.settings has %s; it may have MUSTER_%s" $setting (join ", MUSTER_" $open)) }}
  {{- end }}
{{- end }}
{{- if and (not .workers) (ne (get (.settings | default dict) "MUSTER_ON_FAILURE" | default "shrink" | toString) "shrink") }}
  {{- fail "servers.settings: without servers.workers, MUSTER_ON_FAILURE is shrink" }}
{{- end }}

{{- if ne (len (compact (list .model.configMap .model.claim))) (empty .plan | ternary 0 1) }}
  {{- fail "servers.plan and exactly one of servers.model.configMap and servers.model.claim need each other" }}
{{- end }}

{{- if and (not $.Values.tls.certManager.enabled) (or .dnsNames .ipAddresses) }}
  {{- fail "servers.dnsNames and servers.ipAddresses need tls.certManager.enabled" }}
{{- end }}
{{- if and .replicas $.Values.scheduler.enabled (eq (include "muster.serverSecret" $) (include "muster.schedulerSecret" $)) }}
  {{- fail "servers.secretName is the scheduler's, but servers need a certificate of their own kind" }}
{{- end }}

{{- $mib := dict "M" 1 "G" 1024 "Mi" 1 "Gi" 1024 }}
{{- $budget := mul (regexFind "^[0-9]+" .memoryBudget) (get $mib (regexFind "[MG]$" .memoryBudget)) }}
{{- if lt $budget 32 }}
  {{- fail (printf "servers.memoryBudget is %s: expected at least 32M" .memoryBudget) }}
{{- end }}
{{- $limit := dig "limits" "memory" "" (.resources | default dict) | toString }}
{{- if and (regexMatch "^[0-9]+[MG]i?$" $limit) (ge $budget (mul (regexFind "^[0-9]+" $limit) (get $mib (regexFind "[MG]i?$" $limit)))) }}
  {{- fail (printf "servers.memoryBudget is %s, but servers.resources.limits.memory is only %s" .memoryBudget $limit) }}
{{- end }}

{{- end }}
