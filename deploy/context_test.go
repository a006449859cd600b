// Package deploy has only tests, of what Docker is given to build from.
package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inContext applies .dockerignore with Docker's own parser and matcher.
func inContext(t *testing.T) func(path string) bool {
	file, err := os.Open("../.dockerignore")
	must(t, err)
	defer file.Close()
	patterns, err := ignorefile.ReadAll(file)
	must(t, err)
	matcher, err := patternmatcher.New(patterns)
	must(t, err)
	return func(path string) bool {
		ignored, err := matcher.MatchesOrParentMatches(path)
		must(t, err)
		return !ignored
	}
}

// sourcesOf asks the go command which of the project's files the binary is built from.
func sourcesOf(t *testing.T, tags string, env ...string) (paths []string) {
	root, err := filepath.Abs("..")
	must(t, err)
	list := exec.Command("go", "list", "-deps", "-tags", tags, "-json=Dir,Module,GoFiles,CgoFiles,CFiles,HFiles,SFiles,EmbedFiles", "./cmd/penstock")
	list.Dir, list.Env, list.Stderr = root, slices.Concat(os.Environ(), env, []string{"GOOS=linux", "GOWORK=off", "PWD=" + root}), t.Output()
	out, err := list.Output()
	must(t, err)
	for packages := json.NewDecoder(strings.NewReader(string(out))); packages.More(); {
		var p struct {
			Dir                                                   string
			Module                                                struct{ GoMod string }
			GoFiles, CgoFiles, CFiles, HFiles, SFiles, EmbedFiles []string
		}
		must(t, packages.Decode(&p))
		if p.Module.GoMod != filepath.Join(root, "go.mod") {
			continue
		}
		for _, name := range slices.Concat(p.GoFiles, p.CgoFiles, p.CFiles, p.HFiles, p.SFiles, p.EmbedFiles) {
			paths = append(paths, strings.TrimPrefix(filepath.Join(p.Dir, name), root+"/"))
		}
	}
	return paths
}

func TestDockersContextHasAllThatEachBuildNeeds(t *testing.T) {
	needed := slices.Concat([]string{"go.mod", "go.sum"},
		sourcesOf(t, "", "CGO_ENABLED=0", "GOARCH=amd64"), sourcesOf(t, "", "CGO_ENABLED=0", "GOARCH=arm64"), sourcesOf(t, "xslt", "CGO_ENABLED=1"))
	slices.Sort(needed)
	needed = slices.Compact(needed)
	for _, sample := range []string{"/libxslt.go", "/openapi.yaml", "/index.html"} {
		if !slices.ContainsFunc(needed, func(path string) bool { return strings.HasSuffix(path, sample) }) {
			t.Errorf("go list names no %s", sample)
		}
	}
	has := inContext(t)
	for _, path := range needed {
		if !has(path) {
			t.Errorf(".dockerignore leaves out %s", path)
		}
	}
}

func TestDockersContextHasNoSecretAndNoJunk(t *testing.T) {
	has := inContext(t)
	for _, folder := range []string{"", "cmd/", "cmd/penstock/", "cmd/internal/admin/console/web/", "internal/credential/", "deploy/compose/config/"} {
		for _, name := range []string{"penstock.yaml", ".env", "proxy.key", "ca.pem", "user.p12", "penstock.keytab", "operator-token", "a_test.go", "cpu.pprof", ".DS_Store"} {
			if has(folder + name) {
				t.Errorf(".dockerignore lets in %s", folder+name)
			}
		}
	}
	// A go.work would name folders that the context lacks.
	for _, path := range []string{
		".git/config", "go.work", "bin/penstock", "dist/SHA256SUMS", "e2e/harness/suite.go", "examples/feature/openapi.yaml",
		".cache/moto/openapi.yaml", "cmd/internal/admin/console/node_modules/eslint/index.js",
	} {
		if has(path) {
			t.Errorf(".dockerignore lets in %s", path)
		}
	}
}

// Docker's Go images do not fetch a newer toolchain.
func TestTheDockerfileBuildsWithTheGoThatTheModuleAsksFor(t *testing.T) {
	module, err := os.ReadFile("../go.mod")
	must(t, err)
	dockerfile, err := os.ReadFile("../Dockerfile")
	must(t, err)
	want := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(string(module))[1]
	if got := regexp.MustCompile(`golang:[\d.]+`).FindAllString(string(dockerfile), -1); !slices.Equal(got, []string{"golang:" + want, "golang:" + want}) {
		t.Errorf("go.mod asks for Go %s, and the Dockerfile's two builds use %v", want, got)
	}
}
