#!/bin/sh
# Builds an archive for each target, a .deb for each Linux one, and their checksums.
#   VERSION  defaults to git describe
#   TARGETS  defaults to Linux and macOS on amd64 and arm64, as in "linux/amd64 darwin/arm64"
#   OUT      defaults to dist/ in the checkout
set -eu
umask 022

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${OUT:=$root/dist}"
out=$(cd "$OUT" && pwd)
cd "$root"
version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo dev)}
case $version in *[!A-Za-z0-9.+-]*)
	echo "dist.sh: VERSION may hold only letters, digits and . + -" >&2
	exit 1
	;;
esac
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
mkdir "$work/out"

# A Debian version starts with a digit.
case $version in
v[0-9]*.*) deb_version=${version#v} ;;
[0-9]*.*) deb_version=$version ;;
*) deb_version=0.0.0+$version ;;
esac

# deb ARCH FILES packages the directory that an archive was made of.
deb() {
	package=$work/deb-$1
	mkdir -p "$package/DEBIAN" "$package/etc/levee" "$package/usr/bin" \
		"$package/lib/systemd/system" "$package/usr/share/doc/levee"
	install -m 755 "$2/levee" "$package/usr/bin/"
	install -m 644 deploy/levee.service "$package/lib/systemd/system/"
	install -m 644 deploy/debian/levee.yaml "$package/etc/levee/"
	install -m 600 deploy/debian/environment "$package/etc/levee/"
	install -m 755 deploy/debian/postinst deploy/debian/prerm "$package/DEBIAN/"
	cp -R README.md CHANGELOG.md docs deploy "$package/usr/share/doc/levee/"
	printf '/etc/levee/%s\n' levee.yaml environment >"$package/DEBIAN/conffiles"
	cat >"$package/DEBIAN/control" <<-CONTROL
		Package: levee
		Version: $deb_version
		Architecture: $1
		Maintainer: The Levee project
		Installed-Size: $(du -sk "$package" | cut -f1)
		Recommends: ca-certificates
		Section: database
		Priority: optional
		Description: Redis-protocol caching proxy in front of Postgres
	CONTROL
	dpkg-deb --root-owner-group -Zgzip --build "$package" "$work/out/levee_${deb_version}_$1.deb" >/dev/null
}

for target in ${TARGETS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	os=${target%/*} arch=${target#*/}
	name=levee_${version}_${os}_$arch
	echo "building $name" >&2
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch \
		go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$work/$name/levee" ./cmd/levee
	cp -R README.md CHANGELOG.md config.yaml docs deploy "$work/$name/"
	tar -czf "$work/out/$name.tar.gz" -C "$work" "$name"
	if [ "$os" = linux ] && command -v dpkg-deb >/dev/null; then
		deb "$arch" "$work/$name"
	elif [ "$os" = linux ]; then
		echo "no .deb for $arch: dpkg-deb is not installed" >&2
	fi
done

cd "$work/out"
if command -v sha256sum >/dev/null; then
	sha256sum levee_* >SHA256SUMS
else
	shasum -a 256 levee_* >SHA256SUMS
fi
for file in *; do
	mv "$file" "$out/"
	echo "$out/$file"
done
