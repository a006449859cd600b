package main

import (
	"bytes"
	"compress/gzip"
	_ "crypto/sha256" // for digest
	"encoding/json"
	"encoding/pem"
	"io/fs"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

type release struct {
	version, revision string
	created           time.Time
	builds            []build
}

// A build is the folder that dist.sh fills for Linux on one architecture.
type build struct {
	arch   string
	folder fs.FS
}

// dockerImage is an entry of manifest.json, which Docker reads unless it keeps its images in containerd.
// That format has no index, so each architecture has a tag of its own.
type dockerImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

var schema = specs.Versioned{SchemaVersion: 2}

// archive returns an OCI layout, as a tar file, whose one entry is an index with an image for each build.
func (r release) archive() ([]byte, error) {
	tag := strings.ReplaceAll(r.version, "+", "_") // a tag cannot hold a plus sign
	layout, images := files{}, oci.Index{Versioned: schema, MediaType: oci.MediaTypeImageIndex, Annotations: r.labels()}
	var forDocker []dockerImage
	for _, b := range r.builds {
		packed, unpackedDigest, err := r.layer(b)
		if err != nil {
			return nil, err
		}
		platform := oci.Platform{OS: "linux", Architecture: b.arch}
		layer := layout.addBlob(oci.MediaTypeImageLayerGzip, packed)
		config := layout.addBlob(oci.MediaTypeImageConfig, toJSON(r.config(platform, unpackedDigest)))
		manifest := layout.addBlob(oci.MediaTypeImageManifest, toJSON(oci.Manifest{
			Versioned: schema, MediaType: oci.MediaTypeImageManifest, Config: config, Layers: []oci.Descriptor{layer},
		}))
		manifest.Platform = &platform
		images.Manifests = append(images.Manifests, manifest)
		forDocker = append(forDocker, dockerImage{blobPath(config), []string{"penstock:" + tag + "-" + b.arch}, []string{blobPath(layer)}})
	}
	index := layout.addBlob(oci.MediaTypeImageIndex, toJSON(images))
	// The second is what a bare "penstock" stands for, as docker save spells it.
	index.Annotations = map[string]string{oci.AnnotationRefName: tag, "io.containerd.image.name": "docker.io/library/penstock:" + tag}
	layout[oci.ImageIndexFile] = file{content: toJSON(oci.Index{Versioned: schema, MediaType: oci.MediaTypeImageIndex, Manifests: []oci.Descriptor{index}})}
	layout[oci.ImageLayoutFile] = file{content: toJSON(oci.ImageLayout{Version: oci.ImageLayoutVersion})}
	layout["manifest.json"] = file{content: toJSON(forDocker)}
	return layout.tar(r.created)
}

// config says what the Dockerfile's last stage says.
func (r release) config(platform oci.Platform, layer digest.Digest) oci.Image {
	return oci.Image{
		Created: &r.created, Platform: platform,
		RootFS:  oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer}},
		History: []oci.History{{Created: &r.created, CreatedBy: "make dist"}},
		Config: oci.ImageConfig{
			User:         "65532:65532",
			ExposedPorts: map[string]struct{}{"19092/tcp": {}, "19080/tcp": {}},
			Entrypoint:   []string{"/penstock"},
			Cmd:          []string{"serve", "--config", "/etc/penstock/penstock.yaml"},
			Labels:       r.labels(),
		},
	}
}

func (r release) labels() map[string]string {
	labels := map[string]string{
		oci.AnnotationTitle:       "Penstock",
		oci.AnnotationDescription: "A Kafka proxy",
		oci.AnnotationLicenses:    "Apache-2.0",
		oci.AnnotationVersion:     r.version,
		oci.AnnotationCreated:     r.created.Format(time.RFC3339),
	}
	if r.revision != "" {
		labels[oci.AnnotationRevision] = r.revision
	}
	return labels
}

func (r release) layer(b build) (packed []byte, unpackedDigest digest.Digest, err error) {
	root := files{"etc/ssl/certs/ca-certificates.crt": {content: publicAuthorities()}}
	for path, name := range map[string]string{"penstock": "penstock", "licenses/LICENSE": "LICENSE", "licenses/THIRD_PARTY_LICENSES": "THIRD_PARTY_LICENSES"} {
		content, err := fs.ReadFile(b.folder, name)
		if err != nil {
			return nil, "", err
		}
		root[path] = file{content: content, executable: name == "penstock"}
	}
	unpacked, err := root.tar(r.created)
	if err != nil {
		return nil, "", err
	}
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	_, _ = packer.Write(unpacked) // Close reports any error
	err = packer.Close()
	return out.Bytes(), digest.FromBytes(unpacked), err
}

// publicAuthorities is Mozilla's list as go.mod pins it, so that no authority of the building machine gets in.
// PEM cannot say that an authority is trusted only up to some date, so those are left out.
func publicAuthorities() (list []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			list = append(list, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return list
}

func (f files) addBlob(mediaType string, content []byte) oci.Descriptor {
	blob := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(content), Size: int64(len(content))}
	f[blobPath(blob)] = file{content: content}
	return blob
}

func blobPath(blob oci.Descriptor) string { return "blobs/sha256/" + blob.Digest.Encoded() }

func toJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // only for a year past 9999
	}
	return text
}
