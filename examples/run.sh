#!/bin/sh
# run.sh MINILET IMAGE-ARCHIVE is the body of `make run`. As root, it runs the manifests beside it with
# a containerd, folders and cgroups of their own, and removes all of it when it is interrupted.
set -eu
minilet=$1 image=$2
examples=$(cd "$(dirname "$0")" && pwd)
home=/var/lib/minilet-demo
PATH=$PATH:/usr/sbin:/sbin
export MINILET_RUN_DIR=/run/minilet-demo MINILET_CONFIG=$home/minilet.yaml

# Two agents on one host would share the pods' bridge.
if "$minilet" get pods >/dev/null 2>&1 || [ -S /run/minilet/minilet.sock ] || { [ ! -d $home ] && [ -e /sys/class/net/minilet0 ]; }; then
	echo "This host already has a minilet. To try this one apart from it: make shell, then make run &" >&2
	exit 1
fi

mkdir -p $home/images
install -m 644 "$image" $home/images/
cat >"$MINILET_CONFIG" <<CONFIG
containerd: private
state-dir: $home/state
log-dir: $home/logs
image-dir: $home/images
cgroup-root: minilet_demo
stop-pods-on-exit: true
log-level: warn
CONFIG

clean_up() {
	status=$?
	trap '' INT TERM HUP
	kill "$agent" 2>/dev/null || true
	wait "$agent" || true
	"$minilet" reset --claims --manifests "$examples" --log-level error # The agent has said what this host lacks.
	rm -rf --one-file-system $home $MINILET_RUN_DIR
	exit "$status"
}

"$minilet" run --manifests "$examples" &
agent=$!
trap clean_up EXIT
trap 'exit 0' INT TERM HUP

until "$minilet" get pods >/dev/null 2>&1; do
	kill -0 "$agent" 2>/dev/null || exit 1 # It has said why.
	sleep 0.1
done
"$minilet" wait --for=condition=Available deployment/web --timeout=60s >/dev/null || true # The table shows what it waits for.
"$minilet" get pods -o wide
web=$("$minilet" get service web -o 'jsonpath={.spec.clusterIP}') || true
cat <<HINTS

minilet is running the pods in $examples. In another terminal, try:

  alias minilet='${SUDO_USER:+sudo }$minilet --run-dir $MINILET_RUN_DIR'
  curl http://$web
  curl blog.localhost   # through the Ingress, which has port 80 unless something else does
  minilet get all
  minilet logs -f clock -c shipper
  minilet exec hello -- wget -qO- http://web
  minilet describe pod sum

Add, edit or remove a file in that folder, and the pods follow. Ctrl-C stops them and removes every trace.
HINTS
wait "$agent"
