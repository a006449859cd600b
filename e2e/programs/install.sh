#!/usr/bin/env bash
# Installs one pinned component into the cache, unless it is there already, and prints its folder.
# A folder is named after a digest of its inputs, so checkouts of different commits can share a cache.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
cache=${PENSTOCK_CACHE:-$here/../../.cache}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)

copy_jars() {
  local pom=$1
  shift
  mvn --batch-mode --quiet --file "$pom" -DincludeScope=runtime -DoutputDirectory="$dir" "$@" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
}

install_kafka() { copy_jars "$here/kafka/pom.xml" -Dkafka.version="$version"; }

install_checkstyle() { copy_jars "$here/checkstyle/pom.xml"; }

install_mirror-maker() { copy_jars "$here/mirror-maker/pom.xml"; }

install_msk-iam() { copy_jars "$here/msk-iam/pom.xml"; }

install_golangci-lint() {
  GOBIN=$dir go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$version"
}

# Builds an earlier commit of Penstock, for the test of an upgrade.
install_penstock() {
  if ! git -C "$here" cat-file -e "$version^{commit}"; then
    echo "this clone lacks the commit $version; run git fetch --unshallow"
    return 1
  fi
  mkdir "$dir/source"
  git -C "$here/../.." archive "$version" | tar -x -C "$dir/source"
  go build -C "$dir/source" -buildvcs=false -o "$dir/penstock" ./cmd/penstock
  rm -rf "$dir/source"
}

install_python() {
  python3 -m venv "$dir"
  "$dir/bin/pip" install --quiet --requirement "$here/$component/requirements.txt"
}

install_moto() { install_python; }

install_faust() { install_python; }

install_kafkajs() {
  cp "$here/kafkajs/package.json" "$here/kafkajs/package-lock.json" "$dir"
  (cd "$dir" && npm ci --ignore-scripts --no-audit --no-fund)
}

# Unpacking needs no root, and starts no service.
unpack_debian() { (cd "$dir" && apt-get download "$1" && dpkg-deb --extract ./*.deb package); }

install_prometheus() { unpack_debian prometheus; }

install_helm() {
  if ! command -v micromamba >/dev/null; then
    echo "Helm comes from conda-forge, so the tests of the chart need micromamba on PATH; install it, and run them again"
    return 1
  fi
  micromamba create --yes --quiet --prefix "$dir/env" --override-channels --channel conda-forge "kubernetes-helm=$version"
}

# Links to the files of a Go module, for the schemas in it. Nothing is compiled.
link_module() {
  (cd / && go mod download "$1@$version")
  ln -s "$(go env GOMODCACHE)/$1@$version" "$dir/module"
}

install_kubernetes() { link_module k8s.io/kubernetes; }

install_prometheus-operator() { link_module github.com/prometheus-operator/prometheus-operator; }

# nss_wrapper gives one process a hosts file of its own.
install_nss-wrapper() {
  local library
  library=$(PATH=$PATH:/sbin ldconfig -p | awk '$1 ~ /^libnss_wrapper\.so/ && !found++ { print $NF }')
  if [ -z "$library" ]; then
    unpack_debian libnss-wrapper
    library=$(find "$dir/package" -type f -name 'libnss_wrapper.so*')
  fi
  ln -s "$library" "$dir/libnss_wrapper.so"
}

# Builds the Java programs, and a class data archive that cuts a client's start-up time.
install_java() {
  local jars classpath
  jars=$("$here/install.sh" kafka)
  javac --release 17 -Xlint:all,-path -Werror -proc:none -classpath "$jars/*" -d "$dir/classes" "$here"/java/*.java
  jar --create --file "$dir/programs.jar" -C "$dir/classes" .
  classpath=$dir/programs.jar$(printf ':%s' "$jars"/*.jar)
  printf '%s' "$classpath" >"$dir/classpath"
  java -XX:+UseSerialGC -XX:ArchiveClassesAtExit="$dir/clients.jsa" -Xlog:disable \
    -Dorg.slf4j.simpleLogger.defaultLogLevel=off -classpath "$classpath" Warmup
}

install_kroxylicious() {
  copy_jars "$here/kroxylicious/pom.xml"
  javac --release 17 -Xlint:all,-path,-classfile -Werror -proc:none -classpath "$dir/*" -d "$dir/classes" "$here"/kroxylicious/*.java
  printf '%s' "$dir/classes:$dir/*" >"$dir/classpath"
}

component=${1:-}
version=${2:-}
if [ "$component" = kafka ] || [ "$component" = java ]; then version=${version:-4.4.0}; fi
case $component in
  kafka | checkstyle | mirror-maker | msk-iam) inputs=("$here/$component/pom.xml") ;;
  java) inputs=("$here"/java/*.java "$here/kafka/pom.xml") ;;
  kroxylicious) inputs=("$here"/kroxylicious/{pom.xml,*.java}) ;;
  python | moto | faust) inputs=("$here/$component/requirements.txt") ;;
  kafkajs) inputs=("$here/kafkajs/package-lock.json") ;;
  golangci-lint | helm | kubernetes | nss-wrapper | penstock | prometheus | prometheus-operator) inputs=(/dev/null) ;;
  *)
    echo "usage: $0 kafka [VERSION] | java | kroxylicious | golangci-lint VERSION | python | moto | faust | kafkajs | checkstyle | mirror-maker | msk-iam | nss-wrapper | penstock COMMIT" >&2
    echo "  | helm VERSION | kubernetes VERSION | prometheus | prometheus-operator VERSION" >&2
    exit 2
    ;;
esac

dir=$cache/$component${version:+-$version}-$(cat "${inputs[@]}" | cksum | cut -d' ' -f1)
exec 9>"$dir.lock"
if command -v flock >/dev/null; then flock 9; fi
if [ ! -e "$dir/.installed" ]; then
  echo "installing $component $version into $dir" >&2
  rm -rf "$dir"
  mkdir "$dir"
  "install_$component" >&2
  touch "$dir/.installed"
fi
echo "$dir"
