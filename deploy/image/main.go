// Command image writes Penstock's container image as an OCI archive, with no container engine and no base image.
// deploy/dist.sh runs it. The same binaries and flags always give the same bytes.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"
)

func main() {
	log.SetFlags(0)
	var r release
	output := flag.String("output", "", "the archive to write")
	created := flag.Int64("created", 0, "the time of the image and of its files, in Unix seconds")
	flag.StringVar(&r.version, "version", "", "the version, which is also the tag")
	flag.StringVar(&r.revision, "revision", "", "the commit")
	flag.Parse()
	if *output == "" || r.version == "" || flag.NArg() == 0 {
		log.Fatal("usage: image -output FILE -version VERSION [-revision COMMIT] [-created SECONDS] ARCH=FOLDER...")
	}
	r.created = time.Unix(*created, 0).UTC()
	for _, arg := range flag.Args() {
		arch, folder, _ := strings.Cut(arg, "=")
		r.builds = append(r.builds, build{arch, os.DirFS(folder)})
	}
	if err := r.save(*output); err != nil {
		log.Fatal(err)
	}
}

func (r release) save(path string) error {
	content, err := r.archive()
	if err != nil {
		return fmt.Errorf("make the image: %w", err)
	}
	return os.WriteFile(path, content, 0o644)
}
