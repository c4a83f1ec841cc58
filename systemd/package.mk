# make deb [ARCH=amd64] builds dist/minilet_ARCH.deb. make install and make uninstall do without a package.

ARCH ?= amd64 arm64
PREFIX ?= /usr/local
DESTDIR ?=

# Debian wants a digit first, and an untagged build to sort by its age and before any release.
DEB_VERSION ?= $(if $(filter v%,$(VERSION)),$(subst -,+,$(VERSION:v%=%)),0~$(shell git rev-list --count HEAD 2>/dev/null || echo 0)+$(subst -,.,$(VERSION)))
AS_ROOT = $(if $(DESTDIR),,$(SUDO))

.PHONY: deb install uninstall

deb: $(ARCH:%=dist/minilet_%.deb)

# nfpm is pinned in a module of its own, which keeps its dependencies out of minilet's.
dist/minilet_%.deb: bin/minilet FORCE
	rm -rf build/deb-$* && mkdir -p build/deb-$* dist
	GOARCH=$* go build $(BUILDFLAGS) -o build/deb-$*/minilet ./cmd/minilet
	systemd/install.sh files build/deb-$* /usr build/deb-$*/minilet
	DEB_ARCH=$* DEB_VERSION='$(DEB_VERSION)' go tool -modfile=systemd/nfpm/go.mod nfpm package -f systemd/nfpm/nfpm.yaml -t $@

install: bin/minilet
	$(AS_ROOT) systemd/install.sh install '$(DESTDIR)' '$(PREFIX)' bin/minilet

uninstall:
	$(AS_ROOT) systemd/install.sh uninstall '$(DESTDIR)' '$(PREFIX)'
