# make test-vm [BOOT=v2|v2-pressure|v1] [PKG=./cgroups [RUN=TestX]] [THROWAWAY=1] [DEB=]
# Without PKG it runs the table in boots.go. An empty DEB leaves the package out of the guest.

BOOT ?=
THROWAWAY ?=
DEB ?= dist/minilet_amd64.deb
VM_PACKAGES := qemu-system-x86 qemu-utils mmdebstrap e2fsprogs

.PHONY: test-vm

test-vm: build/testapp.tar $(DEB)
	@dpkg -s $(VM_PACKAGES) >/dev/null 2>&1 || \
		{ $(SUDO) apt-get -qq update && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $(VM_PACKAGES); }
	go run ./test/vm -boot '$(BOOT)' -run '$(value RUN)' -deb '$(DEB)' $(if $(THROWAWAY),-throwaway) $(filter-out ./...,$(PKG))
