// Package layout has only tests, which hold the packages to the layers in docs/architecture.md.
package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A layer imports only from its own and from those below.
const (
	programs = iota // tests, benchmarks and examples
	commandLine
	service
	features
	contract
	shared
	proxy
	ownClient
	leaves
	wire
)

func layerOf(folder string) int {
	for _, l := range []struct {
		folders string
		layer   int
	}{
		{"wire", wire},
		{"internal/(backoff|headers|probe|setting|wake|whoami|x500)", leaves},
		{"internal/kafka", ownClient},
		{"proxy", proxy},
		{"internal|feature/(api|cli)", shared},
		{"feature", contract},
		{"policy|sow", features},
		{"cmd/internal", service},
		{"cmd", commandLine},
	} {
		if regexp.MustCompile("^(" + l.folders + ")(/|$)").MatchString(folder) {
			return l.layer
		}
	}
	return programs
}

// featureOf gives the root folder of the feature that a folder is in, or "".
func featureOf(folder string) string {
	return regexp.MustCompile(`^(policy/\w+|sow\b)`).FindString(folder)
}

// faultOf says why a file may not import a folder, or gives "".
func faultOf(file, imported string) string {
	folder := path.Dir(file)
	switch from, to := layerOf(folder), layerOf(imported); {
	case from == features && to == features && featureOf(folder) != featureOf(imported):
		return "features do not import each other; move what both need down to internal"
	case strings.HasSuffix(file, "_test.go"):
	case folder == "cmd" && imported == "bench": // penstock bench
	case to < from:
		return "that stands above it"
	case to == features && from != features && from != programs && file != "cmd/features.go":
		return "only cmd/features.go names a feature"
	case from == proxy && to == ownClient:
		return "the proxy has no client of its own"
	}
	return ""
}

// sources parses every Go file, whatever its build tags.
func sources(t *testing.T) map[string]*ast.File {
	t.Helper()
	project, files := os.DirFS("../.."), map[string]*ast.File{}
	err := fs.WalkDir(project, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case path.Ext(name) != ".go":
			return nil
		}
		text, err := fs.ReadFile(project, name)
		if err == nil {
			files[name], err = parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
		}
		return err
	})
	if err != nil || files["cmd/features.go"] == nil {
		t.Fatalf("the sources were not found (%v)", err)
	}
	return files
}

func TestImportsPointDown(t *testing.T) {
	for name, file := range sources(t) {
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // it has been parsed
			if folder, own := strings.CutPrefix(imported, "penstock/"); own && faultOf(name, folder) != "" {
				t.Errorf("%s imports %s: %s", name, folder, faultOf(name, folder))
			}
		}
	}
}

func TestAWrongImportIsFound(t *testing.T) {
	for file, imported := range map[string]string{
		"policy/queue/a.go": "policy/subscription", "sow/internal/b/a_test.go": "policy/lease", "internal/control/a.go": "sow",
		"internal/gate/a.go": "feature", "cmd/internal/config/a.go": "policy/rules", "cmd/check.go": "sow", "feature/a.go": "policy/route",
		"internal/kafka/a.go": "proxy", "proxy/a.go": "internal/gate", "proxy/b.go": "internal/kafka", "wire/records/a.go": "internal/wake",
		"policy/lease/a.go": "cmd/internal/admin", "cmd/a.go": "e2e/harness",
	} {
		if faultOf(file, imported) == "" {
			t.Errorf("%s may import %s", file, imported)
		}
	}
}

func TestAFeatureExportsOnlyWhatTheContractAndPlugInsNeed(t *testing.T) {
	plugInAPI := []string{"Plugin", "Action", "Record", "Header"}
	for name, file := range sources(t) {
		folder := path.Dir(name)
		if featureOf(folder) != folder || strings.HasSuffix(name, "_test.go") {
			continue
		}
		ast.Inspect(file, func(node ast.Node) bool {
			var declared []*ast.Ident
			switch node := node.(type) {
			case *ast.File, *ast.GenDecl:
				return true
			case *ast.FuncDecl:
				if node.Recv == nil {
					declared = []*ast.Ident{node.Name}
				}
			case *ast.TypeSpec:
				declared = []*ast.Ident{node.Name}
			case *ast.ValueSpec:
				declared = node.Names
			}
			for _, id := range declared {
				if id.IsExported() && id.Name != "Feature" && (folder != "policy/rules" || !slices.Contains(plugInAPI, id.Name)) {
					t.Errorf("%s exports %s", name, id.Name)
				}
			}
			return false
		})
	}
}
