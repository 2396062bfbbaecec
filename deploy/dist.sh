#!/bin/sh
# Builds one archive for each GOOS/GOARCH that is named, or for all, into dist/. Needs Go, git, tar and zip.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
version=$(git describe --tags --always --dirty)

rm -rf dist
for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=rowtide_${version}_${os}_$arch
	mkdir -p "dist/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -buildvcs=true -trimpath -ldflags '-s -w' -o "dist/$name/" ./cmd/rowtide
	git ls-files -z 'README*' 'LICENSE*' docs deploy | tar --null -T - -cf - | tar -xf - -C "dist/$name"
	if [ "$os" = windows ]; then
		(cd dist && zip -qr "$name.zip" "$name")
	else
		tar -czf "dist/$name.tar.gz" -C dist "$name"
	fi
	rm -r "dist/$name"
done
cd dist
shasum -a 256 rowtide_* >SHA256SUMS
cat SHA256SUMS
