#!/usr/bin/env bash
# Usage: dist.sh VERSION OS/ARCH...
# Replaces dist/ with an archive for each platform, a container image of those for Linux, and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1-}
if (($# < 2)) || [[ ! $version =~ ^[A-Za-z0-9][A-Za-z0-9.+_-]*$ ]]; then
  echo "usage: $0 VERSION OS/ARCH..., where VERSION has only letters, digits and .+_-" >&2
  exit 2
fi
shift

# The binary holds these modules, whose licences ask to be passed on.
licences() {
  {
    echo "go $(go env GOROOT)"
    go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/penstock | sort -u
  } | while read -r module folder; do
    find -H "$folder" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) | sort | while read -r file; do
      printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
      cat "$file"
    done
  done
}

rm -rf dist
mkdir dist
builds=$(mktemp -d)
trap 'rm -rf "$builds"' EXIT
export CGO_ENABLED=0
linux=()
for platform; do
  export GOOS=${platform%/*} GOARCH=${platform#*/}
  name=penstock_${version}_${GOOS}_$GOARCH
  mkdir -p "$builds/$name/deploy"
  go build -trimpath -ldflags "-s -w -X penstock/cmd.stampedVersion=$version" -o "$builds/$name/penstock" ./cmd/penstock
  cp -R LICENSE README.md docs "$builds/$name"
  cp -R deploy/{compose,helm,monitoring,sidecar.yaml} "$builds/$name/deploy"
  # The chart then asks for this release's image.
  sed "s/^appVersion: .*/appVersion: \"$version\"/" deploy/helm/penstock/Chart.yaml >"$builds/$name/deploy/helm/penstock/Chart.yaml"
  licences >"$builds/$name/THIRD_PARTY_LICENSES"
  tar -czf "dist/$name.tar.gz" --owner 0 --group 0 -C "$builds" "$name"
  if [ "$GOOS" = linux ]; then linux+=("$GOARCH=$builds/$name"); fi
done
unset CGO_ENABLED GOOS GOARCH

if ((${#linux[@]} > 0)); then
  # The commit's time stands for the present, so that a second build gives the same image.
  read -r revision committed < <(git log -1 --no-show-signature --format='%H %ct' 2>/dev/null) || true
  go run ./deploy/image -output "dist/penstock_${version}_oci.tar" -version "$version" \
    -revision "$revision" -created "${SOURCE_DATE_EPOCH:-${committed:-0}}" "${linux[@]}"
fi
cd dist
if command -v sha256sum >/dev/null; then sha256sum -- penstock_*; else shasum -a 256 -- penstock_*; fi | tee SHA256SUMS
