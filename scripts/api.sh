#!/bin/sh
# Compares the public Go packages with their record, or rewrites that.
#
# Usage: scripts/api.sh check|record
#
# The record is written by the pinned apidiff and not by the compiler, so a new Go
# release leaves it readable. To move the pin, do so on a commit that passes, delete
# the record and write it again.
set -eu

cd "$(dirname "$0")/.."
records=testdata/released/api

case ${1:-} in
check) ;;
record) export GOFLAGS="${GOFLAGS:-} -trimpath" ;; # export data holds file names
*)
	echo "usage: $0 check|record" >&2
	exit 2
	;;
esac

scripts/tools.sh apidiff
module=$(go list -m)
importable=$(go list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./...)
public=$(echo "$importable" | grep -vE "/internal(/|\$)|^$module/test/")

record_of() { echo "$records/$(echo "${1#"$module"/}" | tr / .).export"; }

broken=false
grown=false

for record in "$records"/*.export; do
	[ -e "$record" ] || continue
	package=$(head -n 1 "$record")
	echo "$public" | grep -qxF "$package" && continue
	echo "$package: removed"
	broken=true
	[ "$1" = check ] || rm "$record"
done

for package in $public; do
	record=$(record_of "$package")
	changes="Compatible changes: a new package"
	# apidiff exits with 0 whatever it finds.
	[ ! -e "$record" ] || changes=$(.tools/bin/apidiff "$record" "$package")
	[ -n "$changes" ] || continue
	printf '%s\n%s\n' "$package" "$changes"
	case $changes in
	*"Incompatible changes"*) broken=true ;;
	*) grown=true ;;
	esac
	[ "$1" = check ] || { mkdir -p "$records" && .tools/bin/apidiff -w "$record" "$package"; }
done

if [ "$1" = record ]; then
	exit 0
elif $broken; then
	echo "This is a break of the released Go API. Put back what was removed or changed." >&2
	exit 1
elif $grown; then
	echo "The Go API has grown. If that is to be kept for good, run 'make record' and commit the result." >&2
	exit 1
fi
