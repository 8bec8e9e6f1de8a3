# All that the service may do in the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: toolbay
  namespace: toolbay-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, watch]
  # The channel. A WebSocket opens with a GET, and newer clusters ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # Tells how far the copy for a snapshot or a fork has come.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Gives a pooled sandbox its session's limits.
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, delete, get, list, patch, watch]
  # Tells why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # The service does not start without the policy that denies all.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: toolbay
  namespace: toolbay-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: toolbay
subjects:
  - kind: ServiceAccount
    name: toolbay
    namespace: toolbay
