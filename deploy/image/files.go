package main

import (
	"archive/tar"
	"bytes"
	"maps"
	"path"
	"slices"
	"time"
)

// files is a tree, by each file's path.
type files map[string]file

type file struct {
	content    []byte
	executable bool
}

// tar lists the files and their folders in order, as root's, with one time, and for everybody to read.
func (f files) tar(modified time.Time) ([]byte, error) {
	headers := map[string]tar.Header{}
	for name, file := range f {
		header := tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(file.content))}
		if file.executable {
			header.Mode = 0o755
		}
		headers[name] = header
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			headers[folder+"/"] = tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.ModTime = name, modified
		if err := archive.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(f[name].content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return out.Bytes(), err
}
