name: minilet
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: admin
maintainer: The minilet authors
description: |-
  Runs Kubernetes pods on one machine
  minilet is a node agent that runs pod specs from a directory through containerd, with no control plane.
recommends:
  - ca-certificates
  - kmod
contents:
  - {src: "${STAGE}/usr", dst: /usr, type: tree, expand: true}
  - {src: systemd/minilet.yaml, dst: /etc/minilet/minilet.yaml, type: config|noreplace, file_info: {mode: 0644}}
  - {src: systemd/hub.yaml, dst: /etc/minilet/hub.yaml, type: config|noreplace, file_info: {mode: 0644}}
  - {dst: /etc/minilet/manifests, type: dir}
  - {dst: /var/lib/minilet/images, type: dir}
  # dpkg owns a file's folders by itself.
  - {dst: /etc/minilet, type: dir, packager: rpm}
  - {dst: /var/lib/minilet, type: dir, packager: rpm, file_info: {mode: 0711}}
rpm:
  buildhost: localhost
overrides:
  deb:
    depends:
      - containerd (>= 1.6) | containerd.io (>= 1.6)
      - runc | containerd.io
      - containernetworking-plugins | kubernetes-cni
      - iptables
    # This replaces the common list.
    recommends:
      - ca-certificates
      - crun
      - kmod
    suggests:
      - nfs-common
    scripts:
      postinstall: systemd/nfpm/deb/postinst
      preremove: systemd/nfpm/deb/prerm
      postremove: systemd/nfpm/deb/postrm
  rpm:
    # RHEL has no containerd of its own. Docker's containerd.io brings runc.
    depends:
      - (containerd >= 1.6 or containerd.io >= 1.6)
      - (runc or containerd.io)
      - (containernetworking-plugins or kubernetes-cni)
      - (iptables-nft or iptables)
    suggests:
      - nfs-utils
    scripts:
      postinstall: systemd/nfpm/rpm/post
      preremove: systemd/nfpm/rpm/preun
      postremove: systemd/nfpm/rpm/postun
