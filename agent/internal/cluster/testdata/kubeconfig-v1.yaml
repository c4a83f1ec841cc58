apiVersion: v1
clusters:
- cluster:
    insecure-skip-tls-verify: true
    proxy-url: http://proxy.test:3128
    server: https://cluster.test:6443
    tls-server-name: kubernetes
  name: minilet
contexts:
- context:
    cluster: minilet
    user: minilet
  name: minilet
current-context: minilet
kind: Config
users:
- name: minilet
  user:
    client-certificate: STATE/cluster/client.pem
    client-key: STATE/cluster/client.pem
