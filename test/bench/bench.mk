# make bench: minilet beside its peers. docs/internals/benchmarks.md describes it.

# Where podman is looked for after PATH. The kubelet's place is KUBERNETES_BIN.
PODMAN_BIN ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/minilet/podman-5/bin
# The folder with caddy and traefik. It comes before PATH, since Debian's Caddy is years older.
PROXIES_BIN ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/minilet/proxies/bin

SCALE ?= standard
RESULTS ?= build/bench.json

.PHONY: bench bench-peers bench-page

bench: test-tools bin/minilet build/release-$(RELEASE)/bin/minilet
	PATH="$(PROXIES_BIN):$$PATH:$(KUBERNETES_BIN):$(CLIENTS_BIN):$(PODMAN_BIN):$(COREDNS_BIN)" go test -tags privileged -exec $(TESTHOST_COMMAND) -timeout=2h \
		-run '^$$' -bench '$(or $(value RUN),.)' -benchtime=1x $(TESTFLAGS) ./test/bench -scale=$(SCALE) -results=$(abspath $(RESULTS)) \
		-release=$(CURDIR)/build/release-$(RELEASE)/bin/minilet

# The kubelet comes with the API server.
bench-peers: $(KUBERNETES_BIN)/kube-apiserver $(CLIENTS_BIN)/helm $(PODMAN_BIN)/crun $(PROXIES_BIN)/caddy $(COREDNS_BIN)/coredns
	@test/packages.sh bench

$(PROXIES_BIN)/caddy:
	micromamba create --quiet -y -p $(dir $(PROXIES_BIN)) -c conda-forge caddy=2.11 traefik=3.7

$(PODMAN_BIN)/crun:
	micromamba create --quiet -y -p $(dir $(PODMAN_BIN)) -c conda-forge podman=5 crun=1.27

bench-page:
	go run ./test/cmd/benchpage docs/internals/results.md $(RESULTS)
