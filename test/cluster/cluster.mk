# make test-cluster: minilet against Kubernetes' own programs. docs/testing.md describes it.

# The folder with etcd, kubectl and kube-*. If it is missing, micromamba makes it.
KUBERNETES_BIN ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/minilet/kubernetes-1.34/bin

.PHONY: test-cluster

$(KUBERNETES_BIN)/kube-apiserver:
	@command -v micromamba >/dev/null || { \
		echo "Install micromamba, or set KUBERNETES_BIN to a folder that holds etcd, kubectl, kube-apiserver,"; \
		echo "kube-scheduler, kube-controller-manager and kube-proxy."; exit 1; }
	micromamba create --quiet -y -p $(dir $(KUBERNETES_BIN)) -c conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd

test-cluster: test-tools bin/minilet $(KUBERNETES_BIN)/kube-apiserver
	PATH="$(KUBERNETES_BIN):$$PATH" go test -tags privileged,cluster -exec $(TESTHOST_COMMAND) -count=1 -parallel=8 -timeout=20m \
		-run '$(value RUN)' $(TESTFLAGS) ./test/cluster $(if $(filter long,$(LENGTH)),-long)
