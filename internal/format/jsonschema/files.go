package jsonschema

import (
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"strings"

	library "github.com/santhosh-tekuri/jsonschema/v6"
)

// Files says how a schema in a file is read.
type Files struct {
	// Read takes a path as the config would spell it.
	Read func(path string) ([]byte, error)
	// Folder is where relative paths start.
	Folder string
	// Copies has the file for an address, or the folder for the start of one that ends in a slash.
	Copies map[string]string
	// AssertFormats checks "format" in the drafts from 2019-09 too, where it is only a note.
	AssertFormats bool
}

// Compile reads a file and those that it refers to, in no fixed order. One that names no draft is of 2020-12.
func (f Files) Compile(file string) (*Schema, error) {
	absolute := file
	if !filepath.IsAbs(file) {
		folder, err := filepath.Abs(f.Folder)
		if err != nil {
			return nil, err
		}
		absolute = filepath.Join(folder, file)
	}
	d := &documents{root: (&url.URL{Scheme: "file", Path: absolute}).String(), draft: library.Draft2020, assertFormats: f.AssertFormats}
	d.read = func(address string) (string, []byte, error) {
		if address == d.root {
			text, err := f.Read(file)
			return file, text, err
		}
		name := f.copyOf(address)
		if name == "" {
			name = neighbour(d.loaded, address)
		}
		if name == "" {
			return "", nil, fmt.Errorf("the schema refers to %s, and nothing is fetched from the network; save a copy, and name it under references", address)
		}
		text, err := f.Read(name)
		if err != nil && !strings.HasPrefix(address, "file:") {
			err = fmt.Errorf("the schema refers to %s, and nothing is fetched from the network; save a copy as %s, or name one under references: %w", address, name, err)
		} else if err != nil {
			err = fmt.Errorf("the schema refers to %s: %w", name, err)
		}
		return name, text, err
	}
	return d.compileRoot()
}

func (f Files) copyOf(address string) (file string) {
	longest := 0
	for start, local := range f.Copies {
		if rest, has := strings.CutPrefix(address, start); has && len(start) > longest && (rest == "" || strings.HasSuffix(start, "/")) {
			rest, _ = url.PathUnescape(rest) // the library has parsed it
			longest, file = len(start), filepath.Join(local, rest)
		}
	}
	return file
}

// neighbour finds the file that lies beside a loaded one as the address does beside that one's own. So
// {"$id": "https://example.com/order.json", "$ref": "line.json"} finds line.json in its folder.
func neighbour(loaded []*document, address string) (file string) {
	wanted, err := url.Parse(address)
	if err != nil || wanted.Opaque != "" {
		return ""
	}
	var shortest string
	for _, known := range loaded {
		for _, own := range []string{known.id, known.address} {
			base, err := url.Parse(own)
			if err != nil || base.Scheme != wanted.Scheme || base.Host != wanted.Host {
				continue
			}
			way, err := filepath.Rel(path.Dir("/"+base.Path), wanted.Path)
			if err == nil && (file == "" || strings.Count(way, "/") < strings.Count(shortest, "/")) {
				shortest, file = way, filepath.Join(filepath.Dir(known.name), way)
			}
		}
	}
	return file
}
