#!/usr/bin/env bash
# Lints and type-checks the programs that are not written in Go.
set -euo pipefail
cd "$(dirname "$0")"
workers=$PWD/../../examples/workers

python=$(./install.sh python)
"$python/bin/ruff" check --no-cache --config python/pyproject.toml python faust "$workers/python"
"$python/bin/ruff" format --no-cache --config python/pyproject.toml --check python faust "$workers/python"
(cd python && "$python/bin/mypy" --cache-dir "$python/mypy" . "$workers/python")
faust=$(./install.sh faust)
(cd faust && "$python/bin/mypy" --strict --cache-dir "$faust/mypy" --python-executable "$faust/bin/python" .)

# ESLint and tsc look for modules beside the source, so the source goes to them.
node=$(./install.sh kafkajs)
cp kafkajs/{*.js,eslint.config.mjs,tsconfig.json} "$node"
(cd "$node" && node_modules/.bin/eslint --max-warnings 0 ./*.js eslint.config.mjs && node_modules/.bin/tsc)

console=$(mktemp -d "$node/.console-XXXXXX")
trap 'rm -rf "$console"' EXIT
cp -R ../../cmd/internal/admin/console/{web,eslint.config.mjs,tsconfig.json} "$console"
(cd "$console" && ../node_modules/.bin/eslint --max-warnings 0 && ../node_modules/.bin/tsc)

# Installing compiles, with every warning an error.
./install.sh kroxylicious >/dev/null
java=$(./install.sh java)
javac --release 17 -Xlint:all,-path -Werror -proc:none -classpath "$(cat "$java/classpath")" -d "$java/examples" "$workers"/java/*.java
checkstyle=$(./install.sh checkstyle)
java -XX:TieredStopAtLevel=1 -Dorg.checkstyle.google.severity=error -classpath "$checkstyle/*" \
  com.puppycrawl.tools.checkstyle.Main -c /google_checks.xml java kroxylicious/*.java "$workers/java"
