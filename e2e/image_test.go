//go:build deploy && linux

package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"penstock/e2e/harness"
)

// quickGo stands in for the go command. A build without cgo takes minutes, since it shares little with the other tests'
// builds. So this links what they have compiled into one static binary, for every platform. make test-release builds in earnest.
const quickGo = `#!/bin/bash
PATH=${PATH#*:}
[ "$1" = build ] || exec go "$@"
until [ "$1" = -ldflags ]; do shift; done
[ -e "$0.out" ] || env -u CGO_ENABLED -u GOOS -u GOARCH go build -C "$SOURCE" -ldflags "$2 -linkmode external -extldflags -static" -o "$0.out" "$5"
cp "$0.out" "$4"
`

func TestDeployImageRunsAsItsUserInItsOwnRoot(t *testing.T) {
	s, clone, tools := suite.Begin(t), freshClone(t), t.TempDir()
	harness.Must(t, os.WriteFile(filepath.Join(tools, "go"), []byte(quickGo), 0o700))
	shell(t, "..", `SOURCE=$PWD PATH=$2:$PATH SOURCE_DATE_EPOCH=1800000000 make -C "$1" dist VERSION=v9.8.7+1 PLATFORMS="linux/amd64 linux/arm64"`, clone, tools)
	if sums := shell(t, clone, `cd dist && sha256sum --check SHA256SUMS`); !strings.Contains(sums, filepath.Base(imageArchive)+": OK") {
		t.Errorf("the checksums are of\n%s", sums)
	}

	// Each transport reads the archive by another of its tables of contents.
	for arch, source := range map[string]string{"amd64": "oci-archive:$1:v9.8.7_1", "arm64": "docker-archive:$1:penstock:v9.8.7_1-arm64"} {
		config := gjson.Parse(shell(t, clone, `skopeo --override-arch "$2" inspect --config "`+source+`"`, imageArchive, arch))
		got := config.Get(`[os,architecture,created,config.Labels.org\.opencontainers\.image\.version]`).Raw
		if want := `["linux","` + arch + `","2027-01-15T08:00:00Z","v9.8.7+1"]`; got != want {
			t.Errorf("%s has %s, want %s", source, got, want)
		}
	}

	image := unpackImage(t, clone, runtime.GOARCH)
	shell(t, image.root, `grep -q franz-go licenses/THIRD_PARTY_LICENSES && test -z "$(find . -perm /o+w)"`)
	authorities := shell(t, image.root, `openssl storeutl -noout -text -certs etc/ssl/certs/ca-certificates.crt`)
	for _, name := range []string{"Amazon Root CA 1", "ISRG Root X1"} { // behind MSK's brokers, and Confluent Cloud's
		if !strings.Contains(authorities, name) {
			t.Errorf("the image does not trust %s", name)
		}
	}
	expectMainJob(t, s, image, "penstock v9.8.7+1 go")

	shell(t, clone, `tar -xzf dist/*_linux_amd64.tar.gz --strip-components 1 -C "$1"`, tools)
	release := helm(t, s, "template", filepath.Join(tools, "deploy/helm/penstock"), "--set", "monitoring.alerts.enabled=true")
	expectOutcome(t, release, 0, `image: "penstock:v9.8.7_1"`, "")
}
