#!/usr/bin/env bash
# Builds the release archives and their checksums into dist/.
#
# Usage: dist.sh VERSION
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1:?usage: dist.sh VERSION}
rm -rf dist
mkdir dist

# Whoever unpacks as root must not get files that belong to the builder's user id.
owner=(--uid 0 --gid 0)
[[ $(tar --version) != *GNU* ]] || owner=(--owner 0 --group 0)

for platform in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64; do
  name=shardgate-$version-${platform/\//-}
  mkdir "dist/$name"
  CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
    go build -trimpath -ldflags "-s -w -X main.version=$version" -o "dist/$name/shardgate" ./cmd/shardgate
  cp -R README.md CHANGELOG.md docs deploy "dist/$name"
  tar -C dist "${owner[@]}" -czf "dist/$name.tar.gz" "$name"
  rm -r "dist/$name"
done

cd dist
checksum=(sha256sum)
command -v sha256sum >/dev/null || checksum=(shasum -a 256)
"${checksum[@]}" shardgate-*.tar.gz | tee SHA256SUMS
