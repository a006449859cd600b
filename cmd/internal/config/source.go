package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"penstock/feature"
	"penstock/internal/credential"
	"penstock/internal/setting"
	"penstock/internal/setting/strict"
)

// Override is a flag's value, which takes the place of a key in the file.
type Override struct {
	Flag, Key, Value string
}

// Source is where a config comes from. It remembers the files that it read, so
// that it can tell when they change. It belongs to one goroutine at a time.
type Source struct {
	// Path names the config file. With no Path, Text is the config, if any.
	Path      string
	Text      []byte
	Overrides []Override
	Features  []feature.Feature

	seen digests // of the files read since the last Load began
	last digests // of the same files at the last call of Changed
	// featureFiles are those that the features read at the last good Load, by the names that they gave.
	featureFiles map[string][]byte
}

// digests holds a hash by path, and zero for a file that could not be read.
type digests map[string][sha256.Size]byte

// Load reads the config file and every file that it names. If accept is not
// nil it may still refuse the result. The caller closes the result's Features.
func (s *Source) Load(accept func(*Config) error) (*Config, error) {
	text := s.Text
	s.seen, s.last = digests{}, nil
	if s.Path != "" {
		var err error
		if info, _ := os.Stat(s.Path); info == nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) == 0 {
			text, err = s.watch(s.Path)
		} else if text == nil {
			text, err = setting.ReadFile(s.Path) // a pipe gives its text only once
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Path, err)
		}
	}
	featureFiles := map[string][]byte{}
	config, err := s.parse(text, featureFiles, accept)
	if err == nil {
		s.Text, s.featureFiles = text, featureFiles
	}
	return config, err
}

// Renew loads the text and the features' files of the last good Load again, with the
// certificates and secrets as they are now. It keeps those fresh while the config is bad.
func (s *Source) Renew() (*Config, error) { return s.parse(s.Text, s.featureFiles, nil) }

// parse reads only the features' files that featureFiles lacks, and adds them to it.
func (s *Source) parse(text []byte, featureFiles map[string][]byte, accept func(*Config) error) (*Config, error) {
	document := strict.New(s.Path)
	if text != nil {
		var err error
		if document, err = strict.Parse(s.Path, text); err != nil {
			return nil, err
		}
	}
	for _, override := range s.Overrides {
		document.Override(override.Flag, override.Key, override.Value)
	}
	config, err := newConfig(s.Features)
	if err == nil {
		err = config.decode(document, os.LookupEnv)
	}
	if err != nil {
		return nil, err
	}
	config.Features.Folder = filepath.Dir(s.Path)
	err = config.validate(s.readNamed, s.readOnce(featureFiles))
	if err == nil && accept != nil {
		err = accept(config)
	}
	if err != nil {
		_ = config.Features.Close() // the mistake matters more
		return nil, document.Locate(err)
	}
	return config, nil
}

// Changed reports whether the files differ from those loaded and have stayed
// the same since the last call, so that a write in progress is not taken. It
// compares contents, and so sees a swap of symbolic links too.
func (s *Source) Changed() bool {
	now := digests{}
	for path := range s.seen {
		_, now[path], _ = readRegular(path)
	}
	settled := maps.Equal(now, s.last)
	s.last = now
	return settled && !maps.Equal(now, s.seen)
}

func (s *Source) readOnce(kept map[string][]byte) credential.ReadFile {
	return func(path string) ([]byte, error) {
		if content, known := kept[path]; known {
			return content, nil
		}
		content, err := s.readNamed(path)
		if err == nil {
			kept[path] = content
		}
		return content, err
	}
}

func (s *Source) readNamed(path string) ([]byte, error) {
	if filepath.IsAbs(path) {
		return s.watch(path)
	}
	folder := filepath.Dir(s.Path)
	// Not Join, which would resolve ".." without regard to symbolic links.
	content, err := s.watch(folder + string(filepath.Separator) + path)
	if errors.Is(err, fs.ErrNotExist) {
		if absolute, absErr := filepath.Abs(folder); absErr == nil {
			err = fmt.Errorf("%w (a relative path starts at %s)", err, absolute)
		}
	}
	return content, err
}

func (s *Source) watch(path string) ([]byte, error) {
	content, digest, err := readRegular(path)
	// The first sight counts: a change between two reads must still be noticed.
	if _, known := s.seen[path]; !known {
		s.seen[path] = digest
	}
	return content, err
}

func readRegular(path string) (content []byte, digest [sha256.Size]byte, err error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, digest, errors.New("this is a folder, a pipe or a device, and not a file")
	}
	if content, err = setting.ReadFile(path); err != nil {
		return nil, digest, err
	}
	return content, sha256.Sum256(content), nil
}
