#!/bin/sh
# Runs examples/demo on an offline dev cluster and prints its reply. It needs
# bin/skerry. Run it again to roll out a change to the app.
set -eu
cd "$(dirname "$0")/.."
. scripts/goenv.sh

SKERRY_DEV_DIR=${SKERRY_DEV_DIR:-/var/lib/skerry-dev}
export SKERRY_DEV_DIR KUBECONFIG="$SKERRY_DEV_DIR/skerry/kubeconfig"
sudo=
[ "$(id -u)" -eq 0 ] || sudo='sudo '

# sudo drops variables.
dev() { $sudo env SKERRY_DEV_DIR="$SKERRY_DEV_DIR" bin/skerry dev "$@"; }
kubectl() { bin/skerry kubectl "$@"; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "Building the demo's image"
go build -ldflags '-s -w' -o "$work/demo" ./examples/demo
image=skerry.internal/demo:$(sha256sum <"$work/demo" | cut -c1-12)
go run ./examples/demo/image "$work/demo" "$image" "$work/demo.tar"

echo "Starting an offline dev cluster"
dev up --offline >/dev/null
dev load "$work/demo.tar"

sed "s|skerry.internal/demo:dev|$image|" examples/demo/demo.yaml | kubectl apply -f -
kubectl rollout status deployment/demo --timeout=3m

# The Service's endpoints follow the rollout by a moment.
path=/api/v1/namespaces/default/services/demo:80/proxy/
tries=0
until reply=$(kubectl get --raw "$path" --request-timeout=5s 2>&1); do
	tries=$((tries + 1))
	if [ "$tries" -ge 30 ]; then
		echo "The demo does not answer: $reply" >&2
		exit 1
	fi
	sleep 1
done

cat <<TEXT

The demo says: $reply

To go on:
  export KUBECONFIG='$KUBECONFIG'
  bin/skerry kubectl get pods
  bin/skerry kubectl port-forward service/demo 8080:80    # then open http://localhost:8080
  ${sudo}bin/skerry dev up --agents 2    # add two nodes
To change the app, edit examples/demo/main.go and run make run again.
To remove it all:
  ${sudo}bin/skerry dev down
TEXT
