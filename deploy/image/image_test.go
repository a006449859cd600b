package main

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

func archiveOf(t *testing.T, binary string, built time.Time) []byte {
	t.Helper()
	folder := fstest.MapFS{"penstock": {Data: []byte(binary), ModTime: built}, "LICENSE": {}, "THIRD_PARTY_LICENSES": {}}
	content, err := release{version: "v1", created: time.Unix(1, 0), builds: []build{{"amd64", folder}, {"arm64", folder}}}.archive()
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestTheSameBinariesGiveTheSameArchive(t *testing.T) {
	first := archiveOf(t, "one", time.Now())
	for hours := range 8 {
		if !bytes.Equal(first, archiveOf(t, "one", time.Now().Add(time.Duration(hours)*time.Hour))) {
			t.Fatal("a second archive differs")
		}
	}
	if bytes.Equal(first, archiveOf(t, "two", time.Now())) {
		t.Error("another binary gives the same archive")
	}
}

func TestAFolderWithNoBinaryIsRefused(t *testing.T) {
	_, err := release{builds: []build{{"amd64", fstest.MapFS{"LICENSE": {}, "THIRD_PARTY_LICENSES": {}}}}}.archive()
	if err == nil || !strings.Contains(err.Error(), "penstock") {
		t.Errorf("got %v", err)
	}
}

func TestBothImagesOfTheDockerfileRunAsThisOneDoes(t *testing.T) {
	text, err := os.ReadFile("../../Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	config := release{}.config(oci.Platform{}, "").Config
	for _, line := range []string{"USER " + config.User, "ENTRYPOINT " + string(toJSON(config.Entrypoint)), "CMD " + string(toJSON(config.Cmd))} {
		if count := strings.Count(strings.ReplaceAll(string(text), ", ", ","), "\n"+line+"\n"); count != 2 {
			t.Errorf("%d stages have %s", count, line)
		}
	}
}
