#!/bin/sh
# Builds a real etcd for the tests: build.sh VERSION DIR
#
# VERSION names a directory beside this script. Each is a Go module that pins
# one release and lists its programs as tools, because etcd's replace
# directives make "go install ...@version" fail.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
if [ $# -ne 2 ] || [ ! -f "$here/$1/go.mod" ]; then
	echo "usage: $0 VERSION DIR   (versions: $(cd "$here" && echo [0-9]*))" >&2
	exit 2
fi
mkdir -p "$2"
out=$(cd "$2" && pwd)
cd "$here/$1"

# The machine's own platform, whatever the caller is cross-compiling for.
unset GOOS GOARCH
export GOWORK=off

stamp=$(cat go.mod go.sum | cksum)
built=$(cat "$out/.stamp" 2>/dev/null || true)

for package in $(grep -oE 'go\.etcd\.io/etcd/(server|etcdctl|etcdutl)/v3$' go.mod); do
	name=$(basename "$(dirname "$package")")
	[ "$name" = server ] && name=etcd
	[ "$built" = "$stamp" ] && [ -x "$out/$name" ] && continue
	echo "building $name $1 in $out" >&2
	# The rename keeps a concurrent test run from starting half a file.
	go build -buildvcs=false -ldflags=-s -o "$out/.$name.$$" "$package"
	mv -f "$out/.$name.$$" "$out/$name"
done
[ "$built" = "$stamp" ] || echo "$stamp" >"$out/.stamp"
