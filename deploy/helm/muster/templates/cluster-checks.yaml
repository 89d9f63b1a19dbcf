{{- /* Values that do not go with what the cluster has. This renders nothing, and `helm template`
finds nothing to check. */}}
{{- $namespace := .Release.Namespace }}
{{- $manager := .Values.tls.certManager }}

{{- /* An upgrade that is given any value drops all the earlier ones, unless it is told to reuse
them. Without the policy or the trust bundle, callers who were shut out would be let in. */}}
{{- if .Release.IsUpgrade }}
  {{- $advice := "this upgrade has dropped the release's values; add --reset-then-reuse-values" }}
  {{- if and (not (hasKey .Values.policy "rules")) (lookup "v1" "ConfigMap" $namespace (include "muster.scheduler" .)) }}
    {{- fail (printf "%s, or remove the policy with --set-json 'policy.rules=[]'" $advice) }}
  {{- end }}
  {{- range list (include "muster.scheduler" .) (include "muster.server" .) }}
    {{- range lookup "apps/v1" "StatefulSet" $namespace . | dig "spec" "template" "spec" "volumes" list }}
      {{- if and (eq .name "tls") .projected (not (hasKey $.Values.tls "trustBundle")) }}
        {{- fail (printf "%s, or remove the trust bundle with --set tls.trustBundle.configMap=" $advice) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Since 1.18, cert-manager gives a certificate a new key at each renewal unless told otherwise.
Under a root with a new key, each Secret's ca.crt changes when that Secret is next renewed, and those
that have changed refuse those that have not. */}}
{{- $ref := $manager.issuerRef }}
{{- if and $manager.enabled $ref.name (eq $ref.kind "Issuer") (eq $ref.group "cert-manager.io") (not (include "muster.trustBundle" .)) (.Capabilities.APIVersions.Has "cert-manager.io/v1/Issuer") }}
  {{- $secret := lookup "cert-manager.io/v1" "Issuer" $namespace $ref.name | dig "spec" "ca" "secretName" "" }}
  {{- range (lookup "cert-manager.io/v1" "Certificate" $namespace "").items }}
    {{- if and (eq .spec.secretName $secret) (ne (dig "privateKey" "rotationPolicy" "" .spec) "Never") }}
      {{- $files := lookup "v1" "Secret" $namespace $secret | dig "data" dict }}
      {{- if and $files (eq (get $files "tls.crt") (get $files "ca.crt")) }}
        {{- fail (printf "the root behind the Issuer %q may get a new key when it is renewed, which would split the cluster; set privateKey.rotationPolicy to Never in the Certificate %q, or give tls.trustBundle" $ref.name .metadata.name) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
